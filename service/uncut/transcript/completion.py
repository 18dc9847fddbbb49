"""Whether the source finished, whether all that it sent arrived, and whether all is still there."""

from collections import Counter

from uncut.transcript.gaps import gap
from uncut.transcript.observations import Observation
from uncut.transcript.records import as_integer
from uncut.trials.model import Basis, Gap, Note

ATTEMPT, SPAN_COUNT, LOG_COUNT, INTERRUPTED = (
    f"uncut.source.{name}" for name in ("attempt_id", "span_count", "log_count", "interrupted")
)
UNFINISHED = ("no_completion_marker", "interrupted")


def check(
    observations: list[Observation], streams: dict[str, bool], last_turn: int | None
) -> tuple[Basis, list[Gap], list[Note]]:
    """`observations` has one entry for each record."""
    gaps: list[Gap] = []
    notes: list[Note] = []
    markers = [
        s for s in observations if s.is_span and as_integer(s.claims.get(SPAN_COUNT)) is not None
    ]
    finished = {s.source.trace_id for s in observations if s.is_span and not s.parent_id}
    finished |= {marker.source.trace_id for marker in markers}
    for stream_id, is_traced in streams.items():
        if stream_id not in finished and (is_traced or not finished):
            detail = f"Trace {stream_id} has no root span, so what it did last is unknown."
            gaps.append(gap("no_completion_marker", detail, last_turn))
    for seen in observations:
        if cause := seen.claims.get(INTERRUPTED):
            detail = f"The run was stopped before it finished: {str(cause)[:200]}."
            gaps.append(gap("interrupted", detail, last_turn, seen.source.ref))

    # A marker counts the records that carry its attempt id, or without one those of its trace.
    arrived = Counter((_tally(s), s.is_span) for s in observations if not s.stands_for_loss)
    for marker in markers:
        for is_span, key, what in ((True, SPAN_COUNT, "spans"), (False, LOG_COUNT, "log records")):
            sent = as_integer(marker.claims.get(key))
            here = 0 if sent is None else arrived.pop((_tally(marker), is_span), 0)
            if sent is not None and here < sent:
                detail = f"The source sent {sent:,} {what}, and {here:,} are here."
                gaps.append(gap("count_mismatch", detail, ref=marker.source.ref))
            elif sent is not None and here > sent:
                arrived["surplus", is_span] += here - sent
    marked = {_tally(marker) for marker in markers}
    is_unmarked = any(tally.startswith("attempt") and tally not in marked for tally, _ in arrived)
    if is_unmarked and not any(found.reason == "no_completion_marker" for found in gaps):
        detail = "A run under uncut.trial() never sent its closing marker."
        gaps.append(gap("no_completion_marker", detail, last_turn))
    if any(found.reason == "count_mismatch" for found in gaps):
        return "counted", gaps, notes
    if markers and arrived:
        detail = (
            f"{arrived.total():,} records are outside the source's count, which so proves less."
        )
        notes.append(Note("uncounted_records", detail))
    return "counted" if markers and not arrived else "inferred", gaps, notes


def _tally(seen: Observation) -> str:
    """A log record counts with its span."""
    claims = seen.claims if seen.is_span or not seen.parent else seen.parent.claims
    return f"attempt {claims[ATTEMPT]}" if ATTEMPT in claims else seen.source.trace_id
