"""Finds a pattern in a loaded trial. No I/O."""

import heapq
import itertools
import json
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from uncut.errors import UsageError
from uncut.trials.model import Role, Status, Trial

MAX_PATTERN_CHARACTERS = 4000
MAX_HITS = 100_000
_CONTEXT_CHARACTERS = 80
_MATCH_CHARACTERS = 400
# Matching may take this long in all, and longer by what has been searched. A sane pattern covers
# a megabyte in a few milliseconds.
_BUDGET_SECONDS = 2.0
_LEAST_SECONDS = 0.2
_SECONDS_PER_CHARACTER = 0.2e-6
_SECONDS_PER_TEXT = 100e-6
# The library writes out counted repeats when it compiles, and that has no timeout.
_MAX_UNROLLED = 100_000
_COUNT = re.compile(r"(?<!\\)\{(\d+)[,}]|(?<=\\\\)\{(\d+)[,}]")
_UNBOUNDED_SYNTAX = re.compile(r"\(\?(?:[a-zA-Z01]*x|R|[+-]?\d|&|P[>&]|#)|\\g<")
_JSON_OPENING = re.compile(r'\s*[\[{"]')
_JSON_ESCAPE = re.compile(r"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|u\w{4}|.)", re.IGNORECASE)
_LINE_BREAK = re.compile(r"[\r\n]")
# These mostly repeat another field of their turn.
_VARIANT_FIELDS = ("executed_arguments", "text_seen_by_model")
_CALL_FIELDS = ("tool_name", "arguments", "executed_arguments")
FIELDS = (
    *("text", "reasoning", "error", "text_seen_by_model", *_CALL_FIELDS),
    *("media_uri", "extra", "tool_definitions"),
)


@dataclass
class Query:
    """`roles`, `fields` and `tools` narrow where to look. `max_hits` is for each trial."""

    pattern: str
    fixed: bool = False
    ignore_case: bool = False
    roles: list[Role] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    max_hits: int = 100


@dataclass
class Hit:
    """`start` and `end` index the field's text. `turn` is null in the tool definitions."""

    turn: int | None
    step: int | None
    role: Role
    tool: str | None
    field: str
    start: int
    end: int
    before: str
    match: str
    after: str


@dataclass
class TrialHits:
    key: str
    trial_id: str | None
    run_id: str | None
    status: Status
    hits: list[Hit]
    has_more: bool


class _Place(NamedTuple):
    turn: int | None
    step: int | None
    role: Role
    tool: str | None
    field: str


class _Match(NamedTuple):
    start: int
    end: int
    before: str
    match: str
    after: str


class Matcher:
    """Serves one search, whose time it budgets. Raises `UsageError` for a pattern at fault."""

    def __init__(self, query: Query) -> None:
        if not 0 < query.max_hits <= MAX_HITS:
            raise UsageError(f"the most hits for a trial must be between 1 and {MAX_HITS:,}")
        if unknown := set(query.fields) - set(FIELDS):
            raise UsageError(f"the field {min(unknown)!r} is not one of {', '.join(FIELDS)}")
        self._query, self._pattern = query, _compile(query)
        self._seconds_left = _BUDGET_SECONDS

    def search(self, trial: Trial) -> TrialHits:
        limit = self._query.max_hits
        try:
            hits = list(itertools.islice(self._hits(trial), limit + 1))
        except (TimeoutError, MemoryError):
            raise UsageError(
                f"the search stopped unfinished at trial {trial.key}: the pattern backtracks too "
                "much. Avoid nested repeats such as (a+)+, and a leading .*"
            ) from None
        ids = (trial.key, trial.trial_id, trial.run_id)
        return TrialHits(*ids, trial.coverage.status, hits[:limit], len(hits) > limit)

    def _hits(self, trial: Trial) -> Iterator[Hit]:
        seen: set[tuple[int | None, str, str, str]] = set()
        for place, text in _texts(trial):
            for found in self._matches(text) if self._wants(place) else ():
                excerpt = (place.turn, found.before, found.match, found.after)
                if place.field not in _VARIANT_FIELDS:
                    seen.add(excerpt)
                elif excerpt in seen:
                    continue
                yield Hit(*place, *found)

    def _wants(self, place: _Place) -> bool:
        query = self._query
        kind = place.field if place.field in FIELDS else "extra"
        return (
            (not query.roles or place.role in query.roles)
            and (not query.fields or kind in query.fields)
            and (not query.tools or place.tool in query.tools)
        )

    def _matches(self, text: str) -> Iterator[_Match]:
        """JSON is searched as what it stands for too, or an escaped quote would hide a hit."""
        as_written = self._find(text)
        if (plain := _unescaped(text)) is None:
            yield from as_written
            return
        as_meant = _with_original_offsets(self._find(plain), text)
        covered = -1
        for found in heapq.merge(as_meant, as_written, key=lambda found: found.start):
            if found.start >= covered:
                covered = max(found.end, found.start + 1)
                yield found

    def _find(self, text: str) -> list[_Match]:
        self._seconds_left += _SECONDS_PER_TEXT + len(text) * _SECONDS_PER_CHARACTER
        # The library's clock counts every thread, so a timeout may not be the pattern's fault.
        for patience in (1, 4, 16):
            if self._seconds_left <= _LEAST_SECONDS:
                break
            started, timeout = time.thread_time(), self._seconds_left * patience
            try:
                # Letting go of the GIL keeps a server's receivers running.
                matches = self._pattern.finditer(text, concurrent=True, timeout=timeout)
                spans = [m.span() for m in itertools.islice(matches, self._query.max_hits + 1)]
            except TimeoutError:
                continue
            finally:
                self._seconds_left -= time.thread_time() - started
            self._seconds_left += len(spans) * _SECONDS_PER_TEXT
            return [_excerpt(text, *span) for span in spans]
        raise TimeoutError


