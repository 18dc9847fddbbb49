"""The forms in which a text is searched: as it is stored, and as a reader takes it. No I/O."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

Span = tuple[int, int]

# As ECMA-48 defines them. No branch runs past another ESC, so matching is linear.
TERMINAL_SEQUENCE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]"  # colours, erasing and cursor movement
    r"|\x1b[\]PX^_][^\x07\x1b]*+(?:\x07|\x1b\\)"  # links and titles
    r"|\x1b[ -/]*+[0-~]|[\x0e\x0f]"  # character sets, and other short ones
)
_JSON_OPENING = re.compile(r'\s*[\[{"]')
_JSON_ESCAPE = re.compile(r"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|u\w{4}|.)", re.IGNORECASE)


class Form(NamedTuple):
    """`locate` takes spans of `text`, in order, to the spans of the stored text that they cover."""

    text: str
    locate: Callable[[Iterable[Span]], Iterable[Span]]


def forms_of(stored: str) -> list[Form]:
    """The most readable first. An escaped quote or a colour code must not hide a phrase."""
    forms = [Form(stored, lambda spans: spans)]
    if (plain := _unescaped(stored)) is not None:
        forms.insert(0, _derived(forms[0], plain, _JSON_ESCAPE, 1))
    text = forms[0].text
    # `in` is many times quicker than the pattern, and most text has no sequence.
    if any(start in text for start in "\x1b\x9b\x0e\x0f"):
        forms.insert(0, _derived(forms[0], TERMINAL_SEQUENCE.sub("", text), TERMINAL_SEQUENCE, 0))
    return forms


def _unescaped(text: str) -> str | None:
    """JSON with each escape replaced by its character. None for other text, or with no escape."""
    if "\\" not in text or not _JSON_OPENING.match(text):
        return None
    quoted = text.replace("\\\\", "\\u005c").replace('\\"', '"').replace('"', '\\"')
    try:
        plain: str = json.loads(f'"{quoted}"', strict=False)
    except ValueError:
        return None
    return plain


def _derived(source: Form, text: str, replaced: re.Pattern[str], width: int) -> Form:
    """`text` is the source's, with `width` characters in place of each match of `replaced`."""

    def in_source(spans: Iterable[Span]) -> Iterator[Span]:
        replacements = replaced.finditer(source.text)
        upcoming, shift = next(replacements, None), 0

        def restore(offset: int, is_start: bool) -> int:
            nonlocal upcoming, shift
            # A span starts after a sequence that was removed at its edge, and ends before one.
            while upcoming and upcoming.start() < offset + shift + (is_start and not width):
                shift += len(upcoming[0]) - width
                upcoming = next(replacements, None)
            return offset + shift

        return ((restore(start, True), restore(end, False)) for start, end in spans)

    return Form(text, lambda spans: source.locate(in_source(spans)))
