"""Reads through JSON's escapes, so that a secret is found however often it was encoded."""

import bisect
import functools
import json
import re

import msgspec

from uncut.bounding.credentials import Range

_ESCAPE = re.compile(
    rb"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[\"'\\/bfnrt])"
)
# The escapes that can stand within a key, a URL, a name or its separator.
HINTS = [rb"\\(?:u00[2-7]|/)"]
_HIDDEN_RUN = re.compile(rb"\x01+")
_JSON_SCALAR = re.compile(rb'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')


@functools.lru_cache(maxsize=1024)
def _character(escape: bytes) -> bytes:
    return b"'" if escape == b"\\'" else json.loads(b'"%s"' % escape).encode(errors="replace")


def has_escape(text: bytes) -> bool:
    return b"\\" in text and _ESCAPE.search(text) is not None


def unescaped(text: bytes) -> bytes:
    """With one level of escapes resolved. The text need not be JSON, or whole."""
    return _ESCAPE.sub(lambda escape: _character(escape[0]), text)


def ranges_before_unescaping(text: bytes, ranges: list[Range]) -> list[Range]:
    """Where ranges of `unescaped(text)` lie in `text`."""
    ends, shifts = [0], [0]
    for escape in _ESCAPE.finditer(text) if ranges else ():
        shifts.append(shifts[-1] + len(escape[0]) - len(_character(escape[0])))
        ends.append(escape.end() - shifts[-1])

    def moved(position: int) -> int:
        return position + shifts[bisect.bisect_right(ends, position) - 1]

    return [(moved(start), moved(end)) for start, end in ranges]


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
        for escape in _ESCAPE.finditer(document, start, end):
            if hidden.find(1, *escape.span()) >= 0:
                hidden[escape.start() : escape.end()] = b"\1" * len(escape[0])
        parts += [run.span() for run in _HIDDEN_RUN.finditer(hidden, start + 1, end - 1)]
    return parts, numbers
