"""What may leave under `--excerpt none`. Whatever no dialect declares stays in the store."""

import fnmatch
import re
from collections.abc import Iterable

from uncut.bounding.declared import IDENTIFIER_KEYS, NAME_WORDS, NUMBER_KEYS
from uncut.bounding.limits import Limits
from uncut.otlp.outline import Attribute
from uncut.otlp.values import ARRAY, BOOL, DOUBLE, ELEMENT, INT, STRING, Value, read_value
from uncut.otlp.wire import readable_fields

WITHHELD = b"[uncut: withheld]"

_IDENTIFIER = re.compile(rb"[\w.:/@+-]{0,128}")
_KNOWN_WORD = re.compile(b"|".join([b"", *map(re.escape, NAME_WORDS)]))
_SCHEMA_URL = re.compile(rb"https://opentelemetry\.io/schemas/[\d.]{1,16}")


def _any_of(patterns: Iterable[str]) -> re.Pattern[bytes]:
    return re.compile("|".join(map(fnmatch.translate, patterns)).encode() or b"(?!)")


class AllowList:
    def __init__(self, limits: Limits) -> None:
        self._user_keys = _any_of(limits.allow_attributes)
        self._user_names = _any_of(limits.allow_names)
        self._identifier = _IDENTIFIER if limits.allow_identifiers else _KNOWN_WORD

    def permits(self, data: bytes, attribute: Attribute) -> bool:
        """A known key is not enough: its value must look like an id or be a number."""
        key, value, _ = attribute
        if self._user_keys.match(key):
            return True
        if value.kind in (INT, DOUBLE, BOOL):
            return bool(IDENTIFIER_KEYS.fullmatch(key) or NUMBER_KEYS.fullmatch(key))
        if not IDENTIFIER_KEYS.fullmatch(key):
            return False
        if value.kind == ARRAY and value.plain and value.end - value.start <= 128:
            _, _, start, end = readable_fields(data, value.start, value.end)[0][0]
            elements, whole = readable_fields(data, start, end)
            items = [read_value(data, field[2], field[3]) for field in elements]
            if not whole or any(field[0] != ELEMENT for field in elements):
                return False
        else:
            items = [value]
        return all(
            item.kind == STRING
            and item.plain
            and self._identifier.fullmatch(data, item.start, item.end)
            for item in items
        )

    def permits_text(self, key: bytes, content: bytes) -> bool:
        value = Value(STRING, 0, len(content), True)
        return self.permits(content, Attribute(key, value, (0, 0, 0, 0)))

    def name(self, name: bytes, permitted_values: set[bytes]) -> bytes:
        """Frameworks put task text in span names, so each word must be known or leave anyway."""
        if not name or self._user_names.match(name) or _SCHEMA_URL.fullmatch(name):
            return name
        kept: list[bytes] = []
        for word in name.split(b" ", 8):
            if word not in NAME_WORDS and word not in permitted_values:
                return b" ".join([*kept, WITHHELD])
            kept.append(word)
        return name

    def scope_text(self, content: bytes) -> bytes:
        """A scope's name and version come from code, not from a run."""
        return content if self._identifier.fullmatch(content) else WITHHELD
