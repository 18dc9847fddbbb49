"""Verifies a trial's records one at a time, and keeps only what each says."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from uncut.artifacts.archive import StoredRecord, StoredTrace
from uncut.errors import OutcomeError, RefusedError
from uncut.otlp.signals import TRACES
from uncut.trials import dialects, groups, records
from uncut.trials.dialects.common import Reading
from uncut.trials.histories import Histories
from uncut.trials.jsontext import decode, plain
from uncut.trials.messages import Flaw
from uncut.trials.model import Source
from uncut.trials.observations import Observation

_THREADS = min(os.cpu_count() or 1, 4)
_THREADED_BYTES = 32 << 20
_SMALL_BYTES = 256 << 10
_AHEAD_BYTES = 12 << 20


@dataclass
class Collected:
    observations: list[Observation] = field(default_factory=list)
    # Each record that failed verification, by its ref.
    failures: dict[str, OutcomeError] = field(default_factory=dict)


def collect(traces: list[StoredTrace]) -> Collected:
    collector, collected = _Collector(), Collected()
    for stored in traces:
        spans: dict[bytes, StoredRecord] = {}
        for record, complete in _verified(stored.records):
            if isinstance(complete, OutcomeError):
                collected.failures[str(record.ref)] = complete
                continue
            seen = collector.observe(record, complete)
            if seen.is_span and seen.span_id:
                first = spans.setdefault(seen.span_id, record)
                if first is not record and _is_same_span(first.read(), complete):
                    continue
            collected.observations.append(seen)
    return collected


def _verified(stored: list[StoredRecord]) -> Iterator[tuple[StoredRecord, bytes | OutcomeError]]:
    """Hashing is most of the work of a long trial, so threads do it a few records ahead."""
    if sum(record.length for record in stored) < _THREADED_BYTES:
        yield from zip(stored, map(_read, stored), strict=True)
        return
    with ThreadPoolExecutor(_THREADS, "verify") as pool:
        ahead: deque[tuple[StoredRecord, Future[bytes | OutcomeError] | None]] = deque()
        held = 0
        for record in stored:
            ahead.append(
                (record, pool.submit(_read, record) if record.length > _SMALL_BYTES else None)
            )
            held += record.length
            while ahead and (held > _AHEAD_BYTES or record is stored[-1]):
                oldest, reading = ahead.popleft()
                held -= oldest.length
                yield oldest, reading.result() if reading else _read(oldest)


def _read(record: StoredRecord) -> bytes | OutcomeError:
    try:
        return record.read()
    except OutcomeError as error:
        return error


def _is_same_span(*copies: bytes) -> bool:
    """A span that came by two routes may differ in its encoding and its resource."""
    try:
        first, second = (Span.FromString(c[slice(*records.locate(c)[1:])]) for c in copies)
    except (DecodeError, RefusedError):
        return False
    return first == second


class _Collector:
    def __init__(self) -> None:
        self._histories = Histories()
        self._resources: dict[bytes, dict[str, Any]] = {}

    def observe(self, stored: StoredRecord, complete: bytes) -> Observation:
        source = Source(str(stored.ref), stored.segment.name.trace.id.hex(), "", "")
        try:
            parts = records.locate(complete)
            taken = stored.signal is TRACES and groups.take(self._histories, complete, *parts[1:])
            place = (taken[0], 0, len(taken[0])) if taken else (complete, parts.start, parts.end)
            record = records.read_record(stored.signal, *place)
            if parts.resource not in self._resources:
                found = records.read_resource(parts.resource)
                self._resources[parts.resource] = {k: plain(v) for k, v in found.items()}
        except RefusedError:
            seen = Observation([source], False, b"", b"", 0, 0, {})
            return _unreadable(seen, complete)
        source.span_id, source.name = record.span_id.hex(), record.name

        def blank() -> Observation:
            times, resource = (record.start_ns, record.end_ns), self._resources[parts.resource]
            return Observation(
                [source], record.is_span, record.span_id, record.parent_id, *times, resource
            )

        seen = blank()
        try:
            dialects.read(Reading(record, seen, self._histories, taken[1] if taken else {}))
        except (RecursionError, RefusedError):  # nested too deeply, or too many fields
            return _unreadable(blank(), complete)
        if not record.is_whole:
            seen.flaws.append(Flaw("unreadable_record", "A record's encoding breaks off."))
        return seen


def _unreadable(seen: Observation, complete: bytes) -> Observation:
    seen.extra["record"] = decode(complete)
    seen.flaws.append(Flaw("unreadable_record", "A record is intact but cannot be taken apart."))
    return seen
