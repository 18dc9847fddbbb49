"""Excerpts of nested values that keep their shape: a list stays a list, a message a message."""

import functools
import re
from collections.abc import Callable

from uncut.bounding import text
from uncut.bounding.limits import MAX_NAME_BYTES
from uncut.bounding.syntax import Items, Members, Syntax, Text

# Below this a child could show no more than its marker, so it is left out instead.
_USEFUL_BYTES = 96
_USEFUL_MESSAGE_BYTES = 320
_MARKER_BYTES = 56
_MAX_DEPTH = 12
MOST_SHORTENED_ITEMS = 2
_MEDIA_DESCRIPTION = re.compile(rb"\[%s[\w.+/-]+, \d+ bytes(?: of base64)? omitted\]" % text.MARK)
_MEDIA_TYPES = (b"blob", b"uri", b"image", b"image_url", b"input_image", b"input_audio", b"file")


class Shrinker:
    """Shrinks values of one syntax. Methods return None when nothing of that shape fits."""

    def __init__(self, syntax: Syntax, take: text.Take, prefix_only: bool = False) -> None:
        self._syntax = syntax
        self._prefix_only = prefix_only
        self._take_piece = take

    def container(
        self, node: Items | Members, total: int, limit: int, depth: int = 0, unread: int = 0
    ) -> bytes | None:
        """`total` is the encoded size; `unread` of those bytes are leading items not in `node`."""
        if self._prefix_only:
            shrunk = self._leading(node, limit, depth)
        elif isinstance(node, Members):
            shrunk = self._members(node.members, total, limit, depth)
        else:
            shrunk = self._items(node.items, total, limit, depth, unread)
        return shrunk if shrunk is not None and len(shrunk) <= limit else None

    def _typical_members(self, items: list[bytes]) -> dict[bytes, bytes]:
        node = self._syntax.open(min(items[-2:], key=len)) if items else None
        return dict(node.members) if isinstance(node, Members) else {}

    def _child(self, encoded: bytes, limit: int, depth: int) -> bytes | None:
        syntax = self._syntax
        if len(encoded) <= limit and syntax.is_sound(encoded):
            return encoded
        node = syntax.open(encoded) if depth < _MAX_DEPTH else None
        if isinstance(node, Text):
            return self._text(node, len(encoded), limit)
        shrunk = self.container(node, len(encoded), limit, depth + 1) if node else None
        if shrunk is None and not self._prefix_only:
            shrunk = syntax.text(text.marker(len(encoded), len(encoded)))
        return shrunk if shrunk is not None and len(shrunk) <= limit else None

    def _text(self, node: Text, encoded_size: int, limit: int) -> bytes | None:
        room = limit - self._syntax.frame_cost
        if room > 2 * _USEFUL_BYTES and encoded_size > limit:
            # Its excerpt will have about as many escapes as the whole.
            room = room * (len(node.content) + node.skipped) // encoded_size - room // 32
        take = self._take_piece
        while room >= 0:
            if node.binary and (self._prefix_only or len(node.content) <= room):
                excerpt = take(node.content, 0, min(room, len(node.content)))
            elif node.binary:
                excerpt = text.binary_ends(node.content, room, take)
            elif self._prefix_only:
                excerpt = text.prefix(node.content, room, take)
            else:
                excerpt = text.ends(node.content, room, node.skipped, take)
            encoded = self._syntax.text(excerpt, node.binary)
            if len(encoded) <= limit:
                return encoded
            room = min(room - 1, room * limit // len(encoded) - 8)  # escapes made it longer
        return None

    def _leading(self, node: Items | Members, limit: int, depth: int) -> bytes | None:
        syntax = self._syntax
        is_map = isinstance(node, Members)
        entries = node.members if isinstance(node, Members) else [(b"", i) for i in node.items]
        room = limit - syntax.frame_cost
        kept = []
        for key, value in entries:
            key = self._bounded_key(key)
            room -= syntax.member_cost + syntax.key_size(key) if is_map else syntax.item_cost
            if (shown := self._child(value, room, depth)) is None:
                break
            kept.append((key, shown))
            room -= len(shown)
            if len(shown) < len(value):
                break
        return syntax.members(kept) if is_map else syntax.items([value for _, value in kept])

    def _items(
        self, items: list[bytes], total: int, limit: int, depth: int, unread: int
    ) -> bytes | None:
        syntax = self._syntax
        room = limit - syntax.frame_cost
        sizes = [len(item) for item in items]
        # Shortening every item beats leaving some out, as long as each stays worth reading.
        share = -1 if unread else _fair_share(sizes, room - syntax.item_cost * len(items))
        like = self._typical_members(items) if share < _USEFUL_MESSAGE_BYTES else {}
        are_messages = bool(unread) or b"role" in like
        useful = _USEFUL_MESSAGE_BYTES if are_messages else _USEFUL_BYTES
        if share >= useful and (share < max(sizes, default=0) or total <= limit):
            shown = [self._child(item, share, depth) for item in items]
            if None not in shown:
                return syntax.items([item for item in shown if item is not None])
        like = like or self._typical_members(items)
        room -= len(self._note_like(like, text.marker(total, total))) + syntax.item_cost
        if room < 0:
            return None
        if are_messages:
            first, last = [], self._take(items[::-1], room, useful, depth)
        else:
            first = self._take(items[: (len(items) + 1) // 2], room // 2, useful, depth)
            room -= sum(map(len, first)) + syntax.item_cost * len(first)
            last = self._take(items[len(first) :][::-1], room, useful, depth)
        omitted = unread + sum(sizes[len(first) : len(items) - len(last)])
        return syntax.items(
            [*first, self._note_like(like, text.marker(omitted, total)), *reversed(last)]
        )

    def _take(self, items: list[bytes], room: int, useful: int, depth: int) -> list[bytes]:
        """Leading items, of which two may be shortened: a tool's result, say, and its call."""
        taken: list[bytes] = []
        shortened = 0
        for item in items:
            room -= self._syntax.item_cost
            if len(item) > room and room < (useful if taken else _USEFUL_BYTES):
                break
            is_last = shortened or room < 2 * useful or len(taken) == len(items) - 1
            shown = self._child(item, room if is_last else room // 2, depth)
            if shown is None:
                break
            taken.append(shown)
            room -= len(shown)
            shortened += shown is not item
            if shortened == MOST_SHORTENED_ITEMS:
                break
        return taken

    def _note_like(self, sibling: dict[bytes, bytes], note: bytes) -> bytes:
        """The note as a message, a text part or a string: whatever its siblings are."""
        syntax = self._syntax
        if b"role" in sibling:
            role = (b"role", syntax.text(b"system"))
            if b"parts" in sibling:
                parts = syntax.items([self._text_part(b"content", note)])
                return syntax.members([role, (b"parts", parts)])
            return syntax.members([role, (b"content", syntax.text(note))])
        if b"type" in sibling:
            return self._text_part(b"text" if b"text" in sibling else b"content", note)
        return syntax.text(note)

    def _text_part(self, key: bytes, note: bytes) -> bytes:
        syntax = self._syntax
        return syntax.members([(b"type", syntax.text(b"text")), (key, syntax.text(note))])

    def _members(
        self, members: list[tuple[bytes, bytes]], total: int, limit: int, depth: int
    ) -> bytes | None:
        syntax = self._syntax
        room = limit - syntax.frame_cost
        kept, share = self._choose_members(members, room)
        nothing_cut = total > limit and max([0, *[len(value) for _, value in kept]]) <= share
        needs_note = len(kept) < len(members) or nothing_cut
        if needs_note:
            room -= len(syntax.members([(b"uncut", syntax.text(text.marker(total, total)))]))
            if room < 0:
                return None
            kept, share = self._choose_members(members, room)
        shown = []
        for key, value in kept:
            if (child := self._child(value, share, depth)) is None:
                return None
            shown.append((key, child))
        if needs_note:
            omitted = sum(len(k) + len(v) for k, v in members)
            omitted -= sum(len(k) + len(v) for k, v in kept)
            shown.append((b"uncut", syntax.text(text.marker(max(omitted, 0), total))))
        result = syntax.members(shown)
        return self._as_text_part(dict(shown), result, limit) if depth else result

    def _choose_members(
        self, members: list[tuple[bytes, bytes]], room: int
    ) -> tuple[list[tuple[bytes, bytes]], int]:
        """The members that fit, and the bytes that each one's value may take."""
        kept = []
        reserved, member_cost, key_size = 0, self._syntax.member_cost, self._syntax.key_size
        for key, value in members:
            if room - reserved < member_cost:
                break
            key = self._bounded_key(key)
            cost = member_cost + key_size(key)
            least = min(len(value), _MARKER_BYTES)
            if reserved + cost + least <= room:
                kept.append((key, value))
                room -= cost
                reserved += least
        return kept, _fair_share([len(value) for _, value in kept], room)

    def _as_text_part(self, members: dict[bytes, bytes], encoded: bytes, limit: int) -> bytes:
        """A media part that lost its data becomes a text part, or a viewer would try to draw it."""
        if members.get(b"type") in _media_types(self._syntax.text) and (
            description := _MEDIA_DESCRIPTION.search(encoded)
        ):
            key = b"content" if members.keys() & {b"content", b"uri"} else b"text"
            if len(part := self._text_part(key, description[0])) <= limit:
                return part
        return encoded

    def _bounded_key(self, key: bytes) -> bytes:
        if len(key) <= MAX_NAME_BYTES and key.isascii():
            return key
        return text.ends(key, MAX_NAME_BYTES, take=self._take_piece)


@functools.cache
def _media_types(encode: Callable[[bytes], bytes]) -> list[bytes]:
    return [encode(name) for name in _MEDIA_TYPES]


def _fair_share(sizes: list[int], room: int) -> int:
    """The largest cap under which the sizes add up to at most `room`."""
    if room < 0:
        return room
    left = len(sizes)
    for size in sorted(sizes):
        if size * left > room:
            return room // left
        room -= size
        left -= 1
    return max(sizes, default=0) + room // max(len(sizes), 1)
