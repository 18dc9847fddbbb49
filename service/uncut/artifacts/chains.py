"""Chains: the segments that one process writes in a row for one trace. No I/O."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from uncut.artifacts import segment_pb2, segments
from uncut.artifacts.dedup import Deduplicator
from uncut.artifacts.layout import MAX_LABELS, NEVER, Label, SegmentName, Trace
from uncut.otlp.signals import Signal

MAX_SEGMENTS = 256
_MAX_AGE_MS = 86_400_000
_MEMORY_BYTES = 48 << 20
_CHAIN_COST_BYTES = 1500
_SEGMENT_COST_BYTES = 100


class Sealed(NamedTuple):
    name: SegmentName
    objects: list[tuple[str, bytes]]  # the segment, and pointers for its new labels
    sha256s: list[bytes]  # of each record


class Chain:
    __slots__ = (
        "_closes_ms",
        "_dedup",
        "_earlier",
        "_expires_ms",
        "_id",
        "_labels",
        "_opened_ms",
        "_spare_labels",
    )

    def __init__(self, now_ms: int, retention_ms: int | None) -> None:
        # The last record to join still gets its full retention, the first a tenth more at most.
        age_ms = _MAX_AGE_MS if retention_ms is None else min(_MAX_AGE_MS, retention_ms // 10)
        self._opened_ms, self._closes_ms = now_ms, now_ms + age_ms
        self._expires_ms = NEVER if retention_ms is None else self._closes_ms + retention_ms
        self._id = os.urandom(8)
        self._dedup = Deduplicator()
        self._earlier: list[bytes] = []  # each an encoded Segment holding one `earlier` entry
        self._labels: set[Label] = set()
        self._spare_labels = MAX_LABELS

    @property
    def memory_bytes(self) -> int:
        own = len(self._earlier) * _SEGMENT_COST_BYTES + len(self._labels) * 500
        return _CHAIN_COST_BYTES + own + self._dedup.memory_bytes

    def is_open(self, now_ms: int) -> bool:
        return self._opened_ms <= now_ms <= self._closes_ms and len(self._earlier) < MAX_SEGMENTS

    def append(
        self,
        trace: Trace,
        signal: Signal,
        records: Sequence[tuple[bytes, ...]],
        labels: Iterable[Label],
        now_ms: int,
    ) -> Sealed:
        """Makes the next segment. Each record is given as parts that join to the complete one."""
        position = len(self._earlier)
        segment = segment_pb2.Segment(
            version=segments.FORMAT_VERSION,
            tenant=trace.tenant,
            trace_id=trace.id,
            written_ms=now_ms,
            expires_ms=self._expires_ms,
            chain_id=self._id,
            position=position,
        )
        stored_signal, add_record = segments.STORED_SIGNALS[signal], segment.records.add
        sha256s, sources = [], {position - 1}
        for parts in records:
            hasher = hashlib.sha256()
            for part in parts:
                hasher.update(part)
            sha256s.append(sha256 := hasher.digest())
            runs = self._dedup.add(parts)
            sources.update(runs[::3])
            add_record(signal=stored_signal, length=sum(map(len, parts)), sha256=sha256, runs=runs)
        if position:
            segment.MergeFromString(b"".join([self._earlier[at] for at in sources - {position}]))
        pointers = []
        for label in labels:
            # Each costs a PUT, so ids that a sender invents per record are capped. Every trial
            # must be found, though, and each brings room for a run and a conversation id.
            if label not in self._labels and (self._spare_labels or label.kind == "trial"):
                self._spare_labels += 2 if label.kind == "trial" else -1
                self._labels.add(label)
                segment.labels.add(kind=label.kind, value=label.value)
                pointers.append((label.pointer_key(trace, self._expires_ms), b""))

        stored = segments.encode(segment, self._dedup.finish_segment())
        name = SegmentName(trace, now_ms, self._expires_ms, segments.digest_of(stored))
        entry = segment_pb2.Segment()
        entry.earlier.add(position=position, written_ms=now_ms, digest=name.digest)
        self._earlier.append(entry.SerializeToString())
        return Sealed(name, [(name.key, stored), *pointers], sha256s)


class Chains:
    """The open chains of this process, in bounded memory."""

    def __init__(self, retention_ms: int | None) -> None:
        self._retention_ms = retention_ms
        self._idle: LRUCache[Trace, Chain] = LRUCache(_MEMORY_BYTES, lambda c: c.memory_bytes)
        self._lent: set[Trace] = set()
        self._returned = threading.Condition()

    @contextlib.contextmanager
    def borrow(self, traces: Collection[Trace]) -> Iterator[dict[Trace, Chain]]:
        """Sole use of these traces' chains; `current` picks or replaces one.

        If the block fails the chains are dropped, so no later segment can point at bytes that
        were never committed.
        """
        with self._returned:
            self._returned.wait_for(lambda: self._lent.isdisjoint(traces))
            self._lent.update(traces)
            chains = {trace: self._idle.pop(trace) for trace in traces if trace in self._idle}
        try:
            yield chains
        except BaseException:
            chains.clear()
            raise
        finally:
            with self._returned:
                for trace, chain in chains.items():
                    if chain.memory_bytes <= _MEMORY_BYTES // 2:
                        self._idle[trace] = chain
                self._lent.difference_update(traces)
                self._returned.notify_all()

    def current(self, borrowed: dict[Trace, Chain], trace: Trace, now_ms: int) -> Chain:
        if trace not in borrowed or not borrowed[trace].is_open(now_ms):
            borrowed[trace] = Chain(now_ms, self._retention_ms)
        return borrowed[trace]
