"""One row of the outbox: an object for the store, or a request for the backend. No I/O."""

from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from uncut.artifacts.layout import Pointer, SegmentName, Trace
from uncut.ingest.emitter import Batch
from uncut.otlp.signals import SIGNALS

UPLOAD, FORWARD = "upload", "forward"
# The lanes of a request. They are equally long, so that SQLite can change one in place.
HELD, FREE = "held", "free"
# In place of `records`: an upload that holds only ids, and that an erasure must not drop.
PAST_ERASURE = -1
_OVERHEAD_BYTES = 400
_NO_STREAM = Trace("", b"")
_encode = msgspec.msgpack.Encoder().encode


class Row(NamedTuple):
    id: int
    checksum: int  # of the id, and of every field after `lane`
    lane: str  # an upload's tenant. A request is held until its stream is stored, and then free
    kind: str  # "upload", or a request's signal
    tenant: str
    stream_id: bytes
    received_ms: int
    size: int
    key: str  # of the object, or of the segment that a request's refs name
    file: str  # in the spool, for an object that is too large for `data`
    records: int
    suspect: int
    data: bytes

    @classmethod
    def of_object(cls, key: str, data: bytes, received_ms: int) -> "Row":
        name = SegmentName.from_key(key) or Pointer.from_key(key)
        assert name, "the outbox takes only objects that belong to a stream"
        size, stream = len(data) + _OVERHEAD_BYTES, name.trace
        return cls(0, 0, stream.tenant, UPLOAD, *stream, received_ms, size, key, "", 0, 0, data)

    @classmethod
    def of_batch(cls, batch: Batch, received_ms: int) -> "Row":
        signal, data, records, suspect, name = batch
        lane, stream, key = (HELD, name.trace, name.key) if name else (FREE, _NO_STREAM, "")
        size = len(data) + _OVERHEAD_BYTES
        return cls(
            0, 0, lane, signal.name, *stream, received_ms, size, key, "", records, +suspect, data
        )

    @property
    def stream(self) -> Trace:
        return Trace(self.tenant, self.stream_id)

    @property
    def queue(self) -> str:
        return UPLOAD if self.kind == UPLOAD else FORWARD

    @property
    def batch(self) -> Batch:
        return Batch(SIGNALS[self.kind], self.data, self.records, bool(self.suspect))

    @property
    def is_intact(self) -> bool:
        return self.checksum == self._checksum(self.id)

    def numbered(self, row_id: int) -> "Row":
        return Row(row_id, self._checksum(row_id), *self[2:])

    def _checksum(self, row_id: int) -> int:
        return xxh3_64_intdigest(_encode((row_id, self[3:]))) >> 1  # SQLite's integers are signed
