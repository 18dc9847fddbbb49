"""Reads through the escapes of JSON and URLs, and through a terminal's colour codes."""

import bisect
import functools
import json
import re

import msgspec

from uncut.bounding.credentials import Range

_JSON_ESCAPE = re.compile(
    rb"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[\"'\\/bfnrt])"
)
_COLOUR = rb"\x1b\[[0-9;]{0,32}[mK]|\\(?:u001[bB]|x1[bB]|033|e)\[[0-9;]{0,32}[mK]"
_ESCAPE = re.compile(b"|".join([_COLOUR, _JSON_ESCAPE.pattern, rb"%[0-7][0-9A-Fa-f]"]))
# The escapes that can stand within a key, a URL, a name or its separator.
HINTS = [rb"\\(?:u00[2-7]|/)", rb"%(?:25)*(?:20|3[ADad])", _COLOUR]
_HIDDEN_RUN = re.compile(rb"\x01+")
_JSON_SCALAR = re.compile(rb'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')


@functools.lru_cache(maxsize=1024)
def _character(escape: bytes) -> bytes:
    if escape.startswith(b"%"):
        return bytes([int(escape[1:], 16)])
    if b"[" in escape:  # a colour code
        return b""
    return b"'" if escape == b"\\'" else json.loads(b'"%s"' % escape).encode(errors="replace")


def has_escape(text: bytes) -> bool:
    return (b"\\" in text or b"%" in text or b"\x1b" in text) and _ESCAPE.search(text) is not None


def unescaped(text: bytes) -> bytes:
    """With one level of escapes resolved. The text need not be JSON, or whole."""
    return _ESCAPE.sub(lambda escape: _character(escape[0]), text)


def ranges_before_unescaping(text: bytes, ranges: list[Range]) -> list[Range]:
    """Where ranges of `unescaped(text)` lie in `text`."""
    starts, ends, shifts = [], [], [0]
    for escape in _ESCAPE.finditer(text) if ranges else ():
        starts.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]) - len(_character(escape[0])))
        ends.append(escape.end() - shifts[-1])
    # A colour code at either edge of a range stays outside it.
    return [
        (
            start + shifts[bisect.bisect_right(ends, start)],
            end + shifts[bisect.bisect_left(starts, end)],
        )
        for start, end in ranges
    ]


def is_json_document(text: bytes) -> bool:
    if not text.lstrip().startswith((b"[", b"{")):
        return False
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def within_scalars(document: bytes, ranges: list[Range]) -> tuple[list[Range], set[Range]]:
    """The parts of sorted ranges that can be replaced without breaking a JSON document.

    Each is a piece of a string that splits no escape, or a whole number. The set has the numbers.
    """
    hidden = bytearray(len(document))
    for start, end in ranges:
        hidden[start:end] = b"\1" * (end - start)
    parts: list[Range] = []
    numbers: set[Range] = set()
    for scalar in _JSON_SCALAR.finditer(document):
        start, end = scalar.span()
        if hidden.find(1, start, end) < 0:
            continue
        if not document.startswith(b'"', start):
            parts.append((start, end))
            numbers.add((start, end))
            continue
        for escape in _JSON_ESCAPE.finditer(document, start, end):
            if hidden.find(1, *escape.span()) >= 0:
                hidden[escape.start() : escape.end()] = b"\1" * len(escape[0])
        parts += [run.span() for run in _HIDDEN_RUN.finditer(hidden, start + 1, end - 1)]
    return parts, numbers
