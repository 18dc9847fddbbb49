"""For dialects that write an event log, where each call takes several records to see."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from uncut.transcript import jsontext
from uncut.transcript.events import End, Event, Loss, Origin
from uncut.transcript.messages import Message, Text, not_captured
from uncut.transcript.providers.bodies import Body
from uncut.transcript.reader import RecordReader
from uncut.transcript.records import as_integer


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Logged(Event):
    """One record, kept until its dialect's `finish` can join it to others."""

    name: str
    fields: Mapping[str, Any]
    body: Body = field(default_factory=Body)

    def text(self, key: str) -> str | None:
        value = self.fields.get(key)
        return None if value is None else jsontext.as_text(value)

    def integer(self, key: str) -> int | None:
        return as_integer(self.fields.get(key))

    def prompt(self, key: str) -> Message:
        text = self.text(key)
        return Message("user", (not_captured("The prompt") if text is None else Text(text),))


def set_aside_summary(record: RecordReader) -> None:
    """For a log record whose body only restates its attributes."""
    if isinstance(record.parsed.body, str):
        record.details["summary"] = record.take_body()


def set_aside_history(record: RecordReader, key: str) -> None:
    """Keeps a second copy of a history for search alone, and each of its messages only once."""
    document = record.document(key)
    if document is None:
        return
    messages, rest = jsontext.elements(document) or ([], jsontext.decode(document))
    texts = [rest] if rest else []
    for message in messages:
        record.histories.once(
            "set aside",
            message,
            lambda message=message: texts.extend(jsontext.strings_in(jsontext.parse(message))),  # type: ignore[misc]
        )
    record.details |= {f"{key} {number}": text for number, text in enumerate(texts, 1)}


def grouped(events: Iterable[Event], key: str) -> dict[str | None, list[Logged]]:
    groups = defaultdict(list)
    for event in events:
        if isinstance(event, Logged):
            groups[event.text(key)].append(event)
    return groups


def origins(events: Iterable[Logged]) -> tuple[Origin, ...]:
    return tuple(dict.fromkeys(event.origin for event in events))


def holes(events: Iterable[Logged], key: str) -> Iterator[Loss]:
    """`key` counts up by one. It falls back when another process goes on with the session."""
    numbered = [(n, event) for event in events if (n := event.integer(key)) is not None]
    for (before, _), (after, event) in itertools.pairwise(numbered):
        if after > before + 1:
            detail = f"{key} goes from {before} to {after}, so records between them are missing."
            yield Loss(origin=event.origin, reason="sequence_hole", detail=detail)


def ending(last: Logged, has_ended: bool) -> Event:
    """Each session needs its own end, as a trial may hold several. `last` is its last work."""
    if has_ended:
        return End(origin=last.origin)
    detail = "No record says that the session ended, so what it did last is unknown."
    return Loss(origin=last.origin, reason="no_completion_marker", detail=detail)
