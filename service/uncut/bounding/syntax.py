"""The two encodings of nested values, JSON text and OTLP's AnyValue, behind one interface."""

import contextlib
from typing import NamedTuple, Protocol, cast

import msgspec

from uncut.bounding import text
from uncut.errors import TooLargeError
from uncut.otlp import values
from uncut.otlp.values import ARRAY, BYTES, ELEMENT, MAP, STRING
from uncut.otlp.wire import MAX_FIELDS, delimited, readable_fields

HUGE_BYTES = 4 << 20
_LONGEST_ESCAPE_BYTES = 12  # a surrogate pair


class Text(NamedTuple):
    content: bytes
    binary: bool = False
    # Bytes left out of the middle of `content`, where the whole would be too large to copy.
    skipped: int = 0


class Items(NamedTuple):
    items: list[bytes]


class Members(NamedTuple):
    members: list[tuple[bytes, bytes]]


class Syntax(Protocol):
    # Upper bounds on the bytes that a container adds: in all, per item, and per member.
    frame_cost: int
    item_cost: int
    member_cost: int

    def open(self, encoded: bytes) -> Text | Items | Members | None:
        """One level of a value; its children stay encoded. None for anything else."""

    def is_sound(self, encoded: bytes) -> bool:
        """Whether a child can be emitted as it is."""

    def key_size(self, key: bytes) -> int: ...
    def text(self, content: bytes, binary: bool = False) -> bytes: ...
    def items(self, items: list[bytes]) -> bytes: ...
    def members(self, members: list[tuple[bytes, bytes]]) -> bytes: ...


def _child(raw: msgspec.Raw) -> bytes:
    """A huge child stays a view, or each level of nesting would copy it."""
    return bytes(raw) if len(raw) <= HUGE_BYTES else cast(bytes, memoryview(raw))


def _commas(encoded: bytes) -> int:
    starts = range(0, len(encoded), HUGE_BYTES)
    return sum(bytes(encoded[start : start + HUGE_BYTES]).count(b",") for start in starts)


class JsonSyntax:
    frame_cost, item_cost, member_cost = 2, 1, 2
    _array = msgspec.json.Decoder(list[msgspec.Raw])
    _object = msgspec.json.Decoder(dict[str, msgspec.Raw])
    _string = msgspec.json.Decoder(str)

    def open(self, encoded: bytes) -> Text | Items | Members | None:
        first = encoded[:1]
        if first == b'"':
            if len(encoded) > 3 * HUGE_BYTES:
                return self._ends_of_string(encoded)
            return Text(self._string.decode(encoded).encode())
        if first not in (b"[", b"{"):
            return None
        # Each element costs about a hundred bytes to hold, however short it is.
        if len(encoded) > HUGE_BYTES and _commas(encoded) > 8 * MAX_FIELDS:
            raise TooLargeError("too many elements to excerpt")
        if first == b"[":
            return Items([_child(item) for item in self._array.decode(encoded)])
        found = self._object.decode(encoded)
        return Members([(key.encode(), _child(value)) for key, value in found.items()])

    def _ends_of_string(self, encoded: bytes) -> Text:
        """Decodes a piece at a time. A piece that ends inside an escape fails, and is shortened."""
        kept: list[bytes] = []
        start, last, total = 1, len(encoded) - 1, 0
        while start < last:
            for end in range(min(start + HUGE_BYTES, last), start, -1)[:_LONGEST_ESCAPE_BYTES]:
                with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                    piece = self._string.decode(b'"%s"' % encoded[start:end]).encode()
                    break
            else:
                raise msgspec.DecodeError("a string is not valid")
            kept = [*kept[:1], *kept[1:][-1:], piece]
            start, total = end, total + len(piece)
        content = b"".join(kept)
        return Text(content, skipped=total - len(content))

    def is_sound(self, encoded: bytes) -> bool:
        return text.is_valid(bytes(encoded))

    def key_size(self, key: bytes) -> int:
        return len(key) + 2 if key.isalnum() else len(self.text(key))

    def text(self, content: bytes, binary: bool = False) -> bytes:
        return msgspec.json.encode(content.decode())

    def items(self, items: list[bytes]) -> bytes:
        return b"[%s]" % b",".join(items)

    def members(self, members: list[tuple[bytes, bytes]]) -> bytes:
        return msgspec.json.encode({key.decode(): msgspec.Raw(value) for key, value in members})


class AnyValueSyntax:
    frame_cost, item_cost, member_cost = 6, 6, 15

    def open(self, encoded: bytes) -> Text | Items | Members | None:
        value = values.read_value(encoded, 0, len(encoded))
        if value.kind in (STRING, BYTES):
            return Text(encoded[value.start : value.end], value.kind == BYTES)
        if value.kind not in (ARRAY, MAP):
            return None
        spans = [
            (start, end)
            for kind, _, list_start, list_end in readable_fields(encoded, 0, len(encoded))[0]
            if kind == value.kind
            for field_tag, _, start, end in readable_fields(encoded, list_start, list_end)[0]
            if field_tag == ELEMENT
        ]
        if value.kind == ARRAY:
            return Items([encoded[start:end] for start, end in spans])
        pairs = [values.read_pair(encoded, start, end) for start, end in spans]
        return Members(
            [(key, values.encode_value(v.kind, encoded[v.start : v.end])) for key, v in pairs]
        )

    def is_sound(self, encoded: bytes) -> bool:
        return values.is_decodable(encoded)

    def key_size(self, key: bytes) -> int:
        return len(key)

    def text(self, content: bytes, binary: bool = False) -> bytes:
        return delimited(BYTES if binary else STRING, content)

    def items(self, items: list[bytes]) -> bytes:
        return delimited(ARRAY, b"".join([delimited(ELEMENT, item) for item in items]))

    def members(self, members: list[tuple[bytes, bytes]]) -> bytes:
        pairs = [delimited(ELEMENT, values.encode_pair(key, value)) for key, value in members]
        return delimited(MAP, b"".join(pairs))


JSON = JsonSyntax()
ANY_VALUE = AnyValueSyntax()
