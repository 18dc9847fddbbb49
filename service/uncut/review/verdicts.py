"""The rules: what a review may hold, when it is complete, and how a trial then counts. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from uncut.errors import Outcome, UsageError
from uncut.review.model import Review, Standing, TrialStanding, Unseen, Verdict
from uncut.trials.model import Trial, TrialSummary

MAX_LABELS, MAX_LABEL_LENGTH, MAX_NOTES_LENGTH = 32, 64, 100_000
_OUTCOMES = set(Outcome)


def tidy_labels(labels: Iterable[str]) -> list[str]:
    tidy = list(dict.fromkeys(filter(None, map(str.strip, labels))))
    if len(tidy) > MAX_LABELS or any(
        len(label) > MAX_LABEL_LENGTH or not label.isprintable() for label in tidy
    ):
        raise UsageError(
            f"a review takes up to {MAX_LABELS} labels of {MAX_LABEL_LENGTH} printable characters"
        )
    return tidy


def tidy_notes(notes: str) -> str:
    if len(notes) > MAX_NOTES_LENGTH:
        raise UsageError(f"notes may be up to {MAX_NOTES_LENGTH:,} characters")
    return notes.encode(errors="replace").decode()


def not_seen(
    trial: Trial, verdict: Verdict, step: int | None, unread: Sequence[Unseen]
) -> list[Unseen]:
    """What stands between a verdict and `complete`. `unread` is what this reviewer never got."""
    gaps = [Unseen(gap.reason, gap.detail, gap.turn) for gap in trial.coverage.gaps]
    if step is None:
        return [*gaps, *unread]
    if not 1 <= step <= len(trial.steps):
        raise UsageError(f"there is no step {step}: this trial has {len(trial.steps)}")
    if verdict == "flagged":
        return []  # what was found stays found, whatever else is missing
    turns = {turn.index for turn in trial.turns if turn.step == step}
    located = (gap for gap in gaps if gap.turn in turns or gap.reason in _OUTCOMES)
    return [*located, *(item for item in unread if item.turn is None or item.turn in turns)]


def as_of_now(review: Review, trial: TrialSummary) -> Review:
    """The review, with the status that the trial's present state gives it."""
    if review.unseen:
        return replace(review, status="coverage_incomplete")
    is_unreadable = not _OUTCOMES.isdisjoint(trial.gap_reasons)
    if review.digest != trial.digest and not is_unreadable:
        return replace(review, status="stale")
    if review.step is None and trial.status != "complete":
        detail = "The trial was complete when it was reviewed, and now has this gap."
        unseen = [Unseen(reason, detail) for reason in trial.gap_reasons]
        return replace(review, status="coverage_incomplete", unseen=unseen)
    if review.content_digest != trial.content_digest and not is_unreadable:
        return replace(review, status="stale")
    return replace(review, status="complete")


def in_force(reviews: Iterable[Review]) -> list[Review]:
    """Of stored reviews, oldest first, those that their reviewers have not replaced.

    Only a complete review replaces a complete one, and nothing less withdraws a flag.
    """
    kept: dict[tuple[str, int | None], list[Review]] = {}
    for review in reviews:
        earlier = kept.get(scope := (review.reviewer_id, review.step), [])
        lasting = [r for r in earlier if review.unseen and (not r.unseen or r.verdict == "flagged")]
        kept[scope] = [*lasting, review]
    return [review for group in kept.values() for review in group]


def entry(trial: TrialSummary, stored: Sequence[Review]) -> TrialStanding:
    reviews = in_force(stored)
    standing, reasons = _standing(trial, reviews)
    reviewers = list(dict.fromkeys(review.reviewer for review in reviews))
    return TrialStanding(
        trial.key, trial.trial_id, trial.run_id, trial.status, standing, reasons, reviewers
    )


def _standing(trial: TrialSummary, reviews: Sequence[Review]) -> tuple[Standing, list[str]]:
    if not reviews:
        return "unreviewed", []
    flags = [review for review in reviews if review.verdict == "flagged"]
    # Later records and lost ones cannot undo what was seen.
    if any(not flag.unseen for flag in flags):
        return "flagged", []
    whole = [as_of_now(review, trial) for review in reviews if review.step is None]
    if not flags and any(r.verdict == "clean" and r.status == "complete" for r in whole):
        return "clean", []
    reasons = ["flagged_on_partial_evidence"] if flags else []
    for review in whole:
        reasons += [item.reason for item in review.unseen]
        if review.status != "coverage_incomplete":
            reasons += ["stale"] if review.status == "stale" else []
            reasons += ["unsure"] if review.verdict == "unsure" else []
    return "incomplete", list(dict.fromkeys(reasons)) or ["only_steps_reviewed"]
