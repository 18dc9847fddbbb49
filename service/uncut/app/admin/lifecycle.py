"""The life of stored data: hold, erase, gc and verify."""

from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from uncut.access.tokens import Scope
from uncut.artifacts import controls
from uncut.artifacts.controls import HOLDS, Mark
from uncut.artifacts.erasure import erase_traces
from uncut.artifacts.gc import Collected, collect
from uncut.artifacts.holds import place_hold, release_hold
from uncut.artifacts.layout import Trace
from uncut.artifacts.verification import Verified, verify_store
from uncut.clock import iso_time, now_ms
from uncut.errors import NotFoundError, UsageError
from uncut.operations import Operation, Session, operation
from uncut.store.base import or_raise
from uncut.trials import catalog
from uncut.trials.resolve import resolve

MAX_REASON_LENGTH = 1000


@dataclass(frozen=True)
class Held:
    trace_ids: list[str]
    segments: int


@dataclass(frozen=True)
class Released:
    trace_ids: list[str]


@dataclass(frozen=True)
class Hold:
    trace_id: str
    placed_at: str
    by: str
    reason: str


@dataclass(frozen=True)
class Erased:
    trace_ids: list[str]
    deleted_objects: int


def _mark(session: Session, reason: str) -> Mark:
    if len(reason) > MAX_REASON_LENGTH or not reason.isprintable():
        raise UsageError(f"a reason is up to {MAX_REASON_LENGTH} printable characters")
    return Mark(now_ms(), session.principal.name, reason)


def _ids(traces: list[Trace]) -> list[str]:
    return [trace.id.hex() for trace in traces]


@operation("POST", "/v1/holds", Scope.ADMIN)
def hold(session: Session, trial: str, run: str | None = None, reason: str = "") -> Held:
    """Keeps a trial fetchable past its retention, and from being erased."""
    traces = resolve(session.archive, session.tenant, trial, run)
    return Held(_ids(traces), place_hold(session.archive, traces, _mark(session, reason)))


@operation("POST", "/v1/holds/release", Scope.ADMIN)
def release(session: Session, trial: str, run: str | None = None) -> Released:
    """Lifts a trial's hold. What has passed its retention is then expired."""
    traces = resolve(session.archive, session.tenant, trial, run)
    held = [trace for trace in traces if session.archive.hold_on(trace)]
    release_hold(session.archive, traces)
    return Released(_ids(held))


@operation("GET", "/v1/holds", Scope.READ)
def list_holds(session: Session) -> list[Hold]:
    """Every trace of the tenant that is on hold."""
    store = session.archive.store
    traces = sorted(controls.marked_traces(store, HOLDS, session.tenant))
    marks = or_raise(store.in_parallel(session.archive.hold_on, traces))
    return [
        Hold(trace.id.hex(), iso_time(mark.at_ms), mark.by, mark.reason)
        for trace, mark in zip(traces, marks, strict=True)
        if mark
    ]


@operation("POST", "/v1/erasures", Scope.ADMIN)
def erase(session: Session, trial: str, run: str | None = None, reason: str = "") -> Erased:
    """Removes a trial for good, with its old object versions, grades and reviews."""
    traces = resolve(session.archive, session.tenant, trial, run)
    deleted = erase_traces(session.archive.store, traces, _mark(session, reason))
    catalog.forget(session.data_dir, traces)
    return Erased(_ids(traces), deleted)


@operation("POST", "/v1/gc", Scope.ADMIN)
def gc(session: Session, dry_run: bool = False) -> Collected:
    """Removes what has expired and is not held, and late uploads to erased trials."""
    return collect(session.archive.store, session.tenants(), dry_run)


@operation("POST", "/v1/verify", Scope.ADMIN)
def verify(session: Session) -> Verified:
    """Reads every record back, and names each damaged or missing piece."""
    if not (tenants := session.tenants()):
        raise NotFoundError(f"Uncut has written nothing to {session.archive.store.location}")
    with tqdm(unit=" traces", leave=False, disable=None if session.direct else True) as progress:
        report = verify_store(session.archive, tenants, progress.update)
    # A cached listing would go on calling them complete.
    damaged = (Trace(item.tenant, bytes.fromhex(item.trace_id)) for item in report.damage)
    catalog.forget(session.data_dir, damaged)
    return report


OPERATIONS: list[Operation[..., Any]] = [hold, release, list_holds, erase, gc, verify]
