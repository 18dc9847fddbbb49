"""OpenInference: a call's request and response as JSON, and again as flattened attributes."""

from typing import Any

from uncut.transcript import jsontext
from uncut.transcript.dialects import flattened
from uncut.transcript.dialects.common import Reading, tools
from uncut.transcript.dialects.flattened import Tree, numbered, unflatten
from uncut.transcript.messages import Message, Side
from uncut.transcript.observations import Kind
from uncut.transcript.providers import shapes

_KINDS: dict[str, Kind] = {"LLM": "model", "TOOL": "tool", "AGENT": "agent", "CHAIN": "agent"}
_ECHOED_SETTINGS = ("temperature", "top_p", "max_output_tokens", "reasoning", "tool_choice")
_INPUT, _OUTPUT = "llm.input_messages.", "llm.output_messages."


def read(reading: Reading) -> None:
    seen, attributes = reading.seen, reading.attributes
    named = (attributes.text("openinference.span.kind") or "").upper()
    # The span's kind is set last, so it is among the first things that a limit takes.
    if not named and attributes.keys_under(_INPUT, _OUTPUT):
        named = "LLM"
    if named not in _KINDS or seen.kind not in ("other", _KINDS[named]):
        return
    seen.claim(_KINDS[named])
    attributes.skip("metadata", "tag.tags", "user.id")
    if seen.kind == "model":
        _read_model(reading)
    elif seen.kind == "tool":
        seen.tool_name = attributes.text("tool.name") or reading.record.name
        seen.call_id = attributes.text("tool.id", "tool_call.id")
        seen.arguments = attributes.text("input.value")
        attributes.skip("tool.description", "tool.parameters", "tool.json_schema")
        reading.read_result("output.value")
    else:
        if named == "AGENT":
            seen.agent = attributes.text("agent.name") or reading.record.name
        reading.read_wrapped("input", "input.value")
        reading.read_wrapped("output", "output.value")
        seen.echoes += filter(None, (_flat(reading, _INPUT), _flat(reading, _OUTPUT)))


def _read_model(reading: Reading) -> None:
    seen, attributes = reading.seen, reading.attributes
    parameters = reading.structure("llm.invocation_parameters")
    if isinstance(parameters, dict) and "created_at" in parameters:  # it is the response
        parameters = {key: parameters[key] for key in _ECHOED_SETTINGS if key in parameters}
    reading.read_parameters(parameters)
    request, response = reading.read_request("input.value"), reading.read_response("output.value")
    flat_input = None
    if _is_whole(request) and not _lacks_system(reading, request):
        attributes.skip(_INPUT)
        reading.groups.pop(_INPUT, None)
        seen.offer("input", request)
    else:
        flat_input = _flat(reading, _INPUT)
        _offer_both(reading, "input", flat_input, request)
    if _is_whole(response):
        attributes.skip(_OUTPUT)
        seen.offer("output", response)
    else:
        _offer_both(reading, "output", _flat(reading, _OUTPUT), response)
    if (
        flat_input is None
        and seen.dropped_attributes
        and _is_whole(request)
        and _is_whole(response)
    ):
        seen.remarks.append(
            f"The sender dropped {seen.dropped_attributes:,} attributes. input.value and "
            "output.value are whole and were used."
        )
        seen.dropped_attributes = 0
    elif flat_input and flat_input.flaw:
        seen.dropped_attributes = 0  # the input's flaw says it
    listed = numbered(unflatten(attributes.under("llm.tools."))).values()
    schemas = [_member(item, "tool").get("json_schema") for item in listed]
    seen.facts.fill(
        tools=tools(schemas) if schemas and not reading.record.dropped_attributes else None,
        request_model=attributes.text("llm.request.model_name"),
        response_model=attributes.text("llm.response.model_name"),
        provider=attributes.text("llm.provider", "llm.system"),
        finish_reason=attributes.text("llm.finish_reason"),
        input_tokens=attributes.integer("llm.token_count.prompt"),
        output_tokens=attributes.integer("llm.token_count.completion"),
    )
    # It starts as the model that was sent, and is overwritten if a response names one.
    name, facts = attributes.text("llm.model_name"), seen.facts
    if facts.request_model is None and facts.response_model is None:
        facts.request_model = name
    elif name != facts.request_model:
        facts.fill(response_model=name)


def _is_whole(side: Side | None) -> bool:
    """A framework's own objects, which read as raw or as bare text, do not count."""
    if side is None or side.flaw or not side.messages:
        return False
    return not any(message.role == "raw" or message.is_bare for message in side.messages)


def _lacks_system(reading: Reading, request: Side | None) -> bool:
    """OpenAI Agents leaves its instructions out of `input.value`."""
    attributes, first = reading.attributes, f"{_INPUT}0.message."
    has_one = reading.seen.system or (request and request.messages[0].role == "system")
    role = attributes.peek(first + "role")
    return not has_one and role == "system"


def _offer_both(reading: Reading, name: Any, flat: Side | None, whole: Side | None) -> None:
    reading.seen.offer(name, flat)
    if flat is None or (whole and whole.flaw):
        reading.seen.offer(name, whole)


def _flat(reading: Reading, prefix: str) -> Side | None:
    role = "user" if prefix == _INPUT else "assistant"
    return flattened.read_messages(reading, prefix, lambda tree: _message(tree, role))


def _member(tree: Tree, key: str) -> Tree:
    return tree[key] if isinstance(tree.get(key), dict) else tree


def _message(tree: Tree, role: Any) -> list[Message]:
    message = {"role": role, **_member(tree, "message")}
    if message.get("tool_call_id"):
        message["role"] = "tool"
    calls = numbered(message.get("tool_calls")).values()
    message["tool_calls"] = [_member(call, "tool_call") for call in calls]
    if "function_call_name" in message:
        arguments = message.pop("function_call_arguments_json", None)
        message["function_call"] = {"name": message.pop("function_call_name"), "input": arguments}
    contents = numbered(message.pop("contents", None)).values()
    if blocks := [_block(item) for item in contents]:
        text = message.get("content")
        is_repeat = text is None or any(text in jsontext.strings_in(block) for block in blocks)
        message["content"] = blocks if is_repeat else [text, *blocks]
    return shapes.read_encoded(message, role)


def _block(item: Tree) -> Tree:
    block = _member(item, "message_content")
    if "tool_call" in item:
        return {**_member(item, "tool_call"), "type": "tool_call"}
    return block