def _compile(query: Query) -> regex.Pattern[str]:
    pattern = query.pattern
    if not 0 < len(pattern) <= MAX_PATTERN_CHARACTERS:
        raise UsageError(f"a pattern must have 1 to {MAX_PATTERN_CHARACTERS:,} characters")
    if pattern != pattern.encode(errors="replace").decode():
        raise UsageError("the pattern is not valid UTF-8")
    if query.fixed:
        pattern = regex.escape(pattern)
    elif _UNBOUNDED_SYNTAX.search(re.sub(r"\\[^g]", "", pattern)):
        raise UsageError("a pattern may not use recursion, comments or verbose mode")
    elif _unrolled_size(pattern) > _MAX_UNROLLED:
        raise UsageError("the pattern's counted repeats are too large; use + or a lower minimum")
    flags = regex.MULTILINE | (regex.IGNORECASE if query.ignore_case else 0)
    try:
        return regex.compile(pattern, flags, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        problem = f"the pattern is not a regular expression ({error})"
        raise UsageError(f"{problem}; -F searches for plain text") from None


def _unrolled_size(pattern: str) -> int:
    """An upper bound, which takes each repeated group to hold all the others."""
    of_groups, of_atoms = [1], [0]
    for match in _COUNT.finditer(pattern):
        follows_group = pattern[match.start() - 1] in ")}"
        (of_groups if follows_group else of_atoms).append(max(int(match[1] or match[2]), 1))
    return math.prod(of_groups) * (len(pattern) + sum(of_atoms))


def _texts(trial: Trial) -> Iterator[tuple[_Place, str]]:
    for turn in trial.turns:
        calls, called = (call.name for call in turn.tool_calls if call.name), None
        for name, text in turn.texts():
            if name == "tool_name":
                called = next(calls, None)
            tool = called if name in _CALL_FIELDS else turn.name if turn.role == "tool" else None
            yield _Place(turn.index, turn.step, turn.role, tool, name), text
        for uri in filter(None, (media.uri for media in turn.media)):
            yield _Place(turn.index, turn.step, turn.role, None, "media_uri"), uri
    changes = (change.after for change in trial.manifest.changes if change.field == "tools")
    versions = (tools for tools in (trial.manifest.tools, *changes) if isinstance(tools, list))
    for text in dict.fromkeys(json.dumps(t, ensure_ascii=False) for v in versions for t in v):
        yield _Place(None, None, "system", None, "tool_definitions"), text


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


def _with_original_offsets(matches: list[_Match], original: str) -> Iterator[_Match]:
    escapes = _JSON_ESCAPE.finditer(original)
    escape, shift = next(escapes, None), 0

    def restore(offset: int) -> int:
        nonlocal escape, shift
        while escape and escape.start() < offset + shift:
            shift += len(escape[0]) - 1
            escape = next(escapes, None)
        return offset + shift

    return (found._replace(start=restore(found.start), end=restore(found.end)) for found in matches)


def _excerpt(text: str, start: int, end: int) -> _Match:
    """The match within its line. An ellipsis stands wherever that was cut."""
    before = _LINE_BREAK.split(text[max(0, start - _CONTEXT_CHARACTERS - 1) : start])[-1]
    after = _LINE_BREAK.split(text[end : end + _CONTEXT_CHARACTERS + 1])[0]
    half = _MATCH_CHARACTERS // 2
    is_long = end - start > _MATCH_CHARACTERS
    pieces = (
        "…" + before[1:] if len(before) > _CONTEXT_CHARACTERS else before,
        f"{text[start : start + half]}…{text[end - half : end]}" if is_long else text[start:end],
        after[:-1] + "…" if len(after) > _CONTEXT_CHARACTERS else after,
    )
    # An escape may have stood for half of a surrogate pair.
    return _Match(start, end, *(piece.encode(errors="replace").decode() for piece in pieces))
