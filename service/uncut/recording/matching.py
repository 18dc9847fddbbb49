"""Finds the recorded call that a request repeats, by its place in its conversation. No I/O."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from uncut.recording.volatile import steady, without_reminders
from uncut.transcript import exchanges, jsontext
from uncut.transcript.conversations import opening_of, reply_mark
from uncut.transcript.exchanges import Exchange
from uncut.transcript.histories import Histories
from uncut.transcript.messages import File, Message, Unknown
from uncut.transcript.providers.facts import Facts
from uncut.transcript.replies import join_reply

# Every call of a conversation repeats its opening.
_steady_opening = functools.lru_cache(maxsize=256)(steady)


class Place(NamedTuple):
    """A request can be given a recorded response only if these are all equal."""

    api: str | None
    is_streamed: bool
    replies: int
    # The reply that it follows, or in a conversation's first request the prompt.
    after: object


class Source(Enum):
    PROMPT = auto()
    MESSAGE = auto()
    RESULT = auto()


class Input(NamedTuple):
    """Something that the model is given."""

    source: Source
    title: str
    text: str


class Round(NamedTuple):
    """A reply in a history, and what follows it up to the next."""

    reply: Message | None
    messages: tuple[Message, ...]

    def inputs(self) -> list[Input]:
        """Results are in the order of their calls, as tools side by side finish in any order."""
        calls = {call.id: call for call in self.reply.calls if call.id} if self.reply else {}
        order = {call_id: index for index, call_id in enumerate(calls)}
        results = [message for message in self.messages if message.role == "tool"]
        results.sort(key=lambda result: (order.get(result.call_id or "", -1), result.call_id or ""))
        inputs, reminders = [], []
        for result in results:
            call = calls.get(result.call_id or "")
            named = f"{call.name} {call.arguments[:200]}" if call else result.name or result.call_id
            text, reminder = without_reminders(_content(result))
            inputs.append(Input(Source.RESULT, f"the result of {named}", text))
            reminders += [Input(Source.RESULT, "a reminder in a result", reminder)] * bool(reminder)
        others = (message for message in self.messages if message.role not in ("tool", "system"))
        messages = [Input(Source.MESSAGE, "a message", _content(other)) for other in others]
        return inputs + reminders + messages


@dataclass(frozen=True, repr=False)
class Question:
    place: Place
    facts: Facts
    # The instructions, and the user's texts before the prompt.
    context: tuple[str, ...]
    # The user's last text before the first reply, with all the files up to there.
    prompt: Input
    # The history's rounds but the last.
    earlier: list[Round]
    last_reply: Message | None
    # What the model is given for the first time.
    inputs: list[Input]

    def __str__(self) -> str:
        manner = "streamed" if self.place.is_streamed else "not streamed"
        lines = [f"{self.place.api} API, {manner}, after {self.place.replies} replies"]
        if reply := self.last_reply:
            calls = (f"{call.name} {call.arguments}" for call in reply.calls)
            lines += ["last reply:", *filter(None, (reply.text, *calls))]
        for _, title, text in self.inputs:
            lines += [f"{title}:", text]
        return "\n".join(lines)


@dataclass(frozen=True, eq=False, repr=False)
class RecordedCall:
    # Its step in the trial.
    number: int
    question: Question
    answer: Exchange
    start_ns: int
    end_ns: int


def question_of(exchange: Exchange, histories: Histories) -> Question:
    asked = exchanges.read_request(exchange, histories)
    history = join_reply(asked.messages.messages if asked.messages else [])
    replies = [index for index, message in enumerate(history) if message.role == "assistant"]
    bounds = itertools.pairwise([*replies, len(history)])
    rounds = [Round(history[start], tuple(history[start + 1 : end])) for start, end in bounds]
    first = history[: replies[0] if replies else None]
    *preamble, text = opening_of(first) or ("",)
    files = tuple(file for message in first for file in _files(message))
    prompt = Input(Source.PROMPT, "the prompt", "\n".join([text, *files]))
    after: object = asked.details.get(exchanges.PREVIOUS_RESPONSE)
    latest = rounds[-1] if rounds else Round(None, tuple(history))
    if latest.reply or after:
        after, inputs = reply_mark(latest.reply) if latest.reply else after, latest.inputs()
    else:
        after, inputs = (_steady_opening(text), files), [prompt]
    members = jsontext.members(exchange.request) or {}
    is_streamed = ":stream" in exchange.path or members.get("stream") == b"true"
    instructions = [*(asked.system.messages if asked.system else ()), *history]
    context = (*(message.text for message in instructions if message.role == "system"), *preamble)
    place = Place(asked.facts.api, is_streamed, len(replies), after)
    if asked.details.get(exchanges.PREVIOUS_RESPONSE):  # its conversation's prompt is not in it
        prompt = prompt._replace(text="")
    return Question(place, asked.facts, context, prompt, rounds[:-1], latest.reply, inputs)


def _files(message: Message) -> list[str]:
    contents = (file.data or (file.uri or "").encode() for file in message.all(File))
    return [f"(a file: {jsontext.fingerprint(content):x})" for content in contents]


def _content(message: Message) -> str:
    """In a structured result, an escaped line break would join the words on either side of it."""
    text = message.text.replace("\\n", "\n") if message.is_structured else message.text
    others = (part.text for part in message.all(Unknown))
    return "\n".join([*["(an error)"] * message.is_error, text, *_files(message), *others])


def likeness(asked: Question, recorded: Question) -> tuple[int, ...]:
    """Tells apart conversations that are at the same place, as sub-agents side by side may be."""
    pairs = [(asked.prompt.text, recorded.prompt.text)]
    pairs += zip(asked.context, recorded.context, strict=False)
    call_ids = [
        [c.id for c in q.last_reply.calls] if q.last_reply else [] for q in (asked, recorded)
    ]
    return (
        call_ids[0] == call_ids[1],
        sum(_steady_opening(ours) == _steady_opening(theirs) for ours, theirs in pairs),
        sum(ours == theirs for ours, theirs in pairs),
        [steady(item.text) for item in asked.inputs] == [steady(i.text) for i in recorded.inputs],
        asked.inputs == recorded.inputs,
        _setup(asked) == _setup(recorded),
    )


def _setup(question: Question) -> tuple[object, ...]:
    return question.facts.request_model, question.facts.settings


def match(asked: Question, waiting: Iterable[RecordedCall]) -> RecordedCall | None:
    """Of equals, the first: a retry gets the answer that the recorded retry got."""
    return nearest(asked, [call for call in waiting if call.question.place == asked.place])


def nearest(asked: Question, calls: Iterable[RecordedCall]) -> RecordedCall | None:
    return max(calls, key=lambda call: likeness(asked, call.question), default=None)
