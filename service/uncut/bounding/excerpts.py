"""Chooses the excerpt for a value of any type."""

import json
import re
import secrets
from typing import Any

import msgspec
import xxhash

from uncut.bounding import text
from uncut.bounding.limits import ExcerptStyle
from uncut.bounding.structure import MOST_SHORTENED_ITEMS, Shrinker
from uncut.bounding.syntax import ANY_VALUE, HUGE_BYTES, JSON, Items, Members, Syntax
from uncut.errors import TooLargeError
from uncut.otlp.json_codec import parse_keeping_bytes
from uncut.otlp.values import ARRAY, BYTES, MAP, STRING, is_decodable

_CACHE_BYTES, _ENTRY_BYTES = 8 << 20, 250
_LONGEST_CACHED_BYTES = 32 << 10
_LONGEST_REPAIRED_BYTES = 32 << 20  # a repair takes five copies of the document
_JSON_OPENING = re.compile(rb"\s*([\[{])")
_FIRST_MESSAGE = re.compile(rb'\[\s*(\{\s*"role")')
_json = Shrinker(JSON)
_structured = {
    ExcerptStyle.ENDS: Shrinker(ANY_VALUE),
    ExcerptStyle.PREFIX: Shrinker(ANY_VALUE, prefix_only=True),
}


def fits(kind: int, content: bytes, limit: int) -> bool:
    """Whether the value can be emitted as it is. `content` is as `otlp.values.Value` gives it."""
    if kind == STRING:
        return len(content) <= limit and text.is_valid(content)
    if kind in (ARRAY, MAP):
        return len(content) <= limit and is_decodable(content)
    return kind != BYTES or len(content) <= limit


def excerpt(kind: int, content: bytes, limit: int, style: ExcerptStyle) -> bytes:
    """At most `limit` bytes that stand for a value which does not fit."""
    if kind == BYTES:
        return content[:limit] if style is ExcerptStyle.PREFIX else text.binary_ends(content, limit)
    if kind != STRING:
        return _structured_excerpt(kind, content, limit, style)
    if style is ExcerptStyle.PREFIX:
        return text.prefix(content, limit)
    if len(content) <= limit and len(whole := text.repaired(content)) <= limit:
        return whole
    return _json_excerpt(content, limit) or text.ends(content, limit)


class Excerpter:
    """An agent sends the same messages with every call, so most excerpts were made before."""

    def __init__(self, style: ExcerptStyle) -> None:
        self._style = ExcerptStyle.ENDS if style is ExcerptStyle.NONE else style
        self._seed = secrets.randbits(64)
        self._made: dict[tuple[int, int, int], bytes] = {}
        self._made_bytes = 0

    def excerpt(self, kind: int, data: bytes, start: int, end: int, limit: int) -> bytes:
        """Of the value in data[start:end]."""
        if end - start > _LONGEST_CACHED_BYTES:
            is_history = kind == STRING and self._style is ExcerptStyle.ENDS
            newest = _newest_messages(data, start, end, limit) if is_history else None
            return newest or excerpt(kind, data[start:end], limit, self._style)
        content = data[start:end]
        key = (xxhash.xxh3_128_intdigest(content, self._seed), kind, limit)
        if (made := self._made.get(key)) is None:
            if self._made_bytes > _CACHE_BYTES:
                self._made, self._made_bytes = {}, 0
            made = self._made[key] = excerpt(kind, content, limit, self._style)
            self._made_bytes += len(made) + _ENTRY_BYTES
        return made


def _structured_excerpt(kind: int, content: bytes, limit: int, style: ExcerptStyle) -> bytes:
    try:
        node = ANY_VALUE.open(content)
        assert isinstance(node, Items | Members)
        shrunk = _structured[style].container(node, len(content), limit)
    except TooLargeError:
        shrunk = None
    if shrunk is not None and is_decodable(shrunk):
        return shrunk
    if style is ExcerptStyle.ENDS and len(note := _only_note(ANY_VALUE, kind, content)) <= limit:
        return note
    empty = ANY_VALUE.items([]) if kind == ARRAY else ANY_VALUE.members([])
    return empty if len(empty) <= limit else b""


def _only_note(syntax: Syntax, kind: int, content: bytes) -> bytes:
    note = syntax.text(text.marker(len(content), len(content)))
    return syntax.items([note]) if kind == ARRAY else syntax.members([(b"uncut", note)])


def _json_excerpt(content: bytes, limit: int) -> bytes | None:
    """None unless the text is a JSON array or object and an excerpt of that kind fits."""
    opening = _JSON_OPENING.match(content)
    if not opening:
        return None
    total, document = len(content), content.strip()
    kind, closing = (ARRAY, b"]") if opening[1] == b"[" else (MAP, b"}")
    if not document.endswith(closing):
        return None
    try:
        try:
            shrunk = _shrink_json(document, total, limit)
        except (msgspec.DecodeError, UnicodeDecodeError):
            if total > _LONGEST_REPAIRED_BYTES:
                return None
            # JavaScript writes lone surrogates and Python writes NaN; both are meant as JSON.
            cleaned = msgspec.json.encode(_repaired_tree(parse_keeping_bytes(document)))
            shrunk = _shrink_json(cleaned, total, limit)
    except (json.JSONDecodeError, msgspec.DecodeError):
        return None
    except (RecursionError, TooLargeError, ValueError, OverflowError):
        shrunk = None
    if shrunk is None or (total > limit and text.MARK not in shrunk):
        shrunk = _only_note(JSON, kind, content)
    return shrunk if len(shrunk) <= limit else None


def _shrink_json(document: bytes, total: int, limit: int) -> bytes | None:
    whole = JSON.open(document)
    assert isinstance(whole, Items | Members)
    return _json.container(whole, total, limit)


def _newest_messages(data: bytes, start: int, end: int, limit: int) -> bytes | None:
    """The excerpt of a long message list, made without reading more than its end.

    Quotes inside JSON strings are escaped, so `{"role"` always opens an object. What follows it
    parses as the remainder of an array only if that object is at the top level.
    """
    if not (opening := _FIRST_MESSAGE.match(data, start, end)):
        return None
    tail = max(end - limit, start)
    for _ in range(MOST_SHORTENED_ITEMS):
        if (tail := data.rfind(opening[1], opening.end(), tail)) < 0 or end - tail > HUGE_BYTES:
            return None
    try:
        node = JSON.open(b"[" + data[tail:end])
        assert isinstance(node, Items)
        return _json.container(node, end - start, limit, unread=tail - start)
    except (ValueError, RecursionError):  # reading the whole will tell what is wrong
        return None


def _repaired_tree(node: Any) -> Any:
    if isinstance(node, str):
        return node.encode("latin-1").decode(errors="replace")
    if isinstance(node, list):
        return [_repaired_tree(item) for item in node]
    if isinstance(node, dict):
        return {_repaired_tree(key): _repaired_tree(value) for key, value in node.items()}
    return node
