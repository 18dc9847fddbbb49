"""Puts OTLP files into a store through the pipeline that the receivers use."""

import base64
import contextlib
import io
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from cachetools.func import ttl_cache

from uncut import units
from uncut.access.tokens import Scope
from uncut.artifacts import controls
from uncut.artifacts.archive import Archive
from uncut.artifacts.layout import Pointer, SegmentName, Trace
from uncut.errors import Outcome, OutcomeError, RefusedError, UsageError
from uncut.formats.otlp_files import Request, compress, inflate, read_requests
from uncut.ingest.pipeline import Pipeline
from uncut.operations import Session, operation
from uncut.otlp.signals import METRICS, SIGNALS, TRACES, Signal
from uncut.sweeps.selection import Caller

# Small requests are stored together, which saves a PUT for each trace of each.
_BATCH_BYTES = 16 << 20
_BATCH_RECORDS = 10_000
# Only a single large request goes past the first, which spares a server's memory.
_USUAL_SENT_BYTES = 3 << 20
_MAX_SENT_BYTES = 60 << 20
_MAX_RETENTION_MS = units.parse_duration_ms("1000y")


@dataclass
class Problem:
    file: str
    place: str
    detail: str


@dataclass
class Imported:
    files: int = 0
    spans: int = 0
    log_records: int = 0
    traces: int = 0
    # Uncut stores no metrics, and an erased trace cannot return.
    skipped_metrics: int = 0
    skipped_erased_traces: int = 0
    problems: list[Problem] = field(default_factory=list)


@dataclass
class StoredBatch:
    records: int = 0
    trace_ids: list[str] = field(default_factory=list)
    erased_trace_ids: list[str] = field(default_factory=list)
    # Why a request was refused, by its position in the batch.
    refusals: dict[int, str] = field(default_factory=dict)


class _StoreApart(Exception):
    """Records without a trace id are filed by their request, so it must not be joined to others."""


class Importer:
    """Keeps its chains from batch to batch, so that repeated content is stored once."""

    def __init__(self, archive: Archive, tenant: str, retention_ms: int | None) -> None:
        self._store, self._tenant = archive.store, tenant
        self._lock = threading.Lock()
        self._pipeline = Pipeline(retention_ms, None, self._commit)
        self._is_joined = False
        self._erased: set[Trace] = set()

    def store(self, signal: Signal, bodies: Sequence[bytes]) -> StoredBatch:
        with self._lock:
            self._look_for_erasures()
            return self._store_joined_or_apart(signal, bodies)

    def _look_for_erasures(self) -> None:
        try:
            self._erased = controls.marked_traces(self._store, controls.TOMBSTONES, self._tenant)
        except OutcomeError as error:
            # A writer may have no right to look. Tombstones still bar reading, and gc sweeps.
            if error.outcome is not Outcome.DENIED:
                raise

    def _store_joined_or_apart(self, signal: Signal, bodies: Sequence[bytes]) -> StoredBatch:
        result = StoredBatch()
        self._is_joined = len(bodies) > 1
        if self._is_joined:
            with contextlib.suppress(RefusedError, _StoreApart):
                self._accept(signal, b"".join(bodies), result)
                return result
        self._is_joined = False
        for position, body in enumerate(bodies):
            try:
                self._accept(signal, body, result)
            except RefusedError as error:
                result.refusals[position] = str(error)
        return result

    def _accept(self, signal: Signal, body: bytes, result: StoredBatch) -> None:
        accepted = self._pipeline.accept(self._tenant, signal, body)
        result.records += accepted.records
        for trace in accepted.traces:
            is_erased = trace in self._erased
            (result.erased_trace_ids if is_erased else result.trace_ids).append(trace.id.hex())

    def _commit(self, objects: Sequence[tuple[str, bytes]], _batches: object) -> None:
        """A request gives each trace one segment, so a failure leaves no hole in a chain."""
        wanted = []
        for key, data in objects:
            name = SegmentName.from_key(key) or Pointer.from_key(key)
            assert name
            if name.trace.is_stand_in and self._is_joined:
                raise _StoreApart
            if name.trace not in self._erased:
                wanted.append((key, data))
        self._store.put_all(wanted)


# One import reaches a server as many calls.
_recent_importer = ttl_cache(maxsize=2, ttl=600)(Importer)


