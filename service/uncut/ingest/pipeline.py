"""Archives and bounds one OTLP request, then hands both results to one commit."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from uncut.artifacts.chains import Chains
from uncut.artifacts.labels import ENCODED_KEY_ENDING, find_labels
from uncut.artifacts.layout import Label, Trace, stand_in_trace_id
from uncut.clock import now_ms
from uncut.ingest.emitter import Batch, Emission, Emitter, Pending
from uncut.otlp import envelope
from uncut.otlp.envelope import Origin, Record
from uncut.otlp.outline import RESOURCE_GROUP, Allowance, Outline
from uncut.otlp.signals import METRICS, Signal
from uncut.otlp.views import RecordView

# Takes the store's new objects and the backend's requests. It keeps all of them, or raises.
Commit = Callable[[Sequence[tuple[str, bytes]], Sequence[Batch]], None]


class Accepted(NamedTuple):
    records: int
    truncated: int
    traces: list[Trace]


@dataclass(slots=True)
class _Group:
    """What one request brought for one trace."""

    parts: list[tuple[bytes, ...]] = field(default_factory=list)
    pending: list[Pending] = field(default_factory=list)
    labels: dict[Label, None] = field(default_factory=dict)
    origin: Origin | None = None


class Pipeline:
    """Safe to call from several threads. Without an emitter it only archives."""

    def __init__(self, retention_ms: int | None, emitter: Emitter | None, commit: Commit) -> None:
        self._chains = Chains(retention_ms)
        self._emitter, self._commit = emitter, commit

    def accept(self, tenant: str, signal: Signal, body: bytes) -> Accepted:
        """`body` is a protobuf export request. Raises `RefusedError`."""
        records = envelope.split(body)
        if signal is METRICS:
            if records and self._emitter:
                self._commit((), self._pass_on(self._emitter, body, records))
            return Accepted(len(records), 0, [])
        del body  # the records are copies, and a request may be huge
        if not records:
            return Accepted(0, 0, [])

        allowance = Allowance()
        emission = Emission(self._emitter, signal, tenant, allowance) if self._emitter else None
        by_id = _group_by_trace_id(signal, records, allowance, emission)
        groups = {Trace(tenant, _storage_id(key, group)): group for key, group in by_id.items()}
        objects: list[tuple[str, bytes]] = []
        with self._chains.borrow(groups.keys()) as borrowed:
            received_ms = now_ms()
            for trace, group in groups.items():
                chain = self._chains.current(borrowed, trace, received_ms)
                sealed = chain.append(trace, signal, group.parts, group.labels, received_ms)
                objects += sealed.objects
                if emission:
                    indexes = range(len(group.pending))
                    emission.stamp(
                        sealed.name, zip(indexes, group.pending, sealed.sha256s, strict=True)
                    )
            self._commit(objects, emission.batches() if emission else ())
        return Accepted(len(records), emission.truncated_count if emission else 0, list(groups))

    @staticmethod
    def _pass_on(emitter: Emitter, body: bytes, metrics: list[Record]) -> list[Batch]:
        if len(body) <= emitter.bounder.limits.max_forward_bytes:
            return [Batch(METRICS, body, len(metrics))]
        return list(emitter.pack(METRICS, metrics))


def _group_by_trace_id(
    signal: Signal, records: list[Record], allowance: Allowance, emission: Emission | None
) -> dict[bytes, _Group]:
    groups: dict[bytes, _Group] = {}
    origin, origin_labels = None, []
    for record in records:
        if record.origin is not origin:
            origin, origin_labels = record.origin, _resource_labels(record.origin, allowance)
        view = RecordView(signal, record, allowance)
        trace_id = view.trace_id if any(view.trace_id[:16]) else b""
        group = groups.get(trace_id) or groups.setdefault(trace_id, _Group())
        group.parts.append(view.parts)
        if group.origin is not origin:
            group.origin = origin
            group.labels.update(dict.fromkeys(origin_labels))
        if view.flat is None or ENCODED_KEY_ENDING in record.data:
            group.labels.update(dict.fromkeys(find_labels(record.data, view.outline.attributes)))
        if emission:
            group.pending.append(emission.bound(view))
    return groups


def _resource_labels(origin: Origin, allowance: Allowance) -> list[Label]:
    data = origin.resource.before
    if ENCODED_KEY_ENDING not in data:
        return []
    resources = Outline.of(RESOURCE_GROUP, data, allowance).children
    return [label for _, found in resources for label in find_labels(data, found.attributes)]


def _storage_id(trace_id: bytes, group: _Group) -> bytes:
    if len(trace_id) == 16:
        return trace_id
    # Named by content, so that a resent request lands in the same place.
    content = hashlib.sha256()
    for part in () if trace_id else itertools.chain.from_iterable(group.parts):
        content.update(part)
    return stand_in_trace_id(trace_id or content.digest())
