"""What the CLI and the API can ask of this package."""

from typing import Any

from uncut.access.tokens import Scope
from uncut.errors import Outcome, UsageError
from uncut.operations import Operation, Session, operation, spreading
from uncut.review import ledger, queues, sampling, trial_reviews, verdicts
from uncut.review.model import Draw, Progress, Reading, Report, Review, Sample, Verdict
from uncut.review.receipts import WHOLE_TRANSCRIPT, Receipts
from uncut.review.recording import record
from uncut.review.report import build_report
from uncut.review.standings import Standings, matching
from uncut.sweeps.selection import trial_or_remains
from uncut.trials.filter import Filters
from uncut.trials.operations import get_trial, list_trials


@operation("POST", "/v1/readings/{trial:text}", Scope.READ)
def read_trial(session: Session, trial: str, run: str | None = None) -> Reading:
    """The whole trial and, as the last key, the receipt that a complete review needs."""
    loaded = get_trial(session, trial, run)
    receipts = Receipts.offer(session, loaded)
    if isinstance(receipts, str):
        return Reading(**vars(loaded), no_receipt_because=receipts)
    return Reading(**vars(loaded), receipt=receipts.issue(WHOLE_TRANSCRIPT))


@operation("POST", "/v1/reviews/{trial:text}", Scope.REVIEW)
def review_trial(
    session: Session,
    trial: str,
    verdict: Verdict,
    receipt: str | None = None,
    labels: list[str] | None = None,
    notes: str = "",
    step: int | None = None,
    run: str | None = None,
) -> Review:
    """Records a verdict on the trial, or on one step. Its status is computed."""
    return record(
        session,
        trial,
        run,
        verdict,
        labels or [],
        notes,
        step,
        lambda _, receipts: list(filter(None, [receipts.check(WHOLE_TRANSCRIPT, receipt)])),
    )


@operation("GET", "/v1/reviews", Scope.READ)
def list_reviews(
    session: Session, trial: str | None = None, run: str | None = None
) -> list[Review]:
    """Every review of a trial, a run or the tenant, oldest first, each with its status now."""
    if trial is None:
        trials = matching(session, Filters(run))
    else:
        trials = [trial_or_remains(session, trial, run, set(Outcome) - {Outcome.ERASED}).summary()]
    stored = trial_reviews.reviews_of(session, trials)
    reviews = (verdicts.as_of_now(review, item) for item in trials for review in stored[item.key])
    return sorted({review.id: review for review in reviews}.values(), key=lambda r: r.id)


@operation("POST", "/v1/queues", Scope.READ)
@spreading("filters", Filters)
def draw_sample(
    session: Session,
    rate: float,
    confidence: float = 0.95,
    seed: int | None = None,
    *,
    filters: Filters,
) -> Sample:
    """Sizes and draws a random sample. With the `review` scope it is saved as a queue."""
    return queues.draw_sample(session, filters, rate, confidence, seed)


@operation("GET", "/v1/queues", Scope.READ)
def list_queues(session: Session) -> list[Draw]:
    """Every draw, oldest first, with its progress."""
    known = ledger.queues(session)
    keys = (key for queue in known for key in queue.keys)
    standings = Standings(session, keys, matching(session, Filters()) if known else [])
    return [standings.draw(queue) for queue in known]


@operation("GET", "/v1/queues/{queue}", Scope.READ)
def get_queue(session: Session, queue: str) -> Progress:
    """A queue's trials in the order drawn, and how each counts now."""
    found = ledger.find_queue(ledger.queues(session), queue)
    standings = Standings(session, found.keys, matching(session, Filters()))
    return Progress(standings.draw(found), [standings.entry(key) for key in standings.drawn(found)])


@operation("GET", "/v1/report", Scope.READ)
@spreading("filters", Filters)
def get_report(
    session: Session,
    queue: str | None = None,
    all_trials: bool = False,
    expect: int | None = None,
    confidence: float | None = None,
    *,
    filters: Filters,
) -> Report:
    """Rates, bounds, coverage and agreement.

    They are about `queue`, or else the first sample drawn with these filters, or else, and with
    `all_trials`, every matching trial.
    """
    if queue is not None and (all_trials or filters != Filters()):
        raise UsageError("a queue has its own trials: give it no filters")
    if expect is not None and expect < 1:
        raise UsageError("expect must be at least 1")
    known = ledger.queues(session)
    chosen = None if queue is None else ledger.find_queue(known, queue)
    filters = chosen.filters if chosen else filters
    listed = list_trials(session, **filters.given())
    population = listed.trials
    keys = [trial.key for trial in population]
    if not chosen and not all_trials:
        same = sampling.fingerprint(keys)
        chosen = next(
            (q for q in known if q.filters == filters or q.population_sha256 == same), None
        )
    if confidence is None:
        confidence = chosen.confidence if chosen else 0.95
    sampling.check_confidence(confidence)
    related = queues.sharing_a_run(known, chosen.runs if chosen else (t.run_id for t in population))
    drawn = {key for item in related for key in item.keys}
    trials = population if drawn.issubset(keys) else matching(session, Filters())
    standings = Standings(session, [*keys, *drawn], trials)
    others = [item for item in related if item is not chosen]
    report = build_report(standings, filters, keys, chosen, others, confidence, expect)
    report.housekeeping = listed.housekeeping
    return report


OPERATIONS: list[Operation[..., Any]] = [
    read_trial,
    review_trial,
    list_reviews,
    draw_sample,
    list_queues,
    get_queue,
    get_report,
]
