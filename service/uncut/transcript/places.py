"""Finds the replies in a history that no seen call gave at that place.

Text alone will not do: any number of calls may answer "OK".
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from uncut.transcript.events import ModelCall
from uncut.transcript.messages import File, Message, Text, squeeze
from uncut.transcript.witness import Witness, replies_of

# A shorter id, such as `call_0`, may be given again.
_SHORTEST_UNIQUE_ID = 16


class _Prompt(NamedTuple):
    texts: tuple[str, ...] = ()
    files: tuple[File, ...] = ()

    def is_like(self, other: "_Prompt") -> bool:
        """A program may add context to its latest prompt alone, or drop old images."""
        if self.files and other.files and self.files != other.files:
            return False
        return not (self.texts and other.texts) or self._ends_in(other) or other._ends_in(self)

    def _ends_in(self, other: "_Prompt") -> bool:
        return squeeze(self.texts[-1]) in squeeze("".join(other.texts))


class _Place(NamedTuple):
    opening: _Prompt = _Prompt()
    # The user's latest, which may be some tool calls back: many histories drop those.
    prompt: _Prompt = _Prompt()
    # The calls whose results come just before. Their text may be cleared later.
    results: frozenset[str | None] = frozenset()

    def after(self, messages: list[Message]) -> "_Place":
        if results := frozenset(m.call_id or m.name for m in messages if m.role == "tool"):
            return _Place(self.opening, self.prompt, results)
        said = [message for message in messages if message.role == "user"]
        texts = tuple(part.text for message in said for part in message.all(Text))
        prompt = _Prompt(texts, tuple(file for message in said for file in message.all(File)))
        return _Place(self.opening if any(self.opening) else prompt, prompt) if said else self


class SeenReplies:
    def __init__(self) -> None:
        self._seen: list[tuple[_Place, Witness]] = []
        self._unique_ids: set[str | None] = set()
        # The prompts that conversations began with.
        self._openings: set[_Prompt] = set()
        # How many replies with this key at this place have been judged.
        self._judged: Counter[tuple[int, _Place]] = Counter()

    def add(self, call: ModelCall) -> int:
        """Returns how many replies in its history were not seen, of those that are new."""
        history = call.input.messages if call.input else []
        place, repeats = _Place(), Counter[tuple[int, _Place]]()
        unseen = 0
        # The last message may be the start of a reply, which the model is to continue.
        is_prefilled = bool(history) and history[-1].role == "assistant"
        turns = itertools.groupby(history[: -1 if is_prefilled else None], _is_reply)
        for are_replies, messages in turns:
            if not are_replies:
                place = place.after(list(messages))
                continue
            for reply in messages:
                repeats[key := (reply.key, place)] += 1
                if repeats[key] > self._judged[key]:
                    self._judged[key] = repeats[key]
                    unseen += not self._was_given(reply, place, repeats[key])
        if not (repeats or call.facts.is_stateful):
            self._openings.add(place.opening)
        self._seen.append((place, witness := Witness()))
        witness.add(call)
        ids = (item.id or "" for reply in replies_of(call) for item in reply.calls)
        self._unique_ids.update(found for found in ids if len(found) >= _SHORTEST_UNIQUE_ID)
        return unseen

    def _was_given(self, reply: Message, place: _Place, times: int) -> bool:
        if Witness().has_seen(reply):  # it says nothing
            return True
        return len(list(itertools.islice(self._givers(reply, place), times))) == times

    def _givers(self, reply: Message, place: _Place) -> Iterator[Witness]:
        is_unique = any(item.id in self._unique_ids for item in reply.calls)
        for other, witness in reversed(self._seen):
            if witness.has_seen(reply) and (is_unique or self._are_alike(place, other)):
                yield witness

    def _are_alike(self, place: _Place, other: _Place) -> bool:
        openings = {place.opening, other.opening}
        if openings <= self._openings and not place.opening.is_like(other.opening):
            return False
        if place.results and other.results:
            return not place.results.isdisjoint(other.results)
        return place.prompt.is_like(other.prompt)


def _is_reply(message: Message) -> bool:
    return message.role == "assistant"
