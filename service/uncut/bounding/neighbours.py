"""Secrets that only stand next to a name: `ENV API_KEY …`, `getenv("API_KEY", "…")`.

Sentences, lists and tables put any word there, so the value must look generated. See
`credentials` for the rules on time and on `HINTS`.
"""

import re
from collections.abc import Iterator

from uncut.bounding.assignments import NAME_ENDING, Naming, name_before, naming_of
from uncut.bounding.credentials import (
    SCHEMES,
    Range,
    compile_linear,
    is_placeholder,
    is_words,
    looks_generated,
)

_NAME = rb"%s(?:_[a-z0-9]+){0,2}" % NAME_ENDING
# A comma or a line break alone more often leads to the next item than to the name's value.
_GAP = (
    rb"[\"'`*\]]*(?:[ \t|]+|(?:[\"'],|[ \t]*[?+]?[:=]+[*>]*)\s*)"
    rb"\[?(?:(?:[\w.]+\(\s*)?[bu]?[\"'`])?"
)
_VALUE = rb"[^\x00-\x20\"'`\\<>()\[\]{},;|]"
_neighbours = compile_linear(
    rb"(%s)%s(?:(%s(?: +|%%20))(%s{4})|(%s{12}))" % (_NAME, _GAP, SCHEMES, _VALUE, _VALUE)
)
_REST_OF_VALUE = re.compile(rb"(?:(?!&\w{1,32}=)%s)*+" % _VALUE)
_KEY_OR_CALL = re.compile(rb"[\"']:|[(\[]")
_JUDGED_BYTES = 200

HINTS = [
    rb"%s(?:[\s\"'`*\]|,?+:=>\[]|\\+[nrt\"'])+(?:[bu]\\*[\"'])?" % _NAME
    + rb"(?:%s |[\w.]+\(\s*[bu]?[\\\"']|%s{12})" % (SCHEMES, _VALUE)
]


def neighbouring_secrets(text: bytes) -> Iterator[Range]:
    position = 0
    while found := _neighbours.search(text, position):
        position = found.end(1)  # what is no value may be the next name
        start = found.start(found.lastindex)
        naming = naming_of(name_before(text, position))
        value = _value(text, start, start + _JUDGED_BYTES).rstrip(b".:")
        if not naming or is_placeholder(value) or _KEY_OR_CALL.match(text, start + len(value)):
            continue
        follows_scheme = found[2] and naming is Naming.HEADER
        if not is_words(value) if follows_scheme else looks_generated(value):
            position = start + len(_value(text, start, len(text)).rstrip(b"."))
            yield start, position


def _value(text: bytes, start: int, end: int) -> bytes:
    found = _REST_OF_VALUE.match(text, start, end)
    return found[0] if found else b""
