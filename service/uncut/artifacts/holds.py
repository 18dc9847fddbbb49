"""A hold keeps traces fetchable past their retention, and from being erased."""

from collections.abc import Sequence

from uncut.artifacts import controls
from uncut.artifacts.archive import Archive
from uncut.artifacts.controls import HOLDS, TOMBSTONES, Mark
from uncut.artifacts.intents import wait_for_removals
from uncut.artifacts.layout import Trace
from uncut.errors import Outcome, OutcomeError


def place_hold(archive: Archive, traces: Sequence[Trace], mark: Mark) -> int:
    """Returns how many segments are now safe. Raises if a removal got there first."""
    store = archive.store

    def erasures() -> dict[Trace, Mark]:
        marks = ((t, controls.read_mark(store, t.control_key(TOMBSTONES))) for t in traces)
        return {trace: found for trace, found in marks if found}

    # A trial may be left with some traces erased and others that arrived later.
    already = erasures()
    if len(already) == len(traces):
        raise controls.erased(already[traces[0]])
    traces = [trace for trace in traces if trace not in already]
    before = {trace: set(archive.segment_names(trace)) for trace in traces}
    for trace in traces:
        controls.write_mark(store, trace.control_key(HOLDS), mark)
    wait_for_removals(store, traces)

    after = {trace: set(archive.segment_names(trace)) for trace in traces}
    tombstones = erasures()
    gone = [trace for trace in traces if trace in tombstones or not after[trace]]
    release_hold(archive, gone)
    if tombstones:
        raise controls.erased(next(iter(tombstones.values())))
    if gone or any(before[trace] - after[trace] for trace in traces):
        rest = "" if len(gone) == len(traces) else " What is left of it is now held."
        detail = f"The hold came too late: gc had already removed expired data of this trial.{rest}"
        raise OutcomeError(Outcome.EXPIRED, "retention", detail)
    return sum(map(len, after.values()))


def release_hold(archive: Archive, traces: Sequence[Trace]) -> None:
    archive.store.delete([trace.control_key(HOLDS) for trace in traces])
