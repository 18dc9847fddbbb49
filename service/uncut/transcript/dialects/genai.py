"""OpenTelemetry's GenAI conventions as attributes of spans, span events and log records."""

from typing import Literal

from uncut.transcript.dialects.common import Reading, settings, tools, word
from uncut.transcript.observations import Kind
from uncut.transcript.records import Attributes

SIDES: dict[str, Literal["system", "input", "output"]] = {
    "gen_ai.system_instructions": "system",
    "gen_ai.input.messages": "input",
    "gen_ai.output.messages": "output",
}
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), "model"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "execute_event_loop_cycle"), "agent"),
    "execute_tool": "tool",
}
_NOT_CONVERSATION = ("embeddings", "embedding", "create_agent", "retrieval", "rerank")
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"


def read(reading: Reading) -> None:
    seen, attributes = reading.seen, reading.attributes
    holders = [attributes]
    holders += [event.attributes for event in reading.record.events if event.name == _DETAILS_EVENT]
    operation = attributes.text("gen_ai.operation.name") or ""
    if operation in _KINDS:
        seen.claim(_KINDS[operation])
    elif attributes.text("mcp.method.name") == "tools/call" or _says_tool(attributes):
        seen.claim("tool")
    elif operation not in _NOT_CONVERSATION and _says_model(holders):
        seen.claim("model")
    seen.agent = seen.agent or attributes.text("gen_ai.agent.name")
    if seen.kind == "tool":
        _read_tool(reading, holders)
    elif seen.kind != "other":
        for holder in holders:
            _read_messages(reading, holder)
        read_facts(reading)


def _says_tool(attributes: Attributes) -> bool:
    return "gen_ai.tool.call.result" in attributes or "gen_ai.tool.call.arguments" in attributes


def _says_model(holders: list[Attributes]) -> bool:
    keys = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.response.finish_reasons")
    return any(key in holder for holder in holders for key in keys)


def _read_messages(reading: Reading, holder: Attributes) -> None:
    histories, seen = reading.histories, reading.seen
    seen.offer("system", histories.of_attribute(holder, "gen_ai.system_instructions", "system"))
    seen.offer("input", histories.of_attribute(holder, "gen_ai.input.messages", "user"))
    seen.offer("output", histories.of_attribute(holder, "gen_ai.output.messages", "assistant"))


def read_facts(reading: Reading) -> None:
    attributes = reading.attributes
    reasons = attributes.get("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason")
    reading.seen.facts.fill(
        request_model=attributes.text("gen_ai.request.model"),
        response_model=attributes.text("gen_ai.response.model"),
        response_id=attributes.text("gen_ai.response.id"),
        provider=attributes.text("gen_ai.provider.name", "gen_ai.system"),
        finish_reason=word(reasons[-1] if isinstance(reasons, list) and reasons else reasons),
        input_tokens=attributes.integer("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        output_tokens=attributes.integer(
            "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"
        ),
        settings=settings(attributes.under("gen_ai.request.")),
        is_stateful=attributes.text("openai.api.type") == "responses",
    )
    reading.read_tools(reading.document("gen_ai.tool.definitions"))


def _read_tool(reading: Reading, holders: list[Attributes]) -> None:
    seen, attributes = reading.seen, reading.attributes
    seen.tool_name = seen.tool_name or attributes.text("gen_ai.tool.name")
    seen.call_id = seen.call_id or attributes.text("gen_ai.tool.call.id")
    seen.arguments = attributes.text("gen_ai.tool.call.arguments") or seen.arguments
    reading.read_result("gen_ai.tool.call.result")
    described = {"name": seen.tool_name, "description": attributes.text("gen_ai.tool.description")}
    if schema := attributes.text("gen_ai.tool.json_schema"):
        seen.facts.tools = tools([described | {"parameters": schema}])
    # Strands puts the call and its result where a model's input and output would be.
    for holder in holders:
        asked = reading.histories.of_attribute(holder, "gen_ai.input.messages", "assistant")
        answered = reading.histories.of_attribute(holder, "gen_ai.output.messages", "tool")
        for message in asked.messages if asked else ():
            seen.arguments = seen.arguments or next((c.arguments for c in message.calls), None)
        if answered and not seen.result and [m.role for m in answered.messages] == ["tool"]:
            seen.result = answered.messages[0]
        seen.echoes += filter(None, (asked, answered))
