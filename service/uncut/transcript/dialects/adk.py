"""Google's Agent Development Kit.

Version 2 writes the GenAI conventions. Version 1 has the content in attributes of its own, on a
`call_llm` span around each call, and logs a second copy of each message.
"""

import dataclasses
import functools
from collections.abc import Iterator

from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.dialects import genai, genai_events
from uncut.transcript.events import Event, Loss, ModelCall, ToolRun, with_messages
from uncut.transcript.jsontext import as_text
from uncut.transcript.messages import Call, Message
from uncut.transcript.reader import RecordReader

_SCOPE, _CALL_SPAN = "gcp.vertex.agent", "call_llm"
_REQUEST, _RESPONSE, _ARGUMENTS, _RESULT = (
    f"{_SCOPE}.{key}" for key in ("llm_request", "llm_response", "tool_call_args", "tool_response")
)
# What version 1 writes where it has no content, or is told to keep it back.
_EMPTY = "{}"


def read(record: RecordReader) -> Iterator[Event]:
    attributes = record.attributes
    if attributes.peek("gen_ai.tool.name") == "(merged tools)":
        attributes.skip("")  # it repeats the spans of parallel calls
        return
    if genai_events.owns(record):
        yield from _logged_message(record)
    elif _RESULT in attributes or genai.kind_of(record) is ToolRun:
        yield _tool_run(record)
    elif attributes.peek(_REQUEST) == _EMPTY:
        yield genai.read_as(record, ModelCall(origin=record.origin))
    elif _REQUEST in attributes:
        yield genai.read_as(record, record.model_call(_REQUEST, _RESPONSE))
    else:
        yield from genai.read(record)
    attributes.get(*(key for key in (_REQUEST, _RESPONSE) if key in attributes.unread))


def _logged_message(record: RecordReader) -> Iterator[Event]:
    record.details["body"] = as_text(record.parsed.body or "")  # as `finish` may leave it out
    match record.parsed.body:
        case {"content": message, **rest} if record.name == genai_events.CHOICE:
            record.parsed.body = {"message": message, **rest}
        case {"content": {"parts": _} as message}:  # Gemini's own, with its true role
            record.parsed.body = message
    return genai_events.read(record)


def _tool_run(record: RecordReader) -> ToolRun:
    has_content = record.attributes.text(_RESULT) != _EMPTY
    arguments = record.attributes.text(_ARGUMENTS)
    run = ToolRun(origin=record.origin)
    if has_content:
        run = ToolRun(origin=record.origin, arguments=arguments, result=record.result(_RESULT))
    run = genai.read_as(record, run)
    # Where the model gave a call no id, ADK makes one up that no message has.
    return dataclasses.replace(run, call_id=None) if (run.call_id or "").startswith("adk-") else run


def finish(events: list[Event]) -> Iterator[Event]:
    if any(event.origin.source.name == _CALL_SPAN and _has_input(event) for event in events):
        events = [event for event in events if event.origin.source.name not in genai_events.ROLES]
    events = list(genai_events.finish(events))
    replies = (event.output for event in events if isinstance(event, ModelCall) and event.output)
    names = {call.name for reply in replies for message in reply.messages for call in message.calls}
    mend = functools.cache(functools.partial(_without_made_up_ids, tool_names=names))
    for event in events:
        yield with_messages(event, mend)
        logged = event.input if isinstance(event, ModelCall) and event.message_sources else None
        if logged and logged.messages and logged.messages[-1].role not in ("user", "tool"):
            detail = "The log record of the last message in a call's input never arrived."
            yield Loss(origin=event.origin, reason="sequence_hole", detail=detail)


def _has_input(event: Event) -> bool:
    return isinstance(event, ModelCall) and event.input is not None


def _without_made_up_ids(message: Message, tool_names: set[str]) -> Message:
    """A part with no id is recorded as NAME_POSITION, so a call's and its result's differ."""
    if message.call_id and (name := _tool_named_in(message.call_id)) in tool_names:
        details = (*message.details, message.call_id)
        return dataclasses.replace(message, call_id=None, name=name, details=details)
    made_up = {c: c.id for c in message.calls if c.id and _tool_named_in(c.id) == c.name}
    if not made_up:
        return message
    parts = tuple(
        dataclasses.replace(part, id=None) if isinstance(part, Call) and part in made_up else part
        for part in message.parts
    )
    return dataclasses.replace(message, parts=parts, details=(*message.details, *made_up.values()))


def _tool_named_in(call_id: str) -> str | None:
    name, _, position = call_id.rpartition("_")
    return name if position.isdigit() else None


DIALECT = Dialect(
    "adk",
    lambda record: record.origin.scope == _SCOPE or _REQUEST in record.attributes,
    read,
    Keys(
        words=f"{_CALL_SPAN} invocation",
        content=f"{_REQUEST} {_RESPONSE} {_ARGUMENTS} {_RESULT}",
        metadata=f"{_SCOPE}.*_id",
    ),
    replaces=("genai", "genai_events"),
    finish=finish,
    placeholder="<elided>",
    fixes={
        "content_not_captured": (
            "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only. In version 1, unset "
            "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS."
        )
    },
)
