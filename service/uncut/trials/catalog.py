"""Lists trials. A file in the data directory remembers each one's summary between listings.

Every listing asks the store what it holds, and reads again whatever changed, so the file is only
a cache: it can be deleted at any time.
"""

import contextlib
import hashlib
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import msgspec

from uncut.artifacts import controls, layout
from uncut.artifacts.archive import Archive, StoredTrace
from uncut.artifacts.controls import HOLDS, TOMBSTONES
from uncut.artifacts.identity import Identity, group
from uncut.artifacts.layout import NEVER, Label, SegmentName, Trace
from uncut.clock import now_ms
from uncut.errors import Outcome, OutcomeError
from uncut.files import make_directories, write_durably
from uncut.trials.model import TrialSummary
from uncut.trials.pointers import Pointers, names_by_hash

# Raise it when a change to the readers would change a summary.
_FORMAT = 2
_READERS = 8
_SAVE_SECONDS = 20
# What filters go by, and a trial keeps from its last listing when it can no longer be read.
_REMEMBERED = ("run_id", "trial_id", "service", "models", "started_at", "received_at")


class _Row(msgspec.Struct, array_like=True, gc=False):
    # Of the keys and sizes of its segments, and of its holds.
    fingerprint: bytes
    # When age alone changes the summary.
    valid_until_ms: int | None
    identity: Identity
    first_written_ms: int
    summary: TrialSummary
    # False for log records that belong to no trace and hold no part of a conversation.
    is_trial: bool
    # False when a read failed in a way that may pass, or be mended.
    is_settled: bool
    is_unreadable: bool


class _File(msgspec.Struct):
    version: str
    tenant: str
    # By trace id, or for a trial of several traces by all their ids.
    rows: dict[str, _Row]


def forget(data_dir: Path, traces: Iterable[Trace]) -> None:
    """Removes these traces from every catalog in the data directory."""
    erased = {(trace.tenant, trace.id.hex()) for trace in traces}
    for path in (data_dir / "catalog").glob("*.msgpack"):
        with _lock(path):
            if (found := _read(path)) is None:
                path.unlink(missing_ok=True)  # of another release, which may name them
                continue
            kept = {
                key: row
                for key, row in found.rows.items()
                if not any((found.tenant, trace_id) in erased for trace_id in key.split())
            }
            if len(kept) < len(found.rows):
                write_durably(path, msgspec.msgpack.encode(_File(_version(), found.tenant, kept)))


def _version() -> str:
    return f"{_FORMAT} {version('uncut')}"


def _lock(path: Path) -> contextlib.AbstractContextManager[object]:
    from filelock import FileLock  # slow to import, and a warm listing writes nothing

    return FileLock(path.with_suffix(".lock"))


def _read(path: Path) -> _File | None:
    try:
        found = msgspec.msgpack.decode(path.read_bytes(), type=_File)
    except (OSError, ValueError):
        return None
    return found if found.version == _version() else None


