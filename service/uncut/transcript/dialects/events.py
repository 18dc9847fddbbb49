"""The older GenAI events, one per message: as log records, and as Strands' span events."""

import dataclasses
from typing import Any

from uncut.transcript import jsontext
from uncut.transcript.dialects import genai
from uncut.transcript.dialects.common import Reading, word
from uncut.transcript.jsontext import NOT_JSON
from uncut.transcript.messages import Flaw, Message, MessageRole, Side, not_captured
from uncut.transcript.providers import shapes
from uncut.transcript.records import Attributes, Event

_CHOICE = "gen_ai.choice"
_ROLES: dict[str, MessageRole] = {
    "gen_ai.system.message": "system",
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    "gen_ai.tool.message": "tool",
    _CHOICE: "assistant",
}


def read(reading: Reading) -> None:
    if reading.record.is_span:
        _read_span_events(reading)
        _read_content_events(reading)
    elif reading.record.name in _ROLES:
        _read_log(reading)


def _read_log(reading: Reading) -> None:
    record, seen = reading.record, reading.seen
    body, record.body = record.body, None
    if body is None:
        messages = _of_attributes(reading, record.name, record.attributes)
    else:
        content = jsontext.as_text(body).encode()
        messages = reading.histories.once(record.name, content, lambda: _of_body(record.name, body))
    seen.claim("model")
    seen.is_piece = True
    seen.offer("output" if record.name == _CHOICE else "input", Side(list(messages)))
    genai.read_facts(reading)


def _of_body(name: str, body: Any) -> list[Message]:
    role = _ROLES[name]
    if isinstance(body, str):
        parsed = jsontext.parse(body)
        if parsed is NOT_JSON and body.startswith('{"'):
            return shapes.cut_off(role, body)
        body = parsed if isinstance(parsed, dict) else {"content": body}
    if not isinstance(body, dict):
        return shapes.read_or_raw(body, role)
    if name == _CHOICE:
        body = body.get("message", {})
        if not isinstance(body, dict):
            body = {"content": body}
    if role == "assistant" and body.keys() <= {"role"}:
        return [Message(role, (not_captured("The text of an assistant message"),))]
    messages = shapes.read_or_raw({**body, "role": body.get("role") or role}, role)
    if name == "gen_ai.assistant.message" and "content" not in body:
        return [dataclasses.replace(message, may_lack_text=True) for message in messages]
    return messages


def _of_attributes(reading: Reading, name: str, attributes: Attributes) -> list[Message]:
    keys = ("gen_ai.event.content", "role", "content", "message", "id", "tool_calls")
    found = [(key, value) for key in keys if (value := attributes.raw(key))]
    attributes.skip("finish_reason", "index")

    def convert() -> list[Message]:
        if "gen_ai.event.content" in attributes:
            return _of_body(name, attributes.get("gen_ai.event.content"))
        message = {"role": _ROLES[name]} | {key: attributes.get(key) for key, _ in found}
        if "message" in message:
            message["content"] = message.pop("message")
        if "content" not in message and "tool_calls" not in message:
            return _of_body(name, message)
        return shapes.read_encoded(message, _ROLES[name])

    content = b"".join(
        b"%b %d " % (k.encode(), v.end - v.start) + attributes.view(v) for k, v in found
    )
    return list(reading.histories.once(f"event {name}", content, convert))


def _read_span_events(reading: Reading) -> None:
    seen = reading.seen
    events = [event for event in reading.record.events if event.name in _ROLES]
    if not events:
        return
    if seen.kind == "tool":
        _read_tool_events(reading, events)
        return
    seen.claim("model")
    genai.read_facts(reading)
    inputs, outputs = Side(), Side()
    for name, attributes, _ in events:
        side = outputs if name == _CHOICE else inputs
        if name == _CHOICE:
            seen.facts.fill(finish_reason=word(attributes.get("finish_reason")))
        side.messages += _of_attributes(reading, name, attributes)
        if results := attributes.text("tool.result"):
            seen.echoes.append(
                Side(shapes.read_encoded({"role": "tool", "content": results}, "tool"))
            )
    choices = sum(event.name == _CHOICE for event in events)
    seen.has_choices |= choices > 1
    if seen.dropped_events:
        detail = f"The sender dropped {seen.dropped_events:,} of the span's message events."
        # The choice comes last, so if it is there the limit took the oldest.
        inputs.flaw, inputs.ends_whole = Flaw("dropped_events", detail), choices > 0
        inputs.ends_whole |= seen.kind == "agent"  # whose events repeat those of its calls
        seen.dropped_events = 0
    seen.offer("input", inputs if inputs.messages or inputs.flaw else None)
    seen.offer("output", outputs if choices else None)


def _read_tool_events(reading: Reading, events: list[Event]) -> None:
    """On a tool's span, `gen_ai.tool.message` is the arguments and the choice is the result."""
    seen = reading.seen
    for name, attributes, _ in events:
        attributes.skip("role")
        seen.call_id = attributes.text("id") or seen.call_id
        if name != _CHOICE:
            seen.arguments = attributes.text("content") or seen.arguments
        else:
            reading.read_result("message", is_json=True, holder=attributes)
    if reading.attributes.text("gen_ai.tool.status", "tool.status") == "error":
        seen.error = seen.error or "failed"


def _read_content_events(reading: Reading) -> None:
    """The first conventions had one event for the whole prompt and one for the completion."""
    for name, attributes, _ in reading.record.events:
        if name in ("gen_ai.content.prompt", "gen_ai.content.completion"):
            seen, histories = reading.seen, reading.histories
            seen.claim("model")
            seen.offer("input", histories.of_attribute(attributes, "gen_ai.prompt", "user"))
            reply = histories.of_attribute(attributes, "gen_ai.completion", "assistant")
            seen.offer("output", reply)
            genai.read_facts(reading)