@operation("POST", "/v1/imports", Scope.ADMIN)
def import_batch(
    session: Session,
    signal: str,
    requests: str,
    lengths: list[int],
    retention_ms: int | None = None,
) -> StoredBatch:
    """Archives OTLP protobuf requests of `traces` or `logs`, and forwards nothing.

    `requests` is their bytes joined, compressed with zstd, in base64; `lengths` tells them apart.
    `retention_ms` is the server's own unless given, and 0 is for ever.
    """
    if signal not in ("traces", "logs") or not 0 <= (retention_ms or 0) <= _MAX_RETENTION_MS:
        raise UsageError("signal must be traces or logs, and retention_ms at most 1,000 years")
    try:
        joined = io.BytesIO(inflate(base64.b64decode(requests, validate=True)))
    except ValueError:
        raise UsageError("requests is not base64") from None
    if min(lengths, default=0) <= 0 or sum(lengths) != len(joined.getvalue()):
        raise UsageError("lengths must be positive and add up to the length of the requests")
    retention_ms = session.retention_ms if retention_ms is None else retention_ms or None
    importer = _recent_importer(session.archive, session.tenant, retention_ms)
    return importer.store(SIGNALS[signal], [*map(joined.read, lengths)])


def parse_retention(text: str | None) -> int | None:
    """`forever` or a duration, as `import_files` takes it."""
    if text is None or text == "forever":
        return None if text is None else 0
    try:
        if not 1000 <= (retention_ms := units.parse_duration_ms(text)) <= _MAX_RETENTION_MS:
            raise ValueError(f"{text!r} is not between 1s and 1000y")
    except ValueError as error:
        raise UsageError(f"retention: {error}") from None
    return retention_ms


def import_files(
    source: Caller,
    files: Iterable[str | os.PathLike[str]],
    retention_ms: int | None = None,
    on_read: Callable[[int], object] = lambda _: None,
) -> Imported:
    """Imports all that can be read, and lists the rest in `problems`. `-` is standard input.

    `retention_ms` of 0 is for ever, as is None unless a server has a retention of its own.
    `on_read` is told how many more bytes of the files have been read.
    """
    store = _storer(source, retention_ms)
    report = Imported()
    traces: set[str] = set()
    erased: set[str] = set()
    for signal, batch in _batches(_requests(files, report, on_read)):
        stored = store(signal, [request.body for _, request in batch])
        report.spans += stored.records * (signal is TRACES)
        report.log_records += stored.records * (signal is not TRACES)
        traces.update(stored.trace_ids)
        erased.update(stored.erased_trace_ids)
        for position, detail in stored.refusals.items():
            file, request = batch[position]
            report.problems.append(Problem(file, request.place, detail))
    report.traces, report.skipped_erased_traces = len(traces), len(erased)
    return report


def _storer(
    source: Caller, retention_ms: int | None
) -> Callable[[Signal, Sequence[bytes]], StoredBatch]:
    if not source.server:
        session = source.open(create=True)
        return Importer(session.archive, session.tenant, retention_ms or None).store

    def send(signal: Signal, bodies: Sequence[bytes]) -> StoredBatch:
        packed = base64.b64encode(compress(b"".join(bodies))).decode()
        if len(packed) > _USUAL_SENT_BYTES and (half := len(bodies) // 2):
            first, second = send(signal, bodies[:half]), send(signal, bodies[half:])
            return StoredBatch(
                first.records + second.records,
                first.trace_ids + second.trace_ids,
                first.erased_trace_ids + second.erased_trace_ids,
                first.refusals | {half + at: why for at, why in second.refusals.items()},
            )
        if len(packed) > _MAX_SENT_BYTES:
            detail = "it is too large to send to a server; import it with --store"
            return StoredBatch(refusals={0: detail})
        return source.call(import_batch, signal.name, packed, [*map(len, bodies)], retention_ms)

    return send


def _requests(
    files: Iterable[str | os.PathLike[str]], report: Imported, on_read: Callable[[int], object]
) -> Iterator[tuple[str, Request]]:
    for path in files:
        name, is_empty = os.fsencode(path).decode(errors="replace"), True
        report.files += 1
        try:
            opened = _open(path)
        except OSError as error:
            report.problems.append(Problem(name, "the file", error.strerror or "cannot be opened"))
            continue
        with opened as file:
            for found in read_requests(file, on_read):
                is_empty = is_empty and isinstance(found, Request) and not found.records
                if not isinstance(found, Request):
                    report.problems.append(Problem(name, *found))
                elif found.signal is METRICS:
                    report.skipped_metrics += found.records
                elif found.records:
                    yield name, found
        if is_empty:
            report.problems.append(Problem(name, "the file", "it holds no spans or log records"))


def _open(path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb")


def _batches(
    requests: Iterable[tuple[str, Request]],
) -> Iterator[tuple[Signal, list[tuple[str, Request]]]]:
    waiting: dict[Signal, list[tuple[str, Request]]] = {}
    size = records = 0
    for file, request in requests:
        size, records = size + len(request.body), records + request.records
        if size > _BATCH_BYTES or records > _BATCH_RECORDS:
            yield from waiting.items()
            waiting, size, records = {}, len(request.body), request.records
        waiting.setdefault(request.signal, []).append((file, request))
    yield from waiting.items()
