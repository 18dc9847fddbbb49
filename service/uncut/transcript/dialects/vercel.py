"""The Vercel AI SDK's `ai.*` attributes."""

import dataclasses
from collections.abc import Iterator

from uncut.transcript import jsontext
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.dialects import genai
from uncut.transcript.events import Event, ModelCall, ToolRun, Wrapper
from uncut.transcript.histories import broken
from uncut.transcript.jsontext import NOT_JSON
from uncut.transcript.messages import Side
from uncut.transcript.providers import shapes
from uncut.transcript.providers.facts import Facts, facts_of_parameters
from uncut.transcript.reader import RecordReader

_WRAPPERS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_TOOL = "ai.toolCall"


def _operation(record: RecordReader) -> str:
    return record.attributes.peek("ai.operationId") or record.name


def read(record: RecordReader) -> Iterator[Event]:
    origin, attributes, operation = record.origin, record.attributes, _operation(record)
    found: Event
    if operation == _TOOL:
        found = ToolRun(
            origin=origin,
            call_id=attributes.text(f"{_TOOL}.id"),
            name=attributes.text(f"{_TOOL}.name"),
            arguments=attributes.text(f"{_TOOL}.args", f"{_TOOL}.input"),
            result=record.result(f"{_TOOL}.result", f"{_TOOL}.output", is_json=True),
        )
    elif operation in _WRAPPERS:
        prompt = record.model_call("ai.prompt", "")
        record.details |= prompt.extra
        found = Wrapper(
            origin=origin,
            agent=attributes.text("ai.telemetry.functionId"),
            system=prompt.system,
            input=prompt.input,
            output=_reply(record),
            facts=_facts(record),
        )
    else:
        history = record.messages("ai.prompt.messages", "user")
        facts = _facts(record) | record.tools("ai.prompt.tools")
        facts |= facts_of_parameters({"tool_choice": record.structure("ai.prompt.toolChoice")})
        found = ModelCall(origin=origin, input=history, output=_reply(record), facts=facts)
    yield genai.read_as(record, found)


def _facts(record: RecordReader) -> Facts:
    attributes = record.attributes
    return dataclasses.replace(
        facts_of_parameters(attributes.under("ai.settings.")),
        request_model=attributes.text("ai.model.id"),
        response_model=attributes.text("ai.response.model"),
        response_id=attributes.text("ai.response.id"),
        provider=attributes.text("ai.model.provider"),
        finish_reason=attributes.text("ai.response.finishReason"),
        input_tokens=attributes.integer("ai.usage.inputTokens", "ai.usage.promptTokens"),
        output_tokens=attributes.integer("ai.usage.outputTokens", "ai.usage.completionTokens"),
        cached_input_tokens=attributes.integer("ai.usage.cachedInputTokens"),
        reasoning_tokens=attributes.integer("ai.usage.reasoningTokens"),
    )


def _reply(record: RecordReader) -> Side | None:
    attributes = record.attributes
    text = attributes.text("ai.response.text", "ai.result.text", "ai.response.object")
    reasoning = attributes.text("ai.response.reasoning")
    listed = attributes.text("ai.response.toolCalls", "ai.result.toolCalls")
    if text is None and reasoning is None and listed is None:
        return None
    calls = jsontext.parse(listed or "[]")
    message = {"role": "assistant", "content": text, "reasoning": reasoning}
    if calls is NOT_JSON:
        whole = shapes.read_or_raw(message, "assistant")
        return broken("ai.response.toolCalls", listed or "", whole, listed or "")
    return Side(shapes.bare(shapes.read_or_raw({**message, "tool_calls": calls}, "assistant")))


DIALECT = Dialect(
    "vercel",
    lambda record: (name := _operation(record)) == _TOOL or name.startswith(_WRAPPERS),
    read,
    Keys(
        run="ai.telemetry.metadata.run_id",
        trial="ai.telemetry.metadata.trial_id",
        names=f"""ai.operationId ai.model.id ai.model.provider ai.response.id ai.response.model
            ai.response.finishReason {_TOOL}.id {_TOOL}.name""",
        numbers="ai.usage.* ai.settings.*",
        words=f"{' '.join(_WRAPPERS)} ai.generateText.doGenerate ai.streamText.doStream {_TOOL}",
        content=f"""ai.prompt ai.prompt.messages ai.response.text ai.response.toolCalls
            {_TOOL}.args {_TOOL}.result""",
        metadata="""ai.telemetry.* ai.request.headers.* ai.response.providerMetadata ai.schema*
            ai.response.timestamp ai.response.ms* ai.response.avg* ai.prompt.toolChoice
            ai.prompt.format ai.stream.* operation.name resource.name""",
    ),
    replaces=("genai",),
)
