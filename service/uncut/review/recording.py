"""Records a verdict. Every interface comes through here, and none supplies the status."""

from collections.abc import Callable, Sequence

from uncut.access.tokens import Scope
from uncut.clock import iso_time, now_ms
from uncut.errors import Outcome, OutcomeError
from uncut.operations import Session
from uncut.review import ledger, verdicts
from uncut.review.model import Review, Unseen, Verdict
from uncut.review.receipts import Receipts, reviewer_id
from uncut.trials.load import load_trial
from uncut.trials.model import Trial
from uncut.trials.resolve import locate


def record(
    session: Session,
    name: str,
    run: str | None,
    verdict: Verdict,
    labels: Sequence[str],
    notes: str,
    step: int | None,
    unread: Callable[[Trial, Receipts], Sequence[Unseen]],
) -> Review:
    """`unread` checks the reviewer's receipts against the trial as it is now."""
    session.principal.require(Scope.REVIEW)
    tidy_labels, notes = verdicts.tidy_labels(labels), verdicts.tidy_notes(notes)
    try:
        trial = load_trial(session.archive, session.tenant, name, run)
    except OutcomeError as error:
        if error.outcome is Outcome.ERASED:
            raise
        key, _ = locate(session.archive, session.tenant, name, run)
        digest, content_digest, unseen = None, None, [Unseen(error.outcome.value, error.detail)]
    else:
        key, digest, content_digest = trial.key, trial.digest, trial.content_digest
        unseen = verdicts.not_seen(trial, verdict, step, unread(trial, Receipts.of(session, trial)))
    review = Review(
        id=ledger.new_review_id(),
        trial=key,
        reviewer=session.principal.name,
        reviewer_id=reviewer_id(session),
        self_attested=session.direct,
        verdict=verdict,
        labels=tidy_labels,
        notes=notes,
        scope="trial" if step is None else "step",
        step=step,
        digest=digest,
        created_at=iso_time(now_ms()),
        unseen=unseen,
        status="coverage_incomplete" if unseen else "complete",
        content_digest=content_digest,
    )
    ledger.add_review(session, review)
    return review
