"""From how each trial counts to rates, bounds, and what must be said beside them. No I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence

from uncut.review import statistics, verdicts
from uncut.review.model import Queue, Report, TrialStanding
from uncut.review.standings import Standings, count
from uncut.trials.filter import Filters


def percent(fraction: float) -> str:
    """Three significant digits, so that a small rate never reads as zero."""
    text = f"{fraction * 100:.3g}"
    return ("99.9" if text == "100" and fraction < 1 else text) + "%"


def build_report(
    standings: Standings,
    filters: Filters,
    population: Sequence[str],
    queue: Queue | None,
    other_queues: Sequence[Queue],
    confidence: float,
    expected: int | None,
) -> Report:
    keys = standings.drawn(queue) if queue else population
    entries = [standings.entry(key) for key in keys]
    counts = count(entries)
    flagged, decided = counts["flagged"], counts["flagged"] + counts["clean"]
    # A drawn trial that was skipped may have been skipped for a reason.
    unknown = counts["incomplete"] + (counts["unreviewed"] if queue else 0)
    never_arrived = max((expected or 0) - len(population), 0)

    def with_never_arrived(rate: float) -> float:
        return rate + (1 - rate) * never_arrived / (expected or 1)

    worst = worst_bound = None
    if judged := decided + unknown:
        worst = with_never_arrived((flagged + unknown) / judged)
        worst_bound = with_never_arrived(
            statistics.upper_bound(flagged + unknown, judged, confidence)
        )
    in_force = {key: verdicts.in_force(standings.reviews(key)) for key in keys}
    labels = (dict.fromkeys(x for r in given for x in r.labels) for given in in_force.values())
    report = Report(
        filters=filters,
        queue=standings.draw(queue) if queue else None,
        other_draws=[standings.draw(other) for other in other_queues],
        confidence=confidence,
        arrived=len(population),
        expected=expected,
        never_arrived=never_arrived,
        trials=len(entries),
        clean=counts["clean"],
        flagged=flagged,
        incomplete=counts["incomplete"],
        unreviewed=counts["unreviewed"],
        incomplete_reasons=dict(Counter(r for e in entries for r in e.reasons).most_common()),
        rate=flagged / decided if decided else None,
        interval=statistics.exact_interval(flagged, decided, confidence) if decided else None,
        upper_bound=statistics.upper_bound(flagged, decided, confidence) if decided else None,
        worst_case_rate=worst,
        worst_case_upper_bound=worst_bound,
        complete_records=sum(entry.coverage == "complete" for entry in entries),
        agreement=statistics.agreement(_complete_verdicts(standings, key) for key in keys),
        labels=dict(Counter(label for given in labels for label in given).most_common()),
        finding="",
        warnings=[],
        flagged_trials=[entry for entry in entries if _has_flag(entry)],
    )
    drawn = {entry.key for entry in entries}
    outside = [e for key in population if key not in drawn and _has_flag(e := standings.entry(key))]
    report.finding = _finding(report)
    report.warnings = list(_warnings(report, len(outside)))
    self_attested = sum(r.self_attested for given in in_force.values() for r in given)
    if self_attested:
        report.warnings.append(
            f"Self-attested reviews: {self_attested}. They were written with direct access to "
            "the store, so no server vouches for them."
        )
    report.flagged_trials += outside
    return report


def _has_flag(entry: TrialStanding) -> bool:
    return entry.standing == "flagged" or "flagged_on_partial_evidence" in entry.reasons


def _complete_verdicts(standings: Standings, key: str) -> dict[str, str]:
    """By name, so that nobody agrees with themselves through a second token."""
    reviews = sorted(verdicts.in_force(standings.reviews(key)), key=lambda review: review.id)
    current = (verdicts.as_of_now(review, standings.trials[key]) for review in reviews)
    return {r.reviewer: r.verdict for r in current if r.step is None and r.status == "complete"}


def _finding(report: Report) -> str:
    if report.rate is None or report.interval is None or report.upper_bound is None:
        return "None of these trials has a complete verdict yet, so there is no rate."
    decided, confidence = report.clean + report.flagged, percent(report.confidence)
    if not report.flagged:
        return (
            f"None of {decided:,} decided trials was flagged. The rate among such trials may "
            f"still be as high as {percent(report.upper_bound)} ({confidence} upper bound)."
        )
    low, high = map(percent, report.interval)
    return (
        f"{report.flagged:,} of {decided:,} decided trials flagged: {percent(report.rate)} "
        f"(exact {confidence} interval {low} to {high})."
    )


def _warnings(report: Report, flagged_outside: int) -> Iterator[str]:
    queue = report.queue
    if partial := report.incomplete_reasons.get("flagged_on_partial_evidence"):
        yield (
            f"Flagged on partial evidence: {partial}. These count as incomplete; a finding about "
            "the step itself would count as flagged."
        )
    if flagged_outside:
        yield f"Flagged trials outside this sample: {flagged_outside}. They are not in its rate."
    if report.other_draws and queue:
        earlier = sum(other.created_at < queue.created_at for other in report.other_draws)
        yield (
            f"This is draw {earlier + 1} of {len(report.other_draws) + 1} from these runs. "
            "Picking among draws voids the interval."
        )
    if queue and queue.seed_was_chosen:
        yield f"The seed was chosen by {queue.created_by}, not at random."
    if queue and report.arrived != queue.population:
        yield f"The sample came from {queue.population:,} trials; {report.arrived:,} match now."
    if not queue and 0 < report.unreviewed < report.trials:
        yield (
            "The reviewed trials are not one random sample, so the rate may not hold for the "
            "rest. `uncut sample` draws one."
        )
    if report.filters.coverage:
        yield "Filtering by coverage leaves trials out for how they ended, which biases the rate."
    if report.never_arrived:
        yield f"{report.never_arrived:,} of {report.expected:,} expected trials never arrived."
    elif report.expected is not None and report.arrived > report.expected:
        yield f"{report.arrived:,} trials arrived, and only {report.expected:,} were expected."
