"""OpenLLMetry's flattened prompts and completions, and its workflow, task and tool spans."""

from typing import Any

from uncut.transcript.dialects import flattened, genai
from uncut.transcript.dialects.common import Reading, tools
from uncut.transcript.dialects.flattened import Tree, numbered, unflatten
from uncut.transcript.messages import Message
from uncut.transcript.providers import shapes


def read(reading: Reading) -> None:
    seen, attributes = reading.seen, reading.attributes
    entity = attributes.text("traceloop.span.kind")
    is_call = attributes.text("llm.request.type") in ("chat", "completion")
    if is_call or attributes.keys_under("gen_ai.prompt.0.", "gen_ai.completion.0."):
        seen.claim("model")
    elif entity in ("tool", "workflow", "task", "agent"):
        seen.claim("tool" if entity == "tool" else "agent")
    if seen.kind == "model":
        _read_model(reading)
    elif seen.kind == "tool" and entity:
        seen.tool_name = seen.tool_name or attributes.text("traceloop.entity.name")
        seen.arguments = seen.arguments or attributes.text("traceloop.entity.input")
        reading.read_result("traceloop.entity.output", is_json=True)
    elif entity:
        if entity == "agent":
            seen.agent = seen.agent or attributes.text("traceloop.entity.name")
        reading.read_wrapped("input", "traceloop.entity.input")
        reading.read_wrapped("output", "traceloop.entity.output")


def _read_model(reading: Reading) -> None:
    seen, attributes = reading.seen, reading.attributes
    seen.facts.fill(finish_reason=attributes.peek("gen_ai.completion.0.finish_reason"))
    prompt = flattened.read_messages(reading, "gen_ai.prompt.", lambda t: _message(t, "user"))
    reply = flattened.read_messages(
        reading, "gen_ai.completion.", lambda t: _message(t, "assistant")
    )
    if prompt and prompt.flaw:
        seen.dropped_attributes = 0  # the input's flaw says it
    if prompt and prompt.ends_whole and reply and reply.flaw:
        reply.flaw = None  # set last, it outlives the attributes that a limit evicts
    seen.offer("input", prompt)
    seen.offer("output", reply)
    # Before the flattened form, each was one value.
    seen.offer("input", reading.read_request("gen_ai.prompt"))
    seen.offer("output", reading.read_response("gen_ai.completion"))
    if functions := numbered(unflatten(attributes.under("llm.request.functions."))):
        seen.facts.fill(tools=tools(list(functions.values())))
    penalties = ("frequency_penalty", "presence_penalty", "top_k")
    reading.read_parameters({name: attributes.get(f"llm.{name}") for name in penalties})
    genai.read_facts(reading)


def _message(tree: Tree, role: Any) -> list[Message]:
    message = {"role": role, **tree, "tool_calls": list(numbered(tree.get("tool_calls")).values())}
    if "user" in message and "content" not in message:  # a text completion's prompt
        message["content"] = message.pop("user")
    if message["role"] == "thinking":
        message |= {"role": "assistant", "reasoning": message.pop("content", None)}
    return shapes.read_encoded(message, role)
