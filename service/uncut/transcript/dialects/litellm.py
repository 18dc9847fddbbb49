"""LiteLLM's `otel` callback.

A call has a span in the GenAI conventions, and below it a raw span with the members of the
provider's request and response as Python prints them. Only the raw span has the reasoning, the
calls' ids and all the settings.
"""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from uncut.transcript import jsontext, reprs
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.dialects import genai
from uncut.transcript.events import Event, Loss, ModelCall, Wrapper
from uncut.transcript.flattened import numbered, unflatten
from uncut.transcript.providers import blocks
from uncut.transcript.providers.facts import Facts, facts_of_tools
from uncut.transcript.reader import RecordReader

_SCOPE, _CALL_SPAN, _RAW_SPAN = "litellm", "litellm_request", "raw_gen_ai_request"
_RAW_KEY = re.compile(r"llm\.\w+\.(\w+)")
_HISTORIES = ("messages", "contents", "input", "prompt")
# The response's members come after the request's, and start with one of these.
_RESPONSE_STARTS = ("id", "choices", "candidates", "content", "output", "responseId")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _RawSpan(Event):
    """Says that a raw span arrived. That of a streamed call is empty."""


def owns(record: RecordReader) -> bool:
    return record.origin.scope == _SCOPE or "litellm.call_id" in record.attributes


def read(record: RecordReader) -> Iterator[Event]:
    is_call = record.attributes.peek("llm.request.type") is not None
    if record.name == _RAW_SPAN:
        yield _RawSpan(origin=record.origin)
        yield from _raw_call(record)
    elif record.origin.scope != _SCOPE:
        yield from _overwritten(record)
    elif is_call and "embedding" in (record.attributes.peek("llm.request.type") or ""):
        record.attributes.skip("")
    elif is_call or record.name == _CALL_SPAN:
        yield _call(record)
    else:
        yield from genai.read(record)


def _call(record: RecordReader) -> ModelCall:
    attributes = record.attributes
    functions = numbered(unflatten(attributes.under("llm.request.functions.")))
    facts = facts_of_tools(list(functions.values())) if functions else Facts()
    call = genai.read_as(record, ModelCall(origin=record.origin, facts=facts))
    if not (call.output and call.output.messages):
        return call
    # The reply's message lacks its tool calls, which are listed as if each were a choice.
    listed = numbered(unflatten(attributes.under("gen_ai.completion."))).values()
    asked = [blocks.read_call(item)[0] for item in listed if "function_call" in item]
    reply, *others = call.output.messages
    if not reply.calls:
        reply = dataclasses.replace(reply, parts=(*reply.parts, *asked))
    output = dataclasses.replace(call.output, messages=[reply, *others])
    return dataclasses.replace(call, output=output)


def _overwritten(record: RecordReader) -> Iterator[Event]:
    """The caller's span, where each call wrote its attributes over those of the one before."""
    last = genai.read_as(record, ModelCall(origin=record.origin))
    record.attributes.skip("gen_ai.completion.", "llm.request.")
    yield Wrapper(origin=record.origin, echoes=tuple(filter(None, (last.input, last.output))))
    yield Loss(
        origin=record.origin,
        reason="missing_model_call",
        detail="LiteLLM wrote each call over the one before, so failed or streamed calls are lost.",
        fix="Set USE_OTEL_LITELLM_REQUEST_SPAN=true.",
    )


def _raw_call(record: RecordReader) -> Iterator[Event]:
    request: dict[str, Any] = {}
    response: dict[str, Any] = {}
    for key in record.attributes.keys_under("llm."):
        if not (found := _RAW_KEY.fullmatch(key)):
            continue
        value = _raw_value(record, key)
        if isinstance(value, str) and value.startswith(("[{'", "{'")):
            detail = f"{key[:200]} breaks off at {len(value):,} characters."
            yield Loss(origin=record.origin, reason="cut_upstream", detail=detail)
        else:
            body = response if response or found[1] in _RESPONSE_STARTS else request
            body[found[1]] = value
    if response and "model" in request:  # the one key holds both, and the response's came last
        response["model"] = request.pop("model")
    has_history = any(request.get(name) is not None for name in _HISTORIES)
    if not (has_history or response) or "data" in request:  # an embedding's vectors
        record.details |= {name: jsontext.as_text(v) for name, v in (request | response).items()}
        return
    asked, answered = (
        jsontext.dump(body).encode() if body else None for body in (request, response)
    )
    call = record.call_of_bodies(asked, answered, "request", "response")
    yield dataclasses.replace(call, facts=call.facts | Facts(has_body=has_history))


def _raw_value(record: RecordReader, key: str) -> Any:
    text = record.attributes.peek(key) or ""
    if text.startswith(("[", "{")) and (value := reprs.parse(text)) is not None:
        record.attributes.raw(key)  # the call keeps all of its text
        return value
    return record.attributes.get(key)


def finish(events: list[Event]) -> Iterator[Event]:
    with_raw = {event.origin.parent_id for event in events if isinstance(event, _RawSpan)}
    for event in events:
        if isinstance(event, _RawSpan):
            continue
        yield event
        origin = event.origin
        is_answered = isinstance(event, ModelCall) and event.output and not event.error
        if is_answered and origin.source.name == _CALL_SPAN and origin.span_id not in with_raw:
            detail = f"The call's {_RAW_SPAN} span, which has any reasoning, never arrived."
            yield Loss(origin=origin, reason="missing_model_call", detail=detail)


DIALECT = Dialect(
    "litellm",
    owns,
    read,
    Keys(
        words=f"{_CALL_SPAN} {_RAW_SPAN}",
        content="llm.*.messages llm.*.choices",
        metadata="""litellm.* metadata.* hidden_params error.* gen_ai.cost.* llm.request.type
            llm.is_streaming llm.user""",
    ),
    replaces=("genai", "openllmetry"),
    finish=finish,
    placeholder="redacted-by-litellm",
    fixes={"content_not_captured": "Leave litellm.turn_off_message_logging off."},
)
