"""Removes what has expired, and what reached an erased trace late. Nothing else."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from uncut.artifacts import controls, layout
from uncut.artifacts.controls import HOLDS, TOMBSTONES
from uncut.artifacts.erasure import sweep_erased
from uncut.artifacts.identity import Identity, group
from uncut.artifacts.intents import intent_to_remove, remove_abandoned
from uncut.artifacts.layout import (
    EXPIRY_MARK_DIGEST,
    Label,
    Pointer,
    SegmentName,
    Trace,
    has_expired,
)
from uncut.clock import now_ms
from uncut.store import Listed, Store
from uncut.store.base import or_raise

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


@dataclass
class _Survey:
    expired: dict[Trace, list[Listed]] = field(default_factory=lambda: defaultdict(list))
    # When the first expired segment of each trace did expire.
    ended_ms: dict[Trace, int] = field(default_factory=dict)
    # Traces that keep a segment and have no expiry mark yet, with when that was written.
    lasting: dict[Trace, int] = field(default_factory=dict)
    labels: dict[Trace, list[Label]] = field(default_factory=lambda: defaultdict(list))
    # Erased traces that have objects again.
    revived: set[Trace] = field(default_factory=set)


def collect(store: Store, tenants: list[str], dry_run: bool) -> Collected:
    report = Collected(dry_run)
    for tenant in tenants:
        erased = controls.marked_traces(store, TOMBSTONES, tenant)
        found = _survey(store, tenant, erased)
        revived = found.revived | _erased_with_notes(store, tenant, erased)
        marks = _expiry_marks(found)
        for batch in _batches(found.expired):
            _remove_unless_held(store, tenant, batch, marks, report)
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


def _survey(store: Store, tenant: str, erased: set[Trace]) -> _Survey:
    started_ms, found = now_ms(), _Survey()
    held = controls.marked_traces(store, HOLDS, tenant)
    marks: dict[Trace, list[Listed]] = defaultdict(list)
    # Segments go before pointers, so a trial that can still be held can still be found by its id.
    for prefix in (layout.traces_prefix(tenant), layout.pointers_prefix(tenant)):
        for item in store.list(prefix):
            if not (name := SegmentName.from_key(item.key) or Pointer.from_key(item.key)):
                continue
            trace, is_expired = name.trace, has_expired(name.expires_ms, started_ms)
            if trace in erased:
                found.revived.add(trace)
                continue
            if isinstance(name, Pointer):
                if found.ended_ms:
                    found.labels[trace].append(layout.hashed_label(item.key))
            elif name.is_expiry_mark:
                marks[trace].append(item)
                continue
            else:
                if is_expired:
                    found.ended_ms.setdefault(trace, name.expires_ms)
                if not is_expired or trace in held:
                    found.lasting.setdefault(trace, name.written_ms)
            if is_expired:
                found.expired[trace].append(item)
    for trace, items in marks.items():
        if found.lasting.pop(trace, None) is None:
            found.expired[trace] += items
    return found


def _expiry_marks(found: _Survey) -> dict[Trace, list[SegmentName]]:
    """For each trace that loses segments, the marks that keep the rest of its trial incomplete."""
    traces = {*found.ended_ms, *found.lasting} if found.ended_ms else ()
    marks: dict[Trace, list[SegmentName]] = {}
    for trial in group({trace: Identity.of(found.labels.get(trace, ())) for trace in traces}):
        if losing := [trace for trace in trial if trace in found.ended_ms]:
            ended_ms = min(found.ended_ms[trace] for trace in losing)
            names = [
                SegmentName(trace, found.lasting[trace], ended_ms, EXPIRY_MARK_DIGEST)
                for trace in trial
                if trace in found.lasting
            ]
            marks |= dict.fromkeys(losing, names)
    return marks


def _batches(expired: dict[Trace, list[Listed]]) -> Iterator[dict[Trace, list[Listed]]]:
    batch: dict[Trace, list[Listed]] = {}
    count = 0
    for trace, items in expired.items():
        batch[trace] = items
        if (count := count + len(items)) >= _BATCH_OBJECTS:
            yield batch
            batch, count = {}, 0
    if batch:
        yield batch


def _remove_unless_held(
    store: Store,
    tenant: str,
    batch: dict[Trace, list[Listed]],
    marks: dict[Trace, list[SegmentName]],
    report: Collected,
) -> None:
    def unheld() -> dict[Trace, list[Listed]]:
        held = controls.marked_traces(store, HOLDS, tenant)
        return {trace: items for trace, items in batch.items() if trace not in held}

    doomed = unheld()
    if doomed and not report.dry_run:
        with intent_to_remove(store, doomed) as check_still_in_force:
            doomed = {trace: items for trace, items in unheld().items() if trace in doomed}
            # First, so that what is left never reads as the whole, even if gc stops here.
            keys = {name.key for trace in doomed for name in marks.get(trace, ())}
            or_raise(store.put_many([(key, b"") for key in sorted(keys)]))
            check_still_in_force()
            store.delete([item.key for items in doomed.values() for item in items])
    removed = [item for items in doomed.values() for item in items]
    report.expired_objects += len(removed)
    report.expired_bytes += sum(item.size for item in removed)
    report.held_objects += sum(map(len, batch.values())) - len(removed)
