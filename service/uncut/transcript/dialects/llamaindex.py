"""LlamaIndex under OpenInference.

Every method of a model has an LLM span, though only the innermost has the call's messages. The
reasoning is in none of those messages. It is in the objects that the spans around them were given
or returned, mostly as Python prints them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from uncut.transcript import jsontext, reprs, states
from uncut.transcript.dialect import Dialect
from uncut.transcript.dialects import openinference
from uncut.transcript.dialects.openinference import INPUT, OUTPUT
from uncut.transcript.events import Event, Loss, ModelCall, ToolRun
from uncut.transcript.messages import Reasoning, Side
from uncut.transcript.providers import shapes
from uncut.transcript.providers.facts import Facts, facts_of_parameters, word
from uncut.transcript.reader import RecordReader

_PARTS = f"{OUTPUT}0.message.contents."
_MESSAGE_START = re.compile(r"(?=ChatMessage\(role=<)")
# These report the limit that they send. Other models report a default that they do not.
_SEND_THEIR_LIMIT = ("openai", "anthropic")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Reply(Event):
    """A later copy of a reply, which is known by its text and the ids of its calls."""

    known_by: tuple[str, ...]
    reasoning: tuple[Reasoning, ...]
    facts: Facts


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _LacksPart(Event):
    """The numbering of a reply's parts has a hole, where the reasoning would be."""


def read(record: RecordReader) -> Iterator[Event]:
    kind = openinference.kind_of(record)
    given = jsontext.parse(record.attributes.peek("input.value") or "")
    given = given if isinstance(given, dict) else {}
    if kind == "TOOL":
        yield _tool_run(record, given)
    elif kind == "LLM" and "._prepare" not in record.name:
        if _lacks_part(record):
            yield _LacksPart(origin=record.origin)
        yield _model_call(record, given)
        yield from _later_copies(record, given)
    elif record.name.endswith(".parse_agent_output") and word(given.get("ev")):
        match reprs.parse(given["ev"]):
            case {"response": message, "raw": response}:
                yield from _reply(record, message, response)
    for key in record.attributes.keys_under("input.value", "output.value"):
        states.keep_for_search(record, key, _MESSAGE_START)
    record.attributes.skip("input.", "output.", "llm.", "retrieval.", "embedding.", "reranker.")


def _tool_run(record: RecordReader, given: dict[str, Any]) -> ToolRun:
    result = record.result("output.value")
    match record.structure("output.value"):
        case {"blocks": list(content), "tool_name": _} as output:
            result = shapes.result(content or "", is_error=output.get("is_error") is True)
    named = given.get("kwargs") if given.keys() == {"kwargs"} else None
    return ToolRun(
        origin=record.origin,
        name=record.attributes.text("tool.name") or record.name,
        arguments=record.arguments("input.value") if named is None else jsontext.dump(named),
        result=result,
    )


def _lacks_part(record: RecordReader) -> bool:
    keys = record.attributes.keys_under(_PARTS)
    numbers = {key.removeprefix(_PARTS).partition(".")[0] for key in keys}
    return numbers != set(map(str, range(len(numbers))))


def _model_call(record: RecordReader, given: dict[str, Any]) -> ModelCall:
    sent = openinference.flat_messages(record, INPUT)
    reply = openinference.flat_messages(record, OUTPUT)
    if sent is None and "llm.prompts" in record.attributes:  # a completion
        sent = record.messages("llm.prompts", "user")
        reply = record.messages("output.value", "assistant")
    stated = openinference.facts_of(record, Facts(), record.parsed.dropped_attributes > 0)
    # Its "invocation parameters" describe the model, and are not what was sent.
    limit = stated.settings.get("num_output") if stated.provider in _SEND_THEIR_LIMIT else None
    settings = {"max_tokens": limit} if isinstance(limit, int) and limit > 0 else {}
    settings |= {k: v for k, v in stated.settings.items() if k == "temperature"}
    facts = facts_of_parameters(given.get("kwargs")) | replace(stated, settings=settings)
    return ModelCall(origin=record.origin, input=sent, output=reply, facts=facts)


def _later_copies(record: RecordReader, given: dict[str, Any]) -> Iterator[_Reply]:
    match record.structure("output.value"):
        case {"message": message, "raw": response}:
            for reply in _reply(record, message, response):
                yield replace(reply, start_ns=record.origin.end_ns)
    history = given.get("messages")
    for text in reversed(history if isinstance(history, list) else []):
        if isinstance(text, str) and "ASSISTANT" in text[:50]:
            yield from _reply(record, reprs.parse(text), None)
            break


def _reply(record: RecordReader, message: Any, response: Any) -> Iterator[_Reply]:
    content = message.get("blocks") if isinstance(message, dict) else None
    if not isinstance(content, list):
        return

    def each(member: str) -> list[str]:
        return [b[member] for b in content if isinstance(b, dict) and word(b.get(member))]

    said = response if isinstance(response, dict) else {}
    yield _Reply(
        origin=record.origin,
        known_by=("\n".join(each("text")), *each("tool_call_id")),
        reasoning=tuple(map(Reasoning, each("content"))),
        facts=Facts(response_model=word(said.get("model")), response_id=word(said.get("id"))),
    )


def finish(events: list[Event]) -> Iterator[Event]:
    lacking = {event.origin for event in events if isinstance(event, _LacksPart)}
    yield from _lost_calls([event for event in events if isinstance(event, ModelCall)])
    # From the end, so that each call meets the first copy that came after it.
    copies: dict[tuple[str, ...], list[_Reply]] = defaultdict(list)
    for event in reversed(events):
        if isinstance(event, _Reply):
            copies[event.known_by].append(event)
        elif isinstance(event, ModelCall) and event.output and len(event.output.messages) == 1:
            yield from _completed(event, event.output, copies, event.origin in lacking)
        elif not isinstance(event, _LacksPart):
            yield event


def _completed(
    call: ModelCall, output: Side, copies: dict[tuple[str, ...], list[_Reply]], lacks_part: bool
) -> Iterator[Event]:
    reply, facts = output.messages[0], call.facts
    known_by = (reply.text, *(asked.id for asked in reply.calls if asked.id))
    # The nearest may be in the call's own history, and so be of an earlier reply like it.
    if later := [copy for copy in copies[known_by][-2:] if copy.start_ns > call.start_ns]:
        facts |= later[-1].facts
        if not reply.all(Reasoning):
            reply = replace(reply, parts=(*later[-1].reasoning, *reply.parts))
    yield replace(call, output=replace(output, messages=[reply]), facts=facts)
    if lacks_part and not reply.all(Reasoning):
        yield Loss(
            origin=call.origin,
            reason="content_not_captured",
            detail="A part of the reply, probably its reasoning, was not recorded.",
            fix="Call the model through an agent, or without streaming.",
        )


def _lost_calls(calls: list[ModelCall]) -> Iterator[Loss]:
    outer = {call.origin.parent_id for call in calls}
    for call in calls:
        is_empty = not (call.input or call.output or call.error or call.facts.finish_reason)
        if is_empty and call.origin.span_id not in outer:
            detail = f"The span inside {call.origin.source.name[:200]!r} never arrived."
            yield Loss(origin=call.origin, reason="missing_model_call", detail=detail)


DIALECT = Dialect(
    "llamaindex",
    lambda record: record.origin.scope == "openinference.instrumentation.llama_index",
    read,
    replaces=("genai", "openinference"),
    finish=finish,
    fixes={"content_not_captured": "Unset the OPENINFERENCE_HIDE_* variables."},
)
