"""The Langfuse SDK's observations."""

import dataclasses
import functools
import re
from collections.abc import Iterator

from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.dialects import genai
from uncut.transcript.events import Event, ModelCall, ToolRun, merged, with_messages
from uncut.transcript.messages import File, Message, Part
from uncut.transcript.providers.facts import (
    Facts,
    facts_of_parameters,
    facts_of_tools,
    facts_of_usage,
)
from uncut.transcript.reader import RecordReader

_PREFIX = "langfuse.observation."
_MEDIA_TOKEN = re.compile(r"@@@langfuseMedia:type=([^|]+)")
_TYPES = ("generation", "tool", "agent", "chain", "span")


def read(record: RecordReader) -> Iterator[Event]:
    attributes = record.attributes
    kind, message = (attributes.text(_PREFIX + key) for key in ("type", "status_message"))
    if attributes.text(_PREFIX + "level") == "ERROR":
        record.error = record.error or message or "failed"
    found: Event
    if kind == "generation":
        found = _model_call(record)
    elif kind == "tool":
        arguments, result = record.arguments(_PREFIX + "input"), record.result(_PREFIX + "output")
        found = ToolRun(origin=record.origin, name=record.name, arguments=arguments, result=result)
    else:
        agent = record.name if kind == "agent" else None
        of_trace = record.wrapper("langfuse.trace.input", "langfuse.trace.output")
        found = merged(record.wrapper(_PREFIX + "input", _PREFIX + "output", agent), of_trace)
    yield genai.read_as(record, found)


def _model_call(record: RecordReader) -> ModelCall:
    call = record.model_call(_PREFIX + "input", _PREFIX + "output")
    # The SDK overwrites the model that was sent with the one that answered.
    model = record.attributes.text(_PREFIX + "model.name")
    facts = (
        call.facts
        | facts_of_parameters(record.structure(_PREFIX + "model.parameters"))
        | facts_of_usage(record.structure(_PREFIX + "usage_details"))
        | (Facts(request_model=model) if record.error else Facts(response_model=model))
    )
    # The LangChain handler lists the tool definitions as messages after the real ones.
    messages = call.input.messages if call.input else []
    end = len(messages)
    while end and _is_definition(messages[end - 1]):
        end -= 1
    if call.input and (definitions := [message.text for message in messages[end:]]):
        record.details["tool definitions"] = f"[{', '.join(definitions)}]"
        facts |= facts_of_tools(definitions)
        call = dataclasses.replace(
            call, input=dataclasses.replace(call.input, messages=messages[:end])
        )
    return dataclasses.replace(call, facts=facts)


def finish(events: list[Event]) -> Iterator[Event]:
    mend = functools.cache(_with_media_types)
    return (with_messages(event, mend) for event in events)


def _with_media_types(message: Message) -> Message:
    """The SDK uploads a file, and leaves a token that names its type."""

    def typed(part: Part) -> Part:
        if isinstance(part, File) and (token := _MEDIA_TOKEN.match(part.uri or "")):
            return dataclasses.replace(part, media_type=token[1])
        return part

    parts = tuple(map(typed, message.parts))
    return message if parts == message.parts else dataclasses.replace(message, parts=parts)


def _is_definition(message: Message) -> bool:
    is_unasked = message.role == "tool" and message.call_id is None and message.is_structured
    return is_unasked and ('"parameters": ' in message.text or '"input_schema": ' in message.text)


_RUN, _TRIAL = (
    f"langfuse.trace.metadata.{kind}_id {_PREFIX}metadata.{kind}_id" for kind in ("run", "trial")
)
DIALECT = Dialect(
    "langfuse",
    lambda record: record.attributes.peek(_PREFIX + "type") in _TYPES,
    read,
    Keys(
        run=_RUN,
        trial=_TRIAL,
        conversation="langfuse.session.id",
        quoted=f"{_RUN} {_TRIAL} langfuse.session.id",
        names=f"{_PREFIX}type {_PREFIX}model.name",
        words="OpenAI-generation",
        content=f"{_PREFIX}input {_PREFIX}output",
        metadata="langfuse.*",
        environment="langfuse.release langfuse.environment langfuse.version",
    ),
    replaces=("genai",),
    finish=finish,
    placeholder="<truncated due to size exceeding limit>",
)
