"""Works on the pages of a closed SQLite database, for two jobs that SQL cannot do.

SQL reaches no row below a damaged page, and `secure_delete` misses the copies that a row leaves
when it moves between pages. The layout is that of https://sqlite.org/fileformat2.html.
"""

import contextlib
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

PAGE_BYTES = 16384
_INDEX_BRANCH, _INDEX_LEAF, _TABLE_LEAF = 2, 10, 13
# A row over the first size keeps at least the second in its page, and the rest in overflow pages.
_MOST_LOCAL_BYTES, _LEAST_LOCAL_BYTES = PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 // 255 - 23
_LOG_MAGIC, _LOG_HEADER_BYTES = b"\x37\x7f\x06", 32
_FRAME_HEADER = struct.Struct(">II8s8x")  # page number, pages after a commit or 0, salt
_NUMBER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)


class Frame(NamedTuple):
    number: int
    page: memoryview
    is_commit: bool
    position: int  # from 1


def committed_frames(log: bytes) -> list[Frame]:
    """The frames of a write-ahead log, up to its last commit.

    SQLite stops at the first frame that fails its checksum. This goes on, as rows have their own.
    """
    salt = log[16:24] if log.startswith(_LOG_MAGIC) else log[40:48]
    frames, size = [], _FRAME_HEADER.size + PAGE_BYTES
    for position, end in enumerate(range(_LOG_HEADER_BYTES + size, len(log) + 1, size), 1):
        number, pages_after_commit, frame_salt = _FRAME_HEADER.unpack_from(log, end - size)
        if frame_salt == salt:  # any other is left from before the log last started over
            page = memoryview(log)[end - PAGE_BYTES : end]
            frames.append(Frame(number, page, pages_after_commit > 0, position))
    while frames and not frames[-1].is_commit:
        frames.pop()
    return frames


def surviving_cells(path: Path, log: bytes) -> Iterator[tuple[int | None, list[Any]]]:
    """The rowid and values of each row that can be decoded. An index entry's rowid is None."""
    newer = {frame.number: frame.page for frame in committed_frames(log)}
    with path.open("rb") as file:
        numbers = {*range(1, path.stat().st_size // PAGE_BYTES + 1), *newer}

        def read(number: int) -> bytes:
            if number in newer:
                return bytes(newer[number])
            with contextlib.suppress(OSError):  # a bad sector, or a page that does not exist
                return os.pread(file.fileno(), PAGE_BYTES, (number - 1) * PAGE_BYTES)
            return b""

        for number in sorted(numbers - {0, 1}):  # the first page holds only the schema
            page = read(number)
            for start in _cell_starts(page):
                with contextlib.suppress(IndexError, ValueError):
                    yield _cell(page, start, read)


def wipe_unused_space(path: Path) -> None:
    """Zeroes the gap between the cell pointers and the cells of every page that holds rows."""
    with path.open("r+b", buffering=0) as file:
        for offset in range(PAGE_BYTES, path.stat().st_size, PAGE_BYTES):
            if os.pread(file.fileno(), 1, offset)[0] != _TABLE_LEAF:
                continue
            page = os.pread(file.fileno(), PAGE_BYTES, offset)
            starts = _cell_starts(page)
            gap, end = 8 + 2 * len(starts), min([int.from_bytes(page[5:7]), PAGE_BYTES, *starts])
            if page.count(0, gap, end) < end - gap:
                os.pwrite(file.fileno(), bytes(end - gap), offset + gap)
        os.fsync(file.fileno())


def _cell_starts(page: bytes) -> tuple[int, ...]:
    if len(page) < PAGE_BYTES or page[0] not in (_INDEX_BRANCH, _INDEX_LEAF, _TABLE_LEAF):
        return ()
    count = min(int.from_bytes(page[3:5]), PAGE_BYTES // 4)
    return struct.unpack_from(f">{count}H", page, 12 if page[0] == _INDEX_BRANCH else 8)


def _cell(page: bytes, at: int, read: Callable[[int], bytes]) -> tuple[int | None, list[Any]]:
    size, at = _varint(page, at + 4 if page[0] == _INDEX_BRANCH else at)
    if page[0] != _TABLE_LEAF:
        return None, _values(page[at : at + size])  # our index entries never overflow
    rowid, at = _varint(page, at)
    local = size
    if size > _MOST_LOCAL_BYTES:
        local = _LEAST_LOCAL_BYTES + (size - _LEAST_LOCAL_BYTES) % (PAGE_BYTES - 4)
        local = local if local <= _MOST_LOCAL_BYTES else _LEAST_LOCAL_BYTES
    payload = bytearray(page[at : at + local])
    following, seen = int.from_bytes(page[at + local : at + local + 4]), {0}
    while len(payload) < size and following not in seen:
        seen.add(following)
        overflow = read(following)
        following = int.from_bytes(overflow[:4])
        payload += overflow[4:]
    return rowid, _values(bytes(payload))


def _values(record: bytes) -> list[Any]:
    start, at = _varint(record, 0)
    header_end, values = start, list[Any]()
    while at < header_end:
        kind, at = _varint(record, at)
        end = start + (_NUMBER_BYTES[kind] if kind < 12 else (kind - 12) // 2)
        field, start = record[start:end], end
        if kind >= 12:
            values.append(field.decode() if kind % 2 else field)
        else:
            values.append(1 if kind == 9 else int.from_bytes(field, signed=True))
    return values


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for position in range(at, at + 8):
        value = value << 7 | data[position] & 0x7F
        if data[position] < 0x80:
            return value, position + 1
    raise ValueError("no size or id of ours is this large")
