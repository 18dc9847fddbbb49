"""The Vercel AI SDK's `ai.*` attributes."""

from uncut.transcript import jsontext
from uncut.transcript.dialects.common import Reading, settings
from uncut.transcript.histories import broken
from uncut.transcript.jsontext import NOT_JSON
from uncut.transcript.messages import Side
from uncut.transcript.providers import shapes

_WRAPPERS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")


def read(reading: Reading) -> None:
    seen, attributes = reading.seen, reading.attributes
    operation = attributes.text("ai.operationId") or reading.record.name
    if operation == "ai.toolCall":
        seen.claim("tool")
        seen.tool_name = attributes.text("ai.toolCall.name")
        seen.call_id = attributes.text("ai.toolCall.id")
        seen.arguments = attributes.text("ai.toolCall.args", "ai.toolCall.input")
        for key in ("ai.toolCall.result", "ai.toolCall.output"):
            reading.read_result(key, is_json=True)
    elif operation in _WRAPPERS:
        seen.claim("agent")
        seen.agent = attributes.text("ai.telemetry.functionId")
        seen.offer("input", reading.read_request("ai.prompt"))
        seen.offer("output", _reply(reading))
    elif operation.startswith(_WRAPPERS):
        seen.claim("model")
        seen.offer("input", reading.messages("ai.prompt.messages", "user"))
        seen.offer("output", _reply(reading))
        reading.read_tools(reading.document("ai.prompt.tools"))
        seen.facts.fill(
            request_model=attributes.text("ai.model.id"),
            response_model=attributes.text("ai.response.model"),
            response_id=attributes.text("ai.response.id"),
            provider=attributes.text("ai.model.provider"),
            finish_reason=attributes.text("ai.response.finishReason"),
            input_tokens=attributes.integer("ai.usage.inputTokens", "ai.usage.promptTokens"),
            output_tokens=attributes.integer("ai.usage.outputTokens", "ai.usage.completionTokens"),
            settings=settings(attributes.under("ai.settings.")),
        )
    else:
        return
    attributes.skip("ai.response.providerMetadata", "ai.schema")


def _reply(reading: Reading) -> Side | None:
    attributes = reading.attributes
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
