"""Finds the bytes of a record that its chain has already stored. No I/O."""

import re
import secrets
import threading
from typing import NamedTuple

from pyfastcdc import FastCDC
from xxhash import xxh3_128_intdigest

# Shorter parts are cheaper to store again, and zstd finds their repeats within a segment.
_SHORTEST_CHUNKED_BYTES = 1024
_SHORTEST_STRETCH_BYTES = 16 << 10
# Chunked as usual, so that the cuts of a later copy fall into step before the media starts.
_MEDIA_LEAD_BYTES = 24 << 10
_MEDIA_STEP_BYTES = 8 << 10
_LONGEST_MEDIA_BYTES = 256 << 10
_BASE64_SAMPLE = re.compile(rb"[A-Za-z0-9+/]{64}")
_OFFSET_BITS = 32
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
# Measured memory of one index entry, and of one number in a stretch's runs.
_CHUNK_COST_BYTES = 130
_RUN_COST_BYTES = 24
# Secret, so that a sender cannot prepare two chunks with one hash.
_SEED = secrets.randbits(64)
_per_thread = threading.local()


class _Stretch(NamedTuple):
    """Many known chunks in a row. A history is one that grows with every model call."""

    length: int
    digest: int
    runs: list[int]

    def is_at(self, data: memoryview, start: int) -> bool:
        return xxh3_128_intdigest(data[start : start + self.length], _SEED) == self.digest


def _chunker() -> FastCDC:
    if not hasattr(_per_thread, "chunker"):
        _per_thread.chunker = FastCDC(1024, min_size=512, max_size=16384)
    cutter: FastCDC = _per_thread.chunker
    return cutter


class Deduplicator:
    """Describes records as runs: triples of segment position, offset and length."""

    __slots__ = (
        "_chunks",
        "_media",
        "_new",
        "_new_bytes",
        "_position",
        "_stretch_numbers",
        "_stretches",
    )

    def __init__(self) -> None:
        self._chunks: dict[int, int] = {}
        self._stretches: dict[int, _Stretch] = {}  # by the hash of their first chunk
        # Base64 repeats whole or not at all, so it is indexed in one piece, by the chunk before it.
        self._media: dict[int, _Stretch] = {}
        self._stretch_numbers = 0
        self._position = 0
        self._new: list[bytes | memoryview] = []
        self._new_bytes = 0

    @property
    def memory_bytes(self) -> int:
        return (
            len(self._chunks) + 3 * len(self._media)
        ) * _CHUNK_COST_BYTES + self._stretch_numbers * _RUN_COST_BYTES

    def finish_segment(self) -> list[bytes | memoryview]:
        """The bytes that were new, which the segment must hold in this order."""
        new, self._new, self._new_bytes = self._new, [], 0
        self._position += 1
        return new

    def add(self, parts: tuple[bytes, ...]) -> list[int]:
        runs: list[int] = []
        for part in parts:
            if len(part) >= _SHORTEST_CHUNKED_BYTES:
                self._add_chunked(memoryview(part), runs)
            elif part:
                _extend(runs, self._position, self._new_bytes, len(part))
                self._new.append(part)
                self._new_bytes += len(part)
        return runs

    def _add_chunked(self, data: memoryview, runs: list[int]) -> None:
        chunks, stretches, cut = self._chunks, self._stretches, _chunker().cut_buf
        here = self._position << _OFFSET_BITS
        done = 0
        # The current row of chunks: where it began, and its first hash and runs if they are known.
        row_start, anchor = 0, 0
        repeat: list[int] = []
        while done < len(data):
            for chunk in cut(data[done:]):
                key = xxh3_128_intdigest(chunk.data, _SEED)
                place = chunks.get(key)
                if place is None:
                    if repeat:
                        self._keep_repeat(data[row_start:done], anchor, repeat, runs)
                        row_start, repeat = done, []
                    chunks[key] = place = here | (self._new_bytes + done - row_start)
                    done += chunk.length
                    if done - row_start > _MEDIA_LEAD_BYTES and (
                        length := _base64_ahead(data, done)
                    ):
                        digest = xxh3_128_intdigest(data[done : done + length], _SEED)
                        runs_of_media = [
                            self._position,
                            (place & _OFFSET_MASK) + chunk.length,
                            length,
                        ]
                        self._media[key] = _Stretch(length, digest, runs_of_media)
                        done += length
                        break
                    continue
                if not repeat:
                    self._keep_new(data[row_start:done], runs)
                    row_start, anchor = done, key
                # Taken out, so that a stretch which no longer matches is tried only once.
                if stretch := stretches.pop(key, None):
                    self._stretch_numbers -= len(stretch.runs)
                    if stretch.is_at(data, done):
                        repeat += stretch.runs
                        done += stretch.length
                        break
                _extend(repeat, place >> _OFFSET_BITS, place & _OFFSET_MASK, chunk.length)
                done += chunk.length
                if (media := self._media.get(key)) and media.is_at(data, done):
                    _extend(repeat, *media.runs)
                    done += media.length
                    break
        if repeat:
            self._keep_repeat(data[row_start:], anchor, repeat, runs)
        else:
            self._keep_new(data[row_start:], runs)

    def _keep_new(self, data: memoryview, runs: list[int]) -> None:
        if data:
            _extend(runs, self._position, self._new_bytes, len(data))
            self._new.append(data)
            self._new_bytes += len(data)

    def _keep_repeat(
        self, data: memoryview, anchor: int, repeat: list[int], runs: list[int]
    ) -> None:
        runs += repeat
        if len(data) >= _SHORTEST_STRETCH_BYTES:
            self._stretches[anchor] = _Stretch(len(data), xxh3_128_intdigest(data, _SEED), repeat)
            self._stretch_numbers += len(repeat)


def _base64_ahead(data: memoryview, start: int) -> int:
    """How many whole steps from `start` look like base64. A wrong guess costs only storage."""
    end = start
    last = min(len(data), start + _LONGEST_MEDIA_BYTES) - _MEDIA_STEP_BYTES
    if _BASE64_SAMPLE.match(data, start):
        while end <= last and _BASE64_SAMPLE.match(data, end + _MEDIA_STEP_BYTES - 64):
            end += _MEDIA_STEP_BYTES
    return end - start


def _extend(runs: list[int], position: int, offset: int, length: int) -> None:
    if runs and runs[-3] == position and runs[-2] + runs[-1] == offset:
        runs[-1] += length
    else:
        runs += (position, offset, length)
