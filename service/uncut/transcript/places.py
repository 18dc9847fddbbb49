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

# A shorter id, such as `call_0`, or a shorter text may be given again.
_SHORTEST_UNIQUE_ID = 16
_SHORTEST_UNIQUE_TEXT = 100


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


class _Repeat(NamedTuple):
    """A reply in a history."""

    reply: Message
    place: _Place
    # How many turns of the model come before it. One call's reply may be several messages.
    turn: int


class SeenReplies:
    def __init__(self) -> None:
        self._seen: list[tuple[_Place, Witness]] = []
        self._unique_ids: set[str | None] = set()
        # The prompts that conversations began with.
        self._openings: set[_Prompt] = set()
        # The call that gave a reply, if any. By its key, its place, and its count at that place.
        self._givers: dict[tuple[int, _Place, int], Witness | None] = {}

    def add(self, call: ModelCall) -> int:
        """Returns how many replies in its history were not seen, of those that are new."""
        repeats, place = _repeats_in(call.input.messages if call.input else [])
        unseen = self._count_unseen(repeats)
        if not (repeats or call.facts.is_stateful):
            self._openings.add(place.opening)
        self._seen.append((place, witness := Witness()))
        witness.add(call)
        ids = (item.id or "" for reply in replies_of(call) for item in reply.calls)
        self._unique_ids.update(found for found in ids if len(found) >= _SHORTEST_UNIQUE_ID)
        return unseen

    def _count_unseen(self, repeats: list[_Repeat]) -> int:
        """A call accounts for one turn of a history, however alike the others are."""
        counts = Counter[tuple[int, _Place]]()
        turn_of: dict[Witness | None, int] = {}
        new = []
        for repeat in repeats:
            counts[spot := (repeat.reply.key, repeat.place)] += 1
            if (key := (*spot, counts[spot])) in self._givers:
                turn_of[self._givers[key]] = repeat.turn
            else:
                new.append((key, repeat))
        unseen = 0
        for key, repeat in reversed(new):  # the latest reply has first call on the latest giver
            if Witness().has_seen(repeat.reply):  # it says nothing
                self._givers[key] = None
                continue
            free = (w for w in self._candidates(repeat) if turn_of.get(w) in (None, repeat.turn))
            self._givers[key] = giver = next(free, None)
            turn_of[giver] = repeat.turn
            unseen += giver is None
        return unseen

    def _candidates(self, repeat: _Repeat) -> Iterator[Witness]:
        reply, place, turn = repeat
        may_have_moved = (
            any(item.id in self._unique_ids for item in reply.calls)
            or len(reply.text) >= _SHORTEST_UNIQUE_TEXT
            # A trimmed history keeps its opening, and goes on with a later reply or a summary.
            or (turn == 0 and place.opening in self._openings)
        )
        for other, witness in reversed(self._seen):
            if witness.has_seen(reply) and (may_have_moved or self._are_alike(place, other)):
                yield witness

    def _are_alike(self, place: _Place, other: _Place) -> bool:
        openings = {place.opening, other.opening}
        if openings <= self._openings and not place.opening.is_like(other.opening):
            return False
        if place.results and other.results:
            return not place.results.isdisjoint(other.results)
        return place.prompt.is_like(other.prompt)


def _repeats_in(history: list[Message]) -> tuple[list[_Repeat], _Place]:
    """Also gives the place at the history's end."""
    # The last message may be the start of a reply, which the model is to continue.
    is_prefilled = bool(history) and history[-1].role == "assistant"
    place, turns = _Place(), itertools.count()
    repeats: list[_Repeat] = []
    for are_replies, messages in itertools.groupby(
        history[: -1 if is_prefilled else None], _is_reply
    ):
        if are_replies:
            turn = next(turns)
            repeats += (_Repeat(reply, place, turn) for reply in messages)
        else:
            place = place.after(list(messages))
    return repeats, place


def _is_reply(message: Message) -> bool:
    return message.role == "assistant"