class Catalog:
    """One listing of one tenant's trials."""

    def __init__(self, archive: Archive, tenant: str, data_dir: Path) -> None:
        self._archive, self._tenant = archive, tenant
        name = hashlib.sha256(f"{tenant} {archive.store.location}".encode(errors="replace"))
        self._path = data_dir / "catalog" / f"{name.hexdigest()[:32]}.msgpack"
        self._objects: dict[str, list[tuple[str, int]]] = {}
        self._fingerprints: dict[str, bytes] = {}
        self._rows: dict[str, _Row] = {}
        # The last rows of traces that are lost, which alone still know their ids.
        self._remembered: dict[str, _Row] = {}

    def summaries(self, refresh: bool = False, asked: Sequence[Label] = ()) -> list[TrialSummary]:
        """`refresh` reads and verifies every trial again. `asked` are the ids being looked for."""
        found = _read(self._path)
        cached = found.rows if found else {}
        # Pointers first, so that a trace which arrives meanwhile is not taken for a lost one.
        pointers = Pointers(self._archive.store, self._tenant)
        for kind in ("run", "conversation"):
            pointers.list_kind(kind)
        for label in asked:
            if label.kind == "trial":
                pointers.list_label(label)
        erased = self._survey()
        self._update([[trace_id] for trace_id in self._objects], cached, refresh)
        identities = {trace_id: self._rows[trace_id].identity for trace_id in self._objects}
        unread = [key for key, row in self._rows.items() if row.is_unreadable]
        present = self._objects.keys() | erased
        if (
            refresh
            or unread
            or pointers.expected_beyond(present)
            or any(" " not in key for key in cached.keys() - present)
            or pointers.has_trial_ids_beyond(identities.values())
        ):
            pointers.list_kind("trial")
            lost = pointers.expected_beyond(present)
            self._remembered = {key: cached[key] for key in lost if key in cached}
            self._update([[trace_id] for trace_id in lost], cached, refresh)
            identities |= self._identify([*unread, *lost], pointers, asked)
        trials = [sorted(ids, key=self._age) if len(ids) > 1 else ids for ids in group(identities)]
        self._update([ids for ids in trials if len(ids) > 1], cached, refresh)
        kept = self._worth_keeping()
        if len(kept) != len(cached) or any(cached.get(k) is not r for k, r in kept.items()):
            self._save()
        rows = [self._rows[" ".join(ids)] for ids in trials]
        rows = [row for row in rows if row.is_trial]
        return self._with_erased_parts(rows) if erased else [row.summary for row in rows]

    def _identify(
        self, trace_ids: list[str], pointers: Pointers, asked: Sequence[Label]
    ) -> dict[str, Identity]:
        """The ids of traces that cannot be read, so that each stays in its trial."""
        if not trace_ids:
            return {}
        known = (label for row in self._rows.values() for label in row.identity.labels())
        names = names_by_hash([*known, *asked])
        values, identities = set(names.values()), {}
        for trace_id in trace_ids:
            row = self._rows[trace_id]
            is_known = row.identity != Identity()
            identities[trace_id] = row.identity if is_known else pointers.identity(trace_id, names)
            run, trial, _ = identities[trace_id]
            row.summary.run_id = run if run in values else row.summary.run_id
            row.summary.trial_id = trial if trial in values else row.summary.trial_id
        return identities

    def _worth_keeping(self) -> dict[str, _Row]:
        return self._remembered | {key: row for key, row in self._rows.items() if row.is_settled}

    def _with_erased_parts(self, rows: list[_Row]) -> list[TrialSummary]:
        """A trace that arrives after the rest of its trial was erased is no whole trial."""
        live = layout.pointers_prefix(self._tenant)
        moved = layout.erased_pointer_key(live)
        erased: dict[str, set[str]] = {}
        for item in self._archive.store.list(moved):
            folder, _, name = item.key.removeprefix(moved).rpartition("/")
            erased.setdefault(f"{live}{folder}/", set()).add(name[:32])

        def showing(kind: str, value: str | None) -> set[str]:
            return erased.get(Label(kind, value or "").pointers_prefix(self._tenant), set())

        summaries = []
        for row in rows:
            run, trial, conversations = row.identity
            if row.identity.is_named:
                is_affected = not showing("trial", trial).isdisjoint(showing("run", run))
            else:
                is_affected = any(showing("conversation", value) for value in conversations)
            summaries.append(row.summary)
            if is_affected:
                from uncut.trials.load import load_trial

                with contextlib.suppress(OutcomeError):  # which its own summary already names
                    summaries[-1] = load_trial(
                        self._archive, self._tenant, row.summary.key
                    ).summary()
        return summaries

    def _survey(self) -> set[str]:
        """Lists the store's traces, and returns those that have been erased."""
        erased, held = (self._marked(kind) for kind in (TOMBSTONES, HOLDS))
        prefix = layout.traces_prefix(self._tenant)
        start = len(prefix)
        for item in self._archive.store.list(prefix):
            self._objects.setdefault(item.key[start : start + 32], []).append(item)
        for trace_id, objects in list(self._objects.items()):
            if trace_id in erased or not any(SegmentName.from_key(key) for key, _ in objects):
                del self._objects[trace_id]
            else:
                state = msgspec.msgpack.encode((objects, trace_id in held))
                self._fingerprints[trace_id] = hashlib.sha256(state).digest()[:16]
        return erased

    def _marked(self, kind: str) -> set[str]:
        marked = controls.marked_traces(self._archive.store, kind, self._tenant)
        return {trace.id.hex() for trace in marked}

    def _age(self, trace_id: str) -> tuple[bool, int, str]:
        trace = Trace(self._tenant, bytes.fromhex(trace_id))
        written_ms = self._rows[trace_id].first_written_ms
        return not written_ms or trace.is_stand_in, written_ms, trace_id

    def _fingerprint(self, ids: list[str]) -> bytes:
        return b"".join([self._fingerprints.get(trace_id, b"") for trace_id in ids])

    def _update(self, trials: list[list[str]], cached: dict[str, _Row], refresh: bool) -> None:
        stale, now = [], now_ms()
        for ids in trials:
            row = cached.get(key := " ".join(ids))
            is_current = row and (row.valid_until_ms is None or now < row.valid_until_ms)
            if row and is_current and not refresh and row.fingerprint == self._fingerprint(ids):
                self._rows[key] = row
            else:
                stale.append(ids)
        if not stale:
            return
        saved = time.monotonic()
        pool = ThreadPoolExecutor(_READERS, "catalog")
        try:
            for ids, row in zip(stale, pool.map(self._summarize, stale), strict=True):
                key = " ".join(ids)
                if row.identity == Identity() and not row.is_settled and key in cached:
                    row.identity = cached[key].identity
                    for name in _REMEMBERED:
                        setattr(row.summary, name, getattr(cached[key].summary, name))
                self._rows[key] = row
                if time.monotonic() - saved > _SAVE_SECONDS:  # an interrupted listing resumes
                    self._save()
                    saved = time.monotonic()
        finally:
            pool.shutdown(cancel_futures=True)

    def _summarize(self, ids: list[str]) -> _Row:
        from uncut.trials import load, resolve

        began_ms = now_ms()
        traces: dict[Trace, StoredTrace | OutcomeError] = {}
        names: list[SegmentName] = []
        for trace_id in ids:
            trace = Trace(self._tenant, bytes.fromhex(trace_id))
            listed = self._objects.get(trace_id, ())
            own = [name for key, _ in listed if (name := SegmentName.from_key(key))]
            names += own
            try:
                # One that seemed lost is listed again: a pointer may arrive before its segment.
                traces[trace] = self._archive.read_trace(trace, own or None)
            except OutcomeError as error:
                traces[trace] = StoredTrace(trace, [], [], {own[0]: error}) if own else error
        loaded = load.build(self._archive, traces)
        summary, outcomes = loaded.trial.summary(), {error.outcome for error in loaded.failures}
        stored = [item for item in traces.values() if isinstance(item, StoredTrace)]
        changes = [loaded.at_risk_from_ms or NEVER, *(name.expires_ms for name in names)]
        has_content = any(turn.role != "raw" for turn in loaded.trial.turns)
        is_traced = not all(trace.is_stand_in for trace in traces)
        return _Row(
            self._fingerprint(ids),
            min((moment for moment in changes if moment > began_ms), default=None),
            Identity.of(label for item in stored for label in resolve.labels_of(item)),
            min(map(resolve.first_written_ms, stored), default=0),
            summary,
            Outcome.ERASED not in outcomes and (is_traced or has_content or bool(summary.trial_id)),
            outcomes <= {Outcome.EXPIRED} and all(key in self._objects for key in ids),
            not any(item.segments for item in stored),
        )

    def _save(self) -> None:
        # A listing works without its cache, as on a read-only file system.
        with contextlib.suppress(OSError):
            make_directories(self._path.parent)
            with _lock(self._path):
                erased = self._marked(TOMBSTONES)  # again, as one may have come since
                rows = {
                    key: row
                    for key, row in self._worth_keeping().items()
                    if erased.isdisjoint(key.split())
                }
                write_durably(
                    self._path, msgspec.msgpack.encode(_File(_version(), self._tenant, rows))
                )
