"""Removes traces on request, for good."""

from collections.abc import Collection, Sequence

from uncut.artifacts import controls, layout
from uncut.artifacts.controls import HOLDS, TOMBSTONES, Mark
from uncut.artifacts.intents import intent_to_remove
from uncut.artifacts.layout import Pointer, Trace
from uncut.errors import ConflictError
from uncut.store import Store


def erase_traces(store: Store, traces: Sequence[Trace], mark: Mark) -> int:
    """Returns how many objects and old versions were deleted. Safe to run again."""
    with intent_to_remove(store, traces) as check_still_in_force:
        held = [t for t in traces if controls.read_mark(store, t.control_key(HOLDS))]
        for trace in () if held else traces:
            check_still_in_force()
            # First, because a sidecar may still upload to this trace.
            controls.write_mark(store, trace.control_key(TOMBSTONES), mark)
    if held:
        raise ConflictError(
            f"trace {held[0].id.hex()} is on hold, so nothing was erased; "
            "`uncut hold --release` lifts the hold"
        )
    return sweep_erased(store, traces)


def sweep_erased(store: Store, traces: Collection[Trace]) -> int:
    """Deletes all that tombstoned traces still have."""
    [tenant] = {trace.tenant for trace in traces}
    wanted = set(traces)
    deleted = sum(
        store.purge(prefix) for t in traces for prefix in (t.segments_prefix, t.notes_prefix)
    )
    for key, _ in list(store.list(layout.pointers_prefix(tenant))):
        if (pointer := Pointer.from_key(key)) and pointer.trace in wanted:
            store.put(layout.erased_pointer_key(key), b"")
            deleted += store.purge(key)
    return deleted
