"""What pydantic-ai adds to the GenAI conventions, and the forms of its earlier releases."""

from uncut.transcript.dialects.common import Reading, tools
from uncut.transcript.messages import Side
from uncut.transcript.providers import shapes


def read(reading: Reading) -> None:
    seen, attributes = reading.seen, reading.attributes
    if "pydantic_ai.all_messages" in attributes or "all_messages_events" in attributes:
        seen.claim("agent")
        seen.agent = seen.agent or attributes.text("agent_name")
        for key in ("pydantic_ai.all_messages", "all_messages_events"):
            seen.offer("output", reading.messages(key, "user"))
        seen.offer("system", reading.messages("gen_ai.system_instructions", "system"))
        reading.read_wrapped("output", "final_result")
        attributes.skip("agent_name", "model_name")
    elif "tool_arguments" in attributes and "gen_ai.tool.name" in attributes:
        seen.claim("tool")
        seen.tool_name = attributes.text("gen_ai.tool.name")
        seen.call_id = attributes.text("gen_ai.tool.call.id")
        seen.arguments = attributes.text("tool_arguments")
        reading.read_result("tool_response")
    elif seen.kind == "model" and "model_request_parameters" in attributes:
        parameters = reading.document("model_request_parameters")
        if seen.facts.tools is None and parameters:
            listed = reading.structure("model_request_parameters")
            seen.facts.tools = tools(isinstance(listed, dict) and listed.get("function_tools"))
        _read_events(reading)
    if seen.kind != "other":
        attributes.skip("logfire.", "pydantic_ai.")


def _read_events(reading: Reading) -> None:
    """Version 1 kept the per-message events as one JSON list."""
    events = reading.structure("events")
    if not isinstance(events, list):
        reading.seen.offer("input", reading.messages("events", "user"))
        return
    inputs, outputs = Side(), Side()
    for event in events:
        if isinstance(event, dict):
            side = outputs if event.get("event.name") == "gen_ai.choice" else inputs
            message = {key: value for key, value in event.items() if "." not in key}
            side.messages += shapes.read_or_raw(message, "user")
    reading.seen.offer("input", inputs)
    reading.seen.offer("output", outputs if outputs.messages else None)
