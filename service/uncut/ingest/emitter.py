"""Turns archived records into the bounded requests that leave. No I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from uncut.artifacts.archive import record_kind
from uncut.artifacts.layout import SegmentName
from uncut.artifacts.refs import Kind, RefWriter, ref_length
from uncut.bounding.bounder import Bounded, BoundedOrigin, Bounder, fact_writer
from uncut.config import OutputConfig
from uncut.ingest.value_hashes import ValueHasher
from uncut.otlp import envelope
from uncut.otlp.envelope import Origin, Record
from uncut.otlp.outline import Allowance
from uncut.otlp.signals import Signal
from uncut.otlp.values import BYTES, STRING
from uncut.otlp.views import SMALL_RECORD_BYTES, RecordView

VIEWER_PATH = "/r/"
_VALUE_KINDS = {STRING: Kind.TEXT, BYTES: Kind.BYTES}


class Batch(NamedTuple):
    """One request for the backend."""

    signal: Signal
    data: bytes
    records: int
    # A strict backend refuses a whole request over one bad id, so those travel apart.
    suspect: bool = False
    # What its refs name. It may leave once that segment's stream is stored up to there.
    segment: SegmentName | None = None


class Emitter:
    def __init__(self, config: OutputConfig) -> None:
        self.bounder = Bounder(config.limits)
        self.hasher = ValueHasher()
        url = config.public_url
        self.url_prefix = (url.rstrip("/") + VIEWER_PATH).encode() if url else b""

    def pack(
        self,
        signal: Signal,
        records: list[Record],
        suspect: bool = False,
        segment: SegmentName | None = None,
    ) -> Iterator[Batch]:
        for batch in envelope.batches(records, self.bounder.limits.max_forward_bytes):
            yield Batch(signal, envelope.join(batch), len(batch), suspect, segment)


class Pending(NamedTuple):
    """A bounded record that waits for its segment's name."""

    bounded: Bounded
    size: int
    has_valid_ids: bool
    original: bytes
    original_offset: int  # within the complete record


class Emission:
    """The output of one request: `bound` each record, `stamp` each segment, then take `batches`."""

    def __init__(self, emitter: Emitter, signal: Signal, tenant: str, allowance: Allowance) -> None:
        self._emitter, self._signal, self._allowance = emitter, signal, allowance
        self._writer = fact_writer(signal, ref_length(tenant), emitter.url_prefix)
        self._origins: dict[Origin, BoundedOrigin] = {}
        self._stamped: list[Batch] = []
        self._clean: set[bytes] = set()
        self.truncated_count = self.redacted_count = 0

    def screen(self, records: list[Record]) -> None:
        """Looks for secrets in all the small records at once, which spares `bound` a scan each."""
        self._clean = self._emitter.bounder.clean_records(records)

    def bound(self, view: RecordView) -> Pending:
        bounder, (origin, data) = self._emitter.bounder, view.record
        if (under := self._origins.get(origin)) is None:
            under = self._origins[origin] = bounder.bound_origin(origin, self._allowance)
        is_clean = len(data) <= SMALL_RECORD_BYTES and data in self._clean
        bounded = bounder.bound(view, under, self._writer, is_clean)
        self.redacted_count += bool(bounded.redacted)
        self.truncated_count += bounded.truncated
        return Pending(bounded, view.size, view.has_valid_ids, data, view.data_offset)

    def stamp(self, segment: SegmentName, records: Iterable[tuple[int, Pending, bytes]]) -> None:
        """Adds the facts. Each record comes with its index in the segment and its SHA-256."""
        write_ref, writer, kind = RefWriter(segment).write, self._writer, record_kind(self._signal)
        sound: list[Record] = []
        suspect: list[Record] = []
        for index, (bounded, size, valid, original, offset), sha256 in records:
            (origin, data), truncated, cuts = bounded.record, bounded.truncated, bounded.cuts
            ref = write_ref(kind, index, 0, size, sha256)
            data += writer.record(truncated, size, sha256.hex().encode(), ref)
            for key, (value_kind, start, end, _), displayed in cuts:
                content = memoryview(original)[start:end]
                digest = self._emitter.hasher.sha256((segment.trace, key), content)
                ref_kind = _VALUE_KINDS.get(value_kind, Kind.ANY_VALUE)
                ref = write_ref(ref_kind, index, offset + start, end - start, digest)
                data += writer.value(key, ref, digest.hex().encode(), end - start, displayed)
            (sound if valid else suspect).append(Record(origin, data))
        self._stamped += self._emitter.pack(self._signal, sound, False, segment)
        if suspect:
            self._stamped += self._emitter.pack(self._signal, suspect, True, segment)

    def batches(self) -> list[Batch]:
        """What was stamped since the last call. No batch mixes streams."""
        batches, self._stamped = self._stamped, []
        return batches
