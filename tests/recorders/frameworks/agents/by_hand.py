"""Agent loops for the libraries that only call the model."""

import inspect
import json

from script import SYSTEM, TASK


def schema(tool):
    names = list(inspect.signature(tool).parameters)
    properties = {name: {"type": "string"} for name in names}
    return {"type": "object", "properties": properties, "required": names}


def run(tools, name, arguments):
    try:
        return next(tool for tool in tools if tool.__name__ == name)(**arguments)
    except OSError as error:
        return f"Error: {error}"


def chat_loop(complete, tools):
    """`complete` takes a Chat Completions request, and returns the reply's message as a dict."""
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]
    offered = [
        {"type": "function", "function": {"name": tool.__name__, "parameters": schema(tool)}}
        for tool in tools
    ]
    while True:
        reply = complete(messages=list(messages), tools=offered, temperature=0.2, seed=412)
        if not reply.get("tool_calls"):
            return reply["content"]
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = run(tools, call["function"]["name"], json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def messages_loop(create, tools):
    messages = [{"role": "user", "content": TASK}]
    offered = [{"name": tool.__name__, "input_schema": schema(tool)} for tool in tools]
    thinking = {"type": "enabled", "budget_tokens": 1024}
    while True:
        reply = create(system=SYSTEM, messages=list(messages), tools=offered, thinking=thinking)
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return reply.content[-1].text
        results = [
            {"type": "tool_result", "tool_use_id": c.id, "content": run(tools, c.name, c.input)}
            for c in calls
        ]
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]


def joined(chunks):
    """The message that a Chat Completions stream adds up to."""
    deltas = [choice.delta for chunk in chunks for choice in chunk.choices]
    calls = [
        {"id": c.id, "type": "function", "function": c.function.model_dump(exclude_none=True)}
        for delta in deltas
        for c in delta.tool_calls or []
    ]
    text = "".join(delta.content or "" for delta in deltas)
    return {"role": "assistant", "content": text or None, "tool_calls": calls}
