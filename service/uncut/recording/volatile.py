"""What differs on every run: ids, process numbers, durations and times. No I/O."""

import bisect
import itertools
import re
from collections.abc import Iterator

_ID = (
    r"(?P<id>\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<=/tmp/)[\w.-]{6,64})"
    r"|(?:\b(?i:p?pid|pgid|id|port|process|nickname)|\b\w{0,24}(?:_id|[a-z]Id))\b[\s\\\"':=#]{1,8}"
    r"(?P<named>(?<=nickname\":\")\w{1,32}|(?=[\w-]{0,64}?\d)[\w-]{1,64}|[a-f]{6,64}\b)"
)
_TIME = (
    r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d{1,9})?)?)?|\b\d\d:\d\d:\d\d(?:\.\d{1,9})?"
    r"|\b(?:\d{1,4}m)?\d{1,9}(?:\.\d{1,17})? ?(?:[mµun]?s|secs?|(?:milli)?seconds?)\b"
    r"|(?i:duration|elapsed)\w{0,12}[\s\\\"':=]{1,8}[\d.]{1,24}|\b1\d{12}\b|\b0x[0-9a-f]{8,16}\b"
)
_VOLATILE = re.compile(f"{_ID}|{_TIME}")
# A shorter id, such as a shell's job number, could be any number in a reply.
_SHORTEST_ID = 4
# The members of a stream's events in which a tool's arguments come piece by piece.
_PIECE = re.compile(rb'("(?:partial_json|arguments|delta)": ?")((?:[^"\\]|\\.)*+)')


def steady(text: str) -> str:
    """Equal for two texts that differ only in what is volatile."""
    return _VOLATILE.sub("\0", text)


def volatile_pairs(before: str, after: str) -> list[tuple[str, str]]:
    """The differences of two texts whose `steady` forms are equal."""
    return [(old[0], new[0]) for old, new in _paired(before, after) if old[0] != new[0]]


def _paired(before: str, after: str) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    return zip(_VOLATILE.finditer(before), _VOLATILE.finditer(after), strict=False)


class Renames:
    """A recorded reply may name a sub-agent, session or process by the id that it had then.

    `arguments` is the text of all the recorded tool calls. Only ids that it holds are renamed.
    """

    def __init__(self, arguments: str) -> None:
        self._arguments = arguments
        self.new_ids: dict[bytes, bytes] = {}

    def learn(self, before: str, after: str) -> None:
        """From two tool results whose `steady` forms are equal."""
        for pair in _paired(before, after):
            old, new = (match["id"] or match["named"] or "" for match in pair)
            is_id = old != new and min(len(old), len(new)) >= _SHORTEST_ID
            if is_id and re.search(rf"\b{re.escape(old)}\b", self._arguments):
                self.new_ids[old.encode()] = new.encode()

    def as_recorded(self, request: bytes) -> bytes:
        return _renamed([request], {new: old for old, new in self.new_ids.items()})[0]

    def as_now(self, response: bytes) -> bytes:
        parts = _PIECE.split(response) if self.new_ids else [response]
        parts[2::3] = _renamed(parts[2::3], self.new_ids)
        parts[::3] = [_renamed([part], self.new_ids)[0] for part in parts[::3]]
        return b"".join(parts)


def _renamed(pieces: list[bytes], names: dict[bytes, bytes]) -> list[bytes]:
    """An id may be split between pieces. The new one goes whole into the first of them."""
    if not names:
        return pieces
    pattern = re.compile(rb"(?:\b|(?<=\\n))(?:%b)\b" % b"|".join(map(re.escape, names)))
    whole, ends = b"".join(pieces), list(itertools.accumulate(map(len, pieces)))
    found = list(pattern.finditer(whole))
    starts = [match.start() for match in found]
    renamed, position = [], 0
    for end in ends:
        parts = []
        for match in found[bisect.bisect_left(starts, position) : bisect.bisect_left(starts, end)]:
            parts += [whole[position : match.start()], names[match[0]]]
            position = match.end()
        renamed.append(b"".join([*parts, whole[position:end]]))
        position = max(position, end)
    return renamed
