"""Takes a flattened history out of a span, reading only the attributes that are new.

A long run's spans have thousands of attributes such as `llm.input_messages.7.message.role`,
nearly all of them the same bytes as in the span before.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from uncut.otlp import values
from uncut.otlp.outline import SPAN
from uncut.otlp.wire import DELIMITED, FIXED32, FIXED64, VARINT, read_varint
from uncut.transcript import jsontext
from uncut.transcript.histories import Histories
from uncut.transcript.messages import Message
from uncut.transcript.records import decode_value

# Message 0 stays in the span, where the readers look for it.
_FIRST_KEY = re.compile(rb"(llm\.input_messages\.|gen_ai\.prompt\.)1\.")
_REST_OF_KEY = re.compile(rb"(\d{1,9})\.(.+)", re.DOTALL)
_SMALLEST_SPAN_BYTES = 4096


@dataclass
class Group:
    """The attributes of one message, by what follows its number."""

    pairs: dict[str, Any]
    messages: list[Message] | None = None


def intern(histories: Histories, prefix: str, pairs: dict[str, Any]) -> Group:
    group: Group = histories.once(prefix, jsontext.dump(pairs).encode(), lambda: Group(pairs))
    return group


def take(
    histories: Histories, data: bytes, start: int, end: int
) -> tuple[bytes, dict[str, list[Group]]] | None:
    """The span without messages 1 to n of its history, and those by their prefix."""
    if end - start < _SMALLEST_SPAN_BYTES:
        return None
    keys = ((at, _FIRST_KEY.match(key)) for at, _, key, _ in _attributes(data, start, end, True))
    first, match = next(((at, match) for at, match in keys if match), (0, None))
    if match is None:
        return None
    prefix, view = match[1], memoryview(data)
    stretches = histories.stretches(prefix)
    known = stretches.longest_start(view[first:end])
    groups: list[Group] = list(known.items)
    position = first + known.length
    fresh: list[dict[str, Any]] = []
    for _, after, key, value in _attributes(data, position, end, False):
        rest = _REST_OF_KEY.fullmatch(key, len(prefix)) if key.startswith(prefix) else None
        if rest and int(rest[1]) == len(groups) + len(fresh) + 1:
            fresh.append({})
        if not (rest and fresh) or int(rest[1]) != len(groups) + len(fresh):
            break
        if (name := jsontext.decode(rest[2])) in fresh[-1]:
            break
        fresh[-1][name], position = decode_value(data, value), after
    groups += [intern(histories, prefix.decode(), pairs) for pairs in fresh]
    stretches.keep(view[first:position], groups, known)
    return b"".join([view[start:first], view[position:end]]), {prefix.decode(): groups}


def _attributes(
    data: bytes, position: int, end: int, past_others: bool
) -> Iterator[tuple[int, int, bytes, values.Value]]:
    """Each attribute's start, end, key and value, one at a time. A fault ends them."""
    try:
        while position < end:
            field_tag, at = read_varint(data, position)
            if field_tag & 7 in (VARINT, DELIMITED):
                length, content = read_varint(data, at)
                after = content + length * (field_tag & 7 == DELIMITED)
            else:
                after = at + {FIXED64: 8, FIXED32: 4}.get(field_tag & 7, end)
            if after > end or (field_tag != SPAN.attributes and not past_others):
                return
            if field_tag == SPAN.attributes:
                yield position, after, *values.read_pair(data, content, after)
            position = after
    except IndexError:
        return
