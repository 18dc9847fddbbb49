"""Chooses the excerpt for a value of any type."""

import json
import re
import secrets
import threading
from typing import Any

import msgspec
import xxhash
from cachetools import FIFOCache

from uncut.bounding import text
from uncut.bounding.limits import ExcerptStyle
from uncut.bounding.structure import MOST_SHORTENED_ITEMS, Shrinker
from uncut.bounding.syntax import ANY_VALUE, HUGE_BYTES, JSON, Items, Members, Syntax
from uncut.errors import TooLargeError
from uncut.otlp.json_codec import parse_keeping_bytes
from uncut.otlp.values import ARRAY, BYTES, MAP, STRING, is_decodable

_CACHE_BYTES = 8 << 20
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


class ExcerptCache:
    """An agent sends the same messages with every call, so most excerpts were made before."""

    def __init__(self, style: ExcerptStyle) -> None:
        self._style = ExcerptStyle.ENDS if style is ExcerptStyle.NONE else style
        self._seed = secrets.randbits(64)
        self._lock = threading.Lock()
        self._made: FIFOCache[tuple[int, int, int], bytes] = FIFOCache(
            _CACHE_BYTES, lambda made: len(made) + 400
        )

    def excerpt(self, kind: int, content: memoryview, limit: int) -> bytes:
        if limit > _CACHE_BYTES // 64 or len(content) > _CACHE_BYTES // 128:
            return excerpt(kind, bytes(content), limit, self._style)
        key = (xxhash.xxh3_128_intdigest(content, self._seed), kind, limit)
        try:
            return self._made[key]
        except KeyError:
            made = excerpt(kind, bytes(content), limit, self._style)
        with self._lock:
            self._made[key] = made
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
    if newest := _newest_messages(document, limit):
        node, unread = newest
        return _json.container(node, total, limit, unread=unread)
    whole = JSON.open(document)
    assert isinstance(whole, Items | Members)
    return _json.container(whole, total, limit)


def _newest_messages(document: bytes, limit: int) -> tuple[Items, int] | None:
    """The end of a long message list and the offset of that end, without parsing the rest.

    Quotes inside JSON strings are escaped, so `{"role"` always opens an object. What follows it
    parses as the remainder of an array only if that object is at the top level.
    """
    opening = _FIRST_MESSAGE.match(document)
    if not opening or len(document) < 4 * limit:
        return None
    start = len(document) - limit
    for _ in range(MOST_SHORTENED_ITEMS):
        if (start := document.rfind(opening[1], opening.end(), start)) < 0:
            return None
    if len(document) - start > HUGE_BYTES:
        return None
    try:
        node = JSON.open(b"[" + document[start:])
    except msgspec.DecodeError:
        return None
    return (node, start) if isinstance(node, Items) else None


def _repaired_tree(node: Any) -> Any:
    if isinstance(node, str):
        return node.encode("latin-1").decode(errors="replace")
    if isinstance(node, list):
        return [_repaired_tree(item) for item in node]
    if isinstance(node, dict):
        return {_repaired_tree(key): _repaired_tree(value) for key, value in node.items()}
    return node
