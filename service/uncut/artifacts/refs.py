"""Refs: `uncut1.<tenant>.<104 base64url characters>`. docs/storage.md has the byte layout."""

import base64
import binascii
import re
import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

from uncut.artifacts.layout import DIGEST_BYTES, TENANT_PATTERN, SegmentName, Trace
from uncut.errors import Outcome, OutcomeError

_PREFIX = b"uncut1."
_REF = re.compile(rf"uncut1\.({TENANT_PATTERN})\.([A-Za-z0-9_-]{{104}})")
# Kind, record index, offset, length, hash, and a spare byte that makes the length a multiple of 3.
_TARGET = struct.Struct(">BIII16sx")
_TIME_BYTES = 6
_SEGMENT_BYTES = 16 + 2 * _TIME_BYTES + DIGEST_BYTES
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_LATEST_MS = 253_402_300_799_000  # the end of the year 9999


class Kind(IntEnum):
    TRACES = 1  # a complete record
    LOGS = 2
    TEXT = 3  # a value within one
    BYTES = 4
    ANY_VALUE = 5


class Ref(NamedTuple):
    segment: SegmentName
    kind: Kind
    record_index: int
    offset: int
    length: int
    sha256_prefix: bytes

    def __str__(self) -> str:
        return RefWriter(self.segment).write(*self[1:]).decode()

    @classmethod
    def parse(cls, text: str) -> "Ref":
        if match := _REF.fullmatch(text):
            packed = base64.urlsafe_b64decode(match[2])
            trace = Trace(match[1], packed[:16])
            written_ms, expires_ms = int.from_bytes(packed[16:22]), int.from_bytes(packed[22:28])
            segment = SegmentName(trace, written_ms, expires_ms, packed[28:_SEGMENT_BYTES])
            kind, *target = _TARGET.unpack_from(packed, _SEGMENT_BYTES)
            if kind in tuple(Kind) and max(written_ms, expires_ms) <= _LATEST_MS:
                ref = cls(segment, Kind(kind), *target)
                if str(ref) == text:  # which compares the check value
                    return ref
        detail = "This is not a whole ref. Copy uncut.artifact_ref, or a *_ref attribute, again."
        raise OutcomeError(Outcome.INVALID, "malformed_ref", detail)


class RefWriter:
    """Writes refs into one segment."""

    def __init__(self, segment: SegmentName) -> None:
        self._start = _PREFIX + segment.trace.tenant.encode() + b"."
        times = segment.written_ms.to_bytes(_TIME_BYTES) + segment.expires_ms.to_bytes(_TIME_BYTES)
        self._segment = segment.trace.id + times + segment.digest
        self._check_seed = zlib.crc32(self._start)

    def write(
        self, kind: Kind, record_index: int, offset: int, length: int, sha256: bytes
    ) -> bytes:
        packed = self._segment + _TARGET.pack(kind, record_index, offset, length, sha256)
        packed += zlib.crc32(packed, self._check_seed).to_bytes(4)
        return self._start + binascii.b2a_base64(packed, newline=False).translate(_URL_SAFE)


def ref_length(tenant: str) -> int:
    return len(_PREFIX) + len(tenant) + 1 + 104
