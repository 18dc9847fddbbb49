"""Removes what has expired, and what reached an erased trace late. Nothing else."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from uncut.artifacts import controls, layout
from uncut.artifacts.controls import HOLDS, TOMBSTONES
from uncut.artifacts.erasure import sweep_erased
from uncut.artifacts.intents import intent_to_remove, remove_abandoned
from uncut.artifacts.layout import Pointer, SegmentName, Trace, has_expired
from uncut.clock import now_ms
from uncut.store import Listed, Store

_BATCH_OBJECTS = 1000


@dataclass
class Collected:
    dry_run: bool
    expired_objects: int = 0
    expired_bytes: int = 0
    # Expired, and kept because of a hold.
    held_objects: int = 0
    # Erased traces that had gained objects since their erasure.
    erased_traces_swept: int = 0


def collect(store: Store, tenants: list[str], dry_run: bool) -> Collected:
    report = Collected(dry_run)
    for tenant in tenants:
        erased = controls.marked_traces(store, TOMBSTONES, tenant)
        revived = _erased_with_notes(store, tenant, erased)
        for batch in _expired_batches(store, tenant, erased, revived):
            _remove_unless_held(store, tenant, batch, report)
        report.erased_traces_swept += len(revived)
        if not dry_run:
            if revived:
                sweep_erased(store, revived)
            remove_abandoned(store, tenant)
    return report


def _erased_with_notes(store: Store, tenant: str, erased: set[Trace]) -> set[Trace]:
    folders = store.folders(layout.control_prefix("notes", tenant)) if erased else ()
    noted = set(folders)
    return {trace for trace in erased if trace.id.hex() in noted}


def _expired_batches(
    store: Store, tenant: str, erased: set[Trace], revived: set[Trace]
) -> Iterator[dict[Trace, list[Listed]]]:
    """Also adds to `revived` each erased trace that it comes across."""
    started_ms = now_ms()
    batch: dict[Trace, list[Listed]] = defaultdict(list)
    count = 0
    # Segments go before pointers, so a trial that can still be held can still be found by its id.
    for prefix in (layout.traces_prefix(tenant), layout.pointers_prefix(tenant)):
        for item in store.list(prefix):
            name = SegmentName.from_key(item.key) or Pointer.from_key(item.key)
            if name and name.trace in erased:
                revived.add(name.trace)
            elif name and has_expired(name.expires_ms, started_ms):
                batch[name.trace].append(item)
                count += 1
                if count == _BATCH_OBJECTS:
                    yield batch
                    batch, count = defaultdict(list), 0
    if batch:
        yield batch


def _remove_unless_held(
    store: Store, tenant: str, batch: dict[Trace, list[Listed]], report: Collected
) -> None:
    def unheld() -> dict[Trace, list[Listed]]:
        held = controls.marked_traces(store, HOLDS, tenant)
        return {trace: items for trace, items in batch.items() if trace not in held}

    doomed = unheld()
    if doomed and not report.dry_run:
        with intent_to_remove(store, doomed) as check_still_in_force:
            doomed = {trace: items for trace, items in unheld().items() if trace in doomed}
            check_still_in_force()
            store.delete([item.key for items in doomed.values() for item in items])
    removed = [item for items in doomed.values() for item in items]
    report.expired_objects += len(removed)
    report.expired_bytes += sum(item.size for item in removed)
    report.held_objects += sum(map(len, batch.values())) - len(removed)
