"""Logfire's own instrumentation of model clients, in the GenAI conventions."""

import dataclasses
from collections.abc import Iterator

from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.dialects import genai
from uncut.transcript.events import Event, ModelCall, merged

_STREAMED_REPLY = "streaming response from"


def finish(events: list[Event]) -> Iterator[Event]:
    """A streamed call's span ends when the stream opens. A later one repeats it, with the reply."""
    unanswered: dict[object, list[ModelCall]] = {}
    for event in events:
        if not isinstance(event, ModelCall):
            yield event
            continue
        messages = event.input.messages if event.input else []
        waiting = unanswered.setdefault((event.origin.parent_id, *(m.key for m in messages)), [])
        if waiting and event.origin.source.name.startswith(_STREAMED_REPLY):
            yield dataclasses.replace(merged(waiting.pop(), event), end_ns=event.end_ns)
        elif event.output or event.error:
            yield event
        else:
            waiting.append(event)
    yield from (call for waiting in unanswered.values() for call in waiting)


DIALECT = Dialect(
    "logfire",
    lambda record: record.origin.scope.startswith("logfire."),
    genai.read,
    Keys(metadata="request_data response_data async duration", stamps="logfire.*"),
    replaces=("genai",),
    finish=finish,
    placeholder=r"\[Scrubbed due to '[^']{1,100}'\]",
)
