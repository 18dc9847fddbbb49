"""Finds plain text that a length limit cut, which unlike JSON does not show it."""

from collections import Counter
from collections.abc import Callable, Iterator

from uncut.transcript.entries import Entry
from uncut.transcript.jsontext import NOT_JSON, REPLACEMENT, parse, strings_in
from uncut.transcript.messages import Flaw, Message, Reasoning, Text
from uncut.transcript.observations import Observation

_MANY = 3
_SHORTEST_LIMIT = 64
# SDKs count characters or UTF-16 units, and Collectors bytes.
_MEASURES: dict[str, Callable[[str], int]] = {
    "characters": len,
    "UTF-16 units": lambda text: len(text.encode("utf-16-le")) // 2,
    "bytes": lambda text: len(text.encode()),
}


def _is_round(length: int) -> bool:
    return length >= _SHORTEST_LIMIT and (
        length % 100 == 0 or length.bit_count() == 1 or length % 1024 == 0
    )


def _values(message: Message) -> Iterator[str]:
    """The strings that a limit would have met one by one."""
    texts = [part.text for part in message.parts if isinstance(part, Text | Reasoning)]
    documents = [call.arguments for call in message.calls]
    yield from () if message.is_structured else texts
    for document in documents + (texts if message.is_structured else []):
        value = parse(document)
        yield from [document] if value is NOT_JSON else strings_in(value)


def mark_cuts(observations: list[Observation], entries: list[Entry]) -> None:
    """A limit shows as a ceiling: a round length that many values reach and none passes."""
    copies: Counter[Message] = Counter()
    broken_at = set()
    for seen in observations:
        for side in filter(None, (seen.system, seen.input, seen.output, *seen.echoes)):
            copies.update(side.messages)
            broken_at.add(side.cut_at)
        copies.update([seen.result] if seen.result else [])
    has_bare = any(message.is_bare for message in copies)
    values = {message: list(_values(message)) for message in copies} if has_bare else {}
    for unit, measure in _MEASURES.items():
        reached: Counter[int] = Counter()
        enclosed = 0
        for message, texts in values.items():
            for text in texts:
                length = len(text) if text.isascii() else measure(text)
                if message.is_bare:
                    reached[length] += copies[message]
                else:
                    enclosed = max(enclosed, length)
        limit = max(reached, default=0)
        is_common = reached[limit] >= _MANY and _is_round(limit)
        if limit > enclosed and (is_common or limit in broken_at):
            flaw = Flaw("cut_upstream", f"This stops at exactly {limit:,} {unit}, as others do.")
            for entry in entries:
                if any(measure(text) == limit for text in _values(entry.message)):
                    entry.flaws.append(flaw)
            break
    for entry in entries:
        text = entry.message.text
        is_only_copy = entry.message.is_bare and not entry.is_from_history
        if any(found.reason == "cut_upstream" for found in entry.flaws):
            continue
        if is_only_copy and text.endswith(REPLACEMENT) and text.count(REPLACEMENT) == 1:
            entry.flaws.append(Flaw("cut_upstream", "This stops in the middle of a character."))
