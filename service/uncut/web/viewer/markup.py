"""Untrusted text as HTML that shows all of it and does nothing. No I/O."""

import json
import re
from collections.abc import Callable, Iterator
from html import escape
from typing import Literal

from markupsafe import Markup

Style = Literal["prose", "code"]

# Past this, colour would cost more elements than a browser lays out quickly.
_MOST_DECORATED_CHARACTERS = 1_000_000
_MOST_MARKED_CONTROLS = 5000
_CHUNK_CHARACTERS = 16_000
_DEEPEST_JSON = 24
# Controls, and characters that draw nothing or reorder their neighbours.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)
_COLOUR_CODE = re.compile(r"\x1b\[([0-9;]{0,24})m")
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+"?)(:)?|-?\d[\d.eE+-]*|true|false|null')
_CODE_IN_PROSE = re.compile(r"(?s)```.*?```|`[^`\n]+`")


class _Number(str):
    """As it was written: 1.10 and 2^53 + 1 would not survive a float."""


class _Members(list[tuple[str, object]]):
    """A JSON object with every member, since a repeated key could hide a value."""


def spelled_out(text: str, wrap: str = "{}") -> str:
    """The text with a visible stand-in for each invisible character."""
    position = 0
    while match := _INVISIBLE.search(text, position):
        code = ord(match[0])
        stand_in = chr(0x2400 + code) if code < 0x20 else f"⟨U+{code:04X}⟩"
        text, position = text.replace(match[0], wrap.format(stand_in)), match.start()
    return text


def without_colours(text: str) -> str:
    return _COLOUR_CODE.sub("", text)


def json_members(text: str) -> list[tuple[str, str]] | None:
    """Each key of a JSON object with its value, a string as it reads and anything else as JSON."""
    try:
        value = _parse_json(text)
        if not isinstance(value, _Members):
            return None
        return [(key, item if type(item) is str and item else _indent(item)) for key, item in value]
    except (ValueError, RecursionError):
        return None


def shown_text(text: str) -> tuple[str, bool]:
    """The text as it is laid out, and whether it is JSON."""
    try:
        return _indent(_parse_json(text)), True
    except (ValueError, RecursionError):
        return text, False


def render(text: str, style: Style) -> Markup:
    """Long text comes in chunks, so that the browser lays out only those on screen."""
    text, is_json = shown_text(text)
    text = text.replace("\r\n", "\n")
    if len(text) > _MOST_DECORATED_CHARACTERS:
        parts = [escape(chunk, False) for chunk in _chunks(spelled_out(without_colours(text)))]
    else:
        decorate = _json if is_json else _prose if style == "prose" else _terminal
        is_binary = len(_INVISIBLE.findall(without_colours(text))) > _MOST_MARKED_CONTROLS
        wrap = "{}" if is_binary else '<span class="control">{}</span>'
        parts = [spelled_out(decorate(chunk), wrap) for chunk in _chunks(text)]
    kind = "text" + " json" * is_json + " chunk" * (len(parts) > 1)
    return Markup("".join(f'<div class="{kind}">{part}</div>' for part in parts))


def _chunks(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _CHUNK_CHARACTERS
        if end < len(text):
            end = text.rfind("\n", start + _CHUNK_CHARACTERS // 2, end) + 1 or end
        yield text[start:end]
        start = end


def _parse_json(text: str) -> object:
    if len(text) > _MOST_DECORATED_CHARACTERS or not text.lstrip().startswith(("{", "[")):
        raise ValueError
    numbers = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), _Number)
    return json.loads(text, object_pairs_hook=_Members, **numbers)  # type: ignore[arg-type]


def _indent(value: object, depth: int = 0) -> str:
    if depth > _DEEPEST_JSON:
        raise ValueError
    if not isinstance(value, list):
        return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
    if isinstance(value, _Members):
        (start, end), items = "{}", [f"{_indent(k)}: {_indent(v, depth + 1)}" for k, v in value]
    else:
        (start, end), items = "[]", [_indent(item, depth + 1) for item in value]
    if sum(len(item) + 2 for item in items) < 60:
        return start + ", ".join(items) + end
    margin = "\n" + "  " * depth
    return start + ",".join(f"{margin}  {item}" for item in items) + margin + end


def _marked(text: str, pattern: re.Pattern[str], kind: Callable[[re.Match[str]], str]) -> str:
    parts, position = [], 0
    for match in pattern.finditer(text):
        parts += [escape(text[position : match.start()], False), _span(kind(match), match[0])]
        position = match.end()
    return "".join(parts) + escape(text[position:], False)


def _span(kind: str, text: str) -> str:
    escaped = escape(text, False)
    return f'<span class="{kind}">{escaped}</span>' if kind and text else escaped


def _json(text: str) -> str:
    return _marked(text, _JSON_TOKEN, lambda m: "key" if m[2] else "string" if m[1] else "literal")


def _prose(text: str) -> str:
    if "\x1b" in text:
        return _terminal(text)
    return _marked(text, _CODE_IN_PROSE, lambda m: "fenced" if "\n" in m[0] else "quoted")


def _terminal(text: str) -> str:
    """Only bold and six readable colours are obeyed, so that no code can hide text."""
    first, *rest = _COLOUR_CODE.split(text)
    parts, colour, bold = [escape(first, False)], "", ""
    for codes, piece in zip(rest[::2], rest[1::2], strict=True):
        for code in (int(digits or 0) for digits in codes.split(";")):
            if code in (38, 48):
                break  # the numbers that follow name a colour from a larger palette
            if code == 0 or 30 <= code <= 39 or 90 <= code <= 97:
                colour = f"ansi{code % 10}" if 1 <= code % 10 <= 6 else ""
            if code in (0, 1, 22):
                bold = "bold" * (code == 1)
        parts.append(_span(f"{colour} {bold}".strip(), piece))
    return "".join(parts)
