"""The Langfuse SDK's observations."""

from uncut.transcript.dialects.common import Reading, tools
from uncut.transcript.messages import Message, Side
from uncut.transcript.observations import Kind

_PREFIX = "langfuse.observation."
_KINDS: dict[str, Kind] = {
    "generation": "model",
    "tool": "tool",
    **dict.fromkeys(("agent", "chain", "span"), "agent"),
}


def read(reading: Reading) -> None:
    seen, attributes = reading.seen, reading.attributes
    named = attributes.text(_PREFIX + "type") or ""
    if named not in _KINDS:
        return
    seen.claim(_KINDS[named])
    message = attributes.text(_PREFIX + "status_message")
    if attributes.text(_PREFIX + "level") == "ERROR":
        seen.error = seen.error or message or "failed"
    if seen.kind == "model":
        seen.offer("input", _without_tools(reading, reading.read_request(_PREFIX + "input")))
        seen.offer("output", reading.read_response(_PREFIX + "output"))
        reading.read_parameters(reading.structure(_PREFIX + "model.parameters"))
        reading.read_usage(reading.structure(_PREFIX + "usage_details"))
        # The SDK overwrites the model that was sent with the one that answered.
        model = attributes.text(_PREFIX + "model.name")
        seen.facts.fill(**{"request_model" if seen.error else "response_model": model})
    elif seen.kind == "tool":
        seen.tool_name = seen.tool_name or reading.record.name
        seen.arguments = seen.arguments or attributes.text(_PREFIX + "input")
        reading.read_result(_PREFIX + "output")
    else:
        seen.agent = seen.agent or (reading.record.name if named == "agent" else None)
        for prefix in (_PREFIX, "langfuse.trace."):
            reading.read_wrapped("input", prefix + "input")
            reading.read_wrapped("output", prefix + "output")


def _without_tools(reading: Reading, side: Side | None) -> Side | None:
    """The LangChain handler lists the tool definitions as messages after the real ones."""
    if side is None:
        return None
    end = len(side.messages)
    while end and _is_definition(side.messages[end - 1]):
        end -= 1
    if end < len(side.messages):
        reading.seen.facts.fill(tools=tools([message.text for message in side.messages[end:]]))
        side.messages = side.messages[:end]
    return side


def _is_definition(message: Message) -> bool:
    is_unasked = message.role == "tool" and message.call_id is None and message.is_structured
    return is_unasked and ('"parameters": ' in message.text or '"input_schema": ' in message.text)
