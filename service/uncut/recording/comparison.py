"""How the requests of a rerun differ from the recorded ones that they were matched to. No I/O."""

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

from uncut.recording.matching import Input, Question, RecordedCall, Source
from uncut.recording.volatile import Renames, steady, steady_message, volatile_pairs
from uncut.transcript.messages import Message
from uncut.transcript.providers.facts import Facts

_ABSENT = "(absent)"
# These name the session or the user, and do not change the reply.
_IDLE_SETTINGS = ("prompt_cache_key", "safety_identifier")


class Difference(NamedTuple):
    # The model call that was given it.
    number: int
    title: str
    recorded: str
    now: str


class Comparison:
    def __init__(self, renames: Renames) -> None:
        self._renames = renames
        self.results: list[Difference] = []
        self.messages: list[Difference] = []
        # Only the first of each, as every later call repeats them.
        self.context: Difference | None = None
        self.setup: Difference | None = None
        # For each input that differs only in what is volatile, the pairs of old and new.
        self.volatile: list[list[tuple[str, str]]] = []
        self._texts: set[tuple[str, str]] = set()
        self._rounds: set[tuple[tuple[Message, ...], tuple[Message, ...]]] = set()

    def add(self, call: RecordedCall, question: Question) -> None:
        number, recorded = call.number, call.question
        self.context = self.context or _in_wording(number, recorded.context, question.context)
        if not self.setup and _setup_of(recorded.facts) != _setup_of(question.facts):
            self.setup = _in_wording(number, _lines(recorded.facts), _lines(question.facts))
        for old, new in _differing(recorded.inputs, question.inputs):
            if not self._note_if_real(number, old, new):
                self.volatile.append(volatile_pairs(old.text, new.text))
            if steady(old.text) == steady(new.text):
                self._renames.learn(old.text, new.text)
        for old, new in self._differing_earlier(recorded, question):
            if (old.text, new.text) not in self._texts:
                self._note_if_real(number, old, new)

    def _differing_earlier(
        self, recorded: Question, question: Question
    ) -> Iterator[tuple[Input, Input]]:
        """An agent may rewrite its history after the model has first seen it."""
        yield from _differing([recorded.prompt], [question.prompt])
        for old, new in zip(recorded.earlier, question.earlier, strict=True):
            if old.reply and new.reply and old.reply.text != new.reply.text:
                yield _reply(old.reply), _reply(new.reply)
            if (old.messages, new.messages) not in self._rounds:
                self._rounds.add((old.messages, new.messages))
                yield from _differing(old.inputs(), new.inputs())

    def _note_if_real(self, number: int, old: Input, new: Input) -> bool:
        """Nothing in a prompt is volatile: an id or a date there says what to work on."""
        self._texts.add((old.text, new.text))
        settle = steady if old.source is Source.RESULT else steady_message
        if old.source is not Source.PROMPT and settle(old.text) == settle(new.text):
            return False
        found = self.results if old.source is Source.RESULT else self.messages
        found.append(Difference(number, old.title, old.text, new.text))
        return True


def _differing(recorded: list[Input], now: list[Input]) -> Iterator[tuple[Input, Input]]:
    for old, new in itertools.zip_longest(recorded, now):
        pair = old or new._replace(text=_ABSENT), new or old._replace(text=_ABSENT)
        if pair[0].text != pair[1].text:
            yield pair


def _reply(reply: Message) -> Input:
    return Input(Source.MESSAGE, "an earlier reply", reply.text)


def _in_wording(number: int, recorded: tuple[str, ...], now: tuple[str, ...]) -> Difference | None:
    before, after = "\n".join(recorded), "\n".join(now)
    is_same = before == after or steady_message(before) == steady_message(after)
    return None if is_same else Difference(number, "", before, after)


def _setup_of(facts: Facts) -> tuple[dict[str, object], list[dict[str, object]]]:
    settings = {k: v for k, v in sorted(facts.settings.items()) if k not in _IDLE_SETTINGS}
    return {"model": facts.request_model, **settings}, facts.tools or []


def _lines(facts: Facts) -> tuple[str, ...]:
    settings, tools = _setup_of(facts)
    named = [*settings.items(), *((f"tool {tool.get('name', '')}", tool) for tool in tools)]
    return tuple(f"{name}: {json.dumps(value, sort_keys=True)}" for name, value in named)
