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
    for trace in traces:
        archive.check_not_erased(trace)
    before = {trace: set(archive.segment_names(trace)) for trace in traces}
    for trace in traces:
        controls.write_mark(store, trace.control_key(HOLDS), mark)
    wait_for_removals(store, traces)

    after = {trace: set(archive.segment_names(trace)) for trace in traces}
    tombstones = {t: controls.read_mark(store, t.control_key(TOMBSTONES)) for t in traces}
    gone = [trace for trace in traces if tombstones[trace] or not after[trace]]
    release_hold(archive, gone)
    if tombstone := next(filter(None, tombstones.values()), None):
        raise controls.erased(tombstone)
    if gone or any(before[trace] - after[trace] for trace in traces):
        rest = "" if len(gone) == len(traces) else " What is left of it is now held."
        detail = f"The hold came too late: gc had already removed expired data of this trial.{rest}"
        raise OutcomeError(Outcome.EXPIRED, "retention", detail)
    return sum(map(len, after.values()))


def release_hold(archive: Archive, traces: Sequence[Trace]) -> None:
    archive.store.delete([trace.control_key(HOLDS) for trace in traces])
