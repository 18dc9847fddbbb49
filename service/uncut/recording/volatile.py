"""What differs on every run: ids, process numbers, durations and times. No I/O."""

import re
from collections.abc import Iterator

from uncut.recording.pieces import members, replaced

_ID = (
    r"(?P<id>\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<=/tmp/)[\w.-]{6,64})"
    r"|(?<=//127\.0\.0\.1:)\d{1,5}/[0-9a-f]{32}\b"  # the proxy's own address
    r"|(?:\b(?i:p?pid|pgid|id|port|process|nickname)|\b\w{0,24}(?:_id|[a-z]Id))\b[\s\\\"':=#]{1,8}"
    r"(?P<named>(?<=nickname\":\")\w{1,32}|(?=[\w-]{0,64}?\d)[\w-]{1,64}|[a-f]{6,64}\b)"
)
_TIME = (
    r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d{1,9})?)?)?|\b\d\d:\d\d:\d\d(?:\.\d{1,9})?"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:[A-Z][a-z]{2} +\d\d?|\d\d? [A-Z][a-z]{2}(?: \d{4})?)"
    r" \d\d:\d\d:\d\d(?: [AP]M)?(?: [A-Z]{3,5})?(?: \d{4})?"  # as `date`, Git and HTTP write it
    r"|(?i:duration|elapsed)\w{0,12}[\s\\\"':=]{1,8}[\d.]{1,24}|\b1\d{12}\b|\b0x[0-9a-f]{8,16}\b"
)
_DURATION = r"\b(?:\d{1,4}m)?\d{1,9}(?:\.\d{1,17})? ?(?:[mµun]?s|secs?|(?:milli)?seconds?)\b"
_VOLATILE = re.compile(f"{_ID}|{_TIME}|{_DURATION}")
_VOLATILE_IN_MESSAGES = re.compile(f"{_ID}|{_TIME}")
_REMINDER = "\n\n<system-reminder>"
# A shorter id, such as a shell's job number, could be any number in a reply.
_SHORTEST_ID = 4
# The members of a stream's events in which a tool's arguments come piece by piece.
_ARGUMENTS = members("partial_json arguments delta")


def steady(text: str) -> str:
    """Equal for two texts that differ only in what is volatile."""
    return _VOLATILE.sub("\0", text)


def without_reminders(result: str) -> tuple[str, str]:
    """Also gives them. Claude Code appends them to whichever of its tools finishes last."""
    own, found, rest = result.partition(_REMINDER)
    return (own, found + rest) if rest.rstrip().endswith("</system-reminder>") else (result, "")


def steady_message(text: str) -> str:
    """A tool measures a duration such as "5s", but in a message somebody chose it."""
    return _VOLATILE_IN_MESSAGES.sub("\0", text)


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
        old_ids = {new: old for old, new in self.new_ids.items()}
        return (
            _any_of(old_ids).sub(lambda match: old_ids[match[0]], request) if old_ids else request
        )

    def as_now(self, response: bytes) -> bytes:
        if not self.new_ids:
            return response
        return replaced(response, _ARGUMENTS, _any_of(self.new_ids), self.new_ids.__getitem__)


def _any_of(ids: dict[bytes, bytes]) -> re.Pattern[bytes]:
    return re.compile(rb"(?:\b|(?<=\\n))(?:%b)\b" % b"|".join(map(re.escape, ids)))
