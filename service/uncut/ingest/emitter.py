"""Turns archived records into the bounded requests that leave. No I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from uncut.artifacts.archive import record_kind
from uncut.artifacts.layout import SegmentName
from uncut.artifacts.refs import Kind, RefWriter, ref_length
from uncut.bounding.bounder import Bounded, BoundedOrigin, Bounder, fact_writer
from uncut.bounding.rebuild import Cut
from uncut.config import OutputConfig
from uncut.ingest.value_hashes import ValueHasher
from uncut.otlp import envelope
from uncut.otlp.envelope import Origin, Record
from uncut.otlp.outline import Allowance
from uncut.otlp.signals import Signal
from uncut.otlp.values import BYTES, STRING
from uncut.otlp.views import RecordView

VIEWER_PATH = "/r/"
_VALUE_KINDS = {STRING: Kind.TEXT, BYTES: Kind.BYTES}


class Batch(NamedTuple):
    """One request for the backend."""

    signal: Signal
    data: bytes
    records: int
    # A strict backend refuses a whole request over one bad id, so those travel apart.
    suspect: bool = False


class Emitter:
    def __init__(self, config: OutputConfig) -> None:
        self.bounder = Bounder(config.limits)
        self.hasher = ValueHasher()
        url = config.public_url
        self.url_prefix = (url.rstrip("/") + VIEWER_PATH).encode() if url else b""

    def pack(self, signal: Signal, records: list[Record], suspect: bool = False) -> Iterator[Batch]:
        for batch in envelope.batches(records, self.bounder.limits.max_forward_bytes):
            yield Batch(signal, envelope.join(batch), len(batch), suspect)


class Pending(NamedTuple):
    """A bounded record that waits for its segment's name."""

    place: int
    bounded: Bounded
    size: int
    cuts: list[tuple[Cut, int, bytes]]  # each with its offset in the complete record, and its hash
    has_valid_ids: bool


class Emission:
    """The output of one request: `bound` each record, `stamp` each segment, then take `batches`."""

    def __init__(self, emitter: Emitter, signal: Signal, tenant: str, allowance: Allowance) -> None:
        self._emitter, self._signal, self._allowance = emitter, signal, allowance
        self._writer = fact_writer(signal, ref_length(tenant), emitter.url_prefix)
        self._tenant = tenant
        self._origins: dict[Origin, BoundedOrigin] = {}
        self._stamped: list[tuple[Record, bool] | None] = []
        self.truncated_count = 0

    def bound(self, view: RecordView) -> Pending:
        bounder, (origin, data) = self._emitter.bounder, view.record
        if (under := self._origins.get(origin)) is None:
            under = self._origins[origin] = bounder.bound_origin(origin, self._allowance)
        bounded = bounder.bound(view, under, self._writer)
        self.truncated_count += bounded.truncated
        cuts = []
        for cut in bounded.cuts:
            content = memoryview(data)[cut.value.start : cut.value.end]
            series = (self._tenant, view.trace_id[:16], cut.key)
            sha256 = self._emitter.hasher.sha256(series, content)
            cuts.append((cut, view.data_offset + cut.value.start, sha256))
        self._stamped.append(None)
        return Pending(len(self._stamped) - 1, bounded, view.size, cuts, view.has_valid_ids)

    def stamp(self, segment: SegmentName, records: Iterable[tuple[int, Pending, bytes]]) -> None:
        """Adds the facts. Each record comes with its index in the segment and its SHA-256."""
        write_ref, writer, kind = RefWriter(segment).write, self._writer, record_kind(self._signal)
        for index, (place, ((origin, data), truncated, _), size, cuts, valid), sha256 in records:
            ref = write_ref(kind, index, 0, size, sha256)
            data += writer.record(truncated, size, sha256.hex().encode(), ref)
            for cut, offset, digest in cuts:
                total = cut.value.end - cut.value.start
                value_kind = _VALUE_KINDS.get(cut.value.kind, Kind.ANY_VALUE)
                ref = write_ref(value_kind, index, offset, total, digest)
                data += writer.value(cut.key, ref, digest.hex().encode(), total, cut.displayed)
            self._stamped[place] = (Record(origin, data), valid)

    def batches(self) -> list[Batch]:
        stamped = [entry for entry in self._stamped if entry]
        pack = self._emitter.pack
        return [
            *pack(self._signal, [record for record, valid in stamped if valid]),
            *pack(self._signal, [record for record, valid in stamped if not valid], suspect=True),
        ]
