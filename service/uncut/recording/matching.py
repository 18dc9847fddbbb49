"""Finds the recorded call that a request repeats, by its place in its conversation. No I/O."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from uncut.recording.volatile import steady
from uncut.transcript import exchanges, jsontext
from uncut.transcript.conversations import opening_of, reply_mark
from uncut.transcript.exchanges import Exchange
from uncut.transcript.histories import Histories
from uncut.transcript.messages import File, Message, Unknown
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


class Input(NamedTuple):
    """Something that the model is given for the first time."""

    title: str
    text: str


@dataclass(frozen=True, repr=False)
class Question:
    place: Place
    # The instructions and the user's first texts.
    context: tuple[str, ...]
    last_reply: Message | None
    # What follows the last reply, with results in the order of their calls.
    inputs: list[Input]

    def __str__(self) -> str:
        manner = "streamed" if self.place.is_streamed else "not streamed"
        lines = [f"{self.place.api} API, {manner}, after {self.place.replies} replies"]
        if reply := self.last_reply:
            calls = (f"{call.name} {call.arguments}" for call in reply.calls)
            lines += ["last reply:", *filter(None, (reply.text, *calls))]
        for title, text in self.inputs:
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
    last_reply = history[replies[-1]] if replies else None
    opening = opening_of(history)
    after: object = asked.details.get(exchanges.PREVIOUS_RESPONSE)
    if last_reply or after:
        after = reply_mark(last_reply) if last_reply else after
        inputs = _inputs(history[replies[-1] + 1 if replies else 0 :], last_reply)
    else:
        after = tuple(map(_steady_opening, opening[-1:]))
        inputs = [Input("the prompt", text) for text in opening[-1:]]
    members = jsontext.members(exchange.request) or {}
    is_streamed = ":stream" in exchange.path or members.get("stream") == b"true"
    instructions = [*(asked.system.messages if asked.system else ()), *history]
    context = (*(message.text for message in instructions if message.role == "system"), *opening)
    place = Place(asked.facts.api, is_streamed, len(replies), after)
    return Question(place, context, last_reply, inputs)


def _inputs(messages: list[Message], reply: Message | None) -> list[Input]:
    """Tools that ran side by side may finish in either order."""
    calls = {call.id: call for call in reply.calls if call.id} if reply else {}
    order = {call_id: index for index, call_id in enumerate(calls)}
    results = [message for message in messages if message.role == "tool"]
    results.sort(key=lambda result: (order.get(result.call_id or "", -1), result.call_id or ""))
    inputs = []
    for result in results:
        call = calls.get(result.call_id or "")
        named = f"{call.name} {call.arguments[:200]}" if call else result.name or result.call_id
        inputs.append(Input(f"the result of {named}", _content(result)))
    others = (message for message in messages if message.role not in ("tool", "system"))
    return inputs + [Input("a message", _content(message)) for message in others]


def _content(message: Message) -> str:
    """In a structured result, an escaped line break would join the words on either side of it."""
    text = message.text.replace("\\n", "\n") if message.is_structured else message.text
    files = (f"(a file: {jsontext.fingerprint(file.data or b''):x})" for file in message.all(File))
    others = (part.text for part in message.all(Unknown))
    return "\n".join([*["(an error)"] * message.is_error, text, *files, *others])


def likeness(asked: Question, recorded: Question) -> tuple[int, ...]:
    """Tells apart conversations that are at the same place, as sub-agents side by side may be."""
    pairs = list(zip(asked.context, recorded.context, strict=False))
    call_ids = [
        [c.id for c in q.last_reply.calls] if q.last_reply else [] for q in (asked, recorded)
    ]
    return (
        call_ids[0] == call_ids[1],
        sum(_steady_opening(ours) == _steady_opening(theirs) for ours, theirs in pairs),
        sum(ours == theirs for ours, theirs in pairs),
        [steady(text) for _, text in asked.inputs] == [steady(text) for _, text in recorded.inputs],
    )


def match(asked: Question, waiting: Iterable[RecordedCall]) -> RecordedCall | None:
    """Of equals, the first: a retry gets the answer that the recorded retry got."""
    return nearest(asked, [call for call in waiting if call.question.place == asked.place])


def nearest(asked: Question, calls: Iterable[RecordedCall]) -> RecordedCall | None:
    return max(calls, key=lambda call: likeness(asked, call.question), default=None)
