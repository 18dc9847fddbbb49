"""Compares requests to model APIs, and checks their shapes, without Uncut's own readers."""

import json
from functools import cache

import anthropic.types
import openai.types.chat
import openai.types.responses
from pydantic import TypeAdapter

# These say how a request is carried, stored or billed. They change nothing that a model sees.
TRANSPORT = {"stream", "stream_options", "store", "include", "metadata", "client_metadata", "user"}
DATA = {"input_schema", "parameters", "parametersJsonSchema", "args", "response"}
TYPES = {
    "openai": {
        "messages": openai.types.chat.ChatCompletionMessageParam,
        "tools": openai.types.chat.ChatCompletionToolUnionParam,
        "tool_choice": openai.types.chat.ChatCompletionToolChoiceOptionParam,
    },
    "responses": {
        "input": openai.types.responses.ResponseInputItemParam,
        "tools": openai.types.responses.ToolParam,
        "tool_choice": openai.types.responses.response_create_params.ToolChoice,
    },
    "anthropic": {
        "messages": anthropic.types.MessageParam,
        "tools": anthropic.types.ToolUnionParam,
        "tool_choice": anthropic.types.ToolChoiceParam,
        "thinking": anthropic.types.ThinkingConfigParam,
    },
}


def api_of(request):
    if "contents" in request or "input" in request:
        return "gemini" if "contents" in request else "responses"
    is_anthropic = "system" in request or any("input_schema" in t for t in request.get("tools", ()))
    return "anthropic" if is_anthropic else "openai"


def normal(request):
    """The same for two spellings that the API documents as meaning the same."""
    request = {key: value for key, value in request.items() if key not in TRANSPORT}
    if "instructions" in request:
        system = {"role": "system", "content": request.pop("instructions")}
        request["input"] = [system, *request["input"]]
    if "systemInstruction" in request:
        request["systemInstruction"] = request["systemInstruction"]["parts"]
    return _normal(request)


def _normal(node):
    if isinstance(node, list):
        return [_normal(item) for item in node]
    if not isinstance(node, dict):
        return node
    found, kind = {}, node.get("type")
    for key, value in node.items():
        key = "parametersJsonSchema" if key == "parameters_json_schema" else key
        is_item_id = key in ("id", "status") and ("role" in node or "call_id" in node)
        is_default = (key, value) in (("is_error", False), ("detail", "auto"), ("type", "message"))
        is_default |= (key.endswith("_penalty") and value == 0) or (key, value) == ("n", 1)
        is_default |= (key, value) == ("type", "custom") and "input_schema" in node
        if value in (None, "", [], {}) or key == "cache_control" or is_item_id or is_default:
            continue
        if key in ("content", "system", "output") and isinstance(value, str):
            value = [{"type": "text", "text": value}]
        if key == "arguments" and str(value).startswith("{") and str(value).endswith("}"):
            found[key] = json.loads(value) if isinstance(value, str) else value
        elif key == "type" and value in ("input_text", "output_text"):
            found[key] = "text"
        else:
            is_data = key in DATA or (key, kind) == ("input", "tool_use")
            found[key] = value if is_data else _normal(value)
    return found


def differences(ours, theirs, path=()):
    """The paths at which two values differ."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        pairs = [(key, ours.get(key), theirs.get(key)) for key in ours | theirs]
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        pairs = [(n, *pair) for n, pair in enumerate(zip(ours, theirs, strict=True))]
    else:
        return [] if ours == theirs else [path]
    return [found for key, a, b in pairs for found in differences(a, b, (*path, key))]


@cache
def _adapter(api, member):
    return TypeAdapter(TYPES[api][member])


def unknown_members(api, request):
    """The members of messages and tools that the API's own SDK does not know. Bad shapes raise."""
    found = set()
    for member in TYPES.get(api, {}).keys() & request.keys():
        value = request[member]
        for item in value if isinstance(value, list) else [value]:
            known = _unrolled(_adapter(api, member).validate_python(item))
            found |= {path[-1] for path in differences(known, item)}
    return found


def _unrolled(node):
    """pydantic checks an iterable only when it is read."""
    if isinstance(node, dict):
        return {key: _unrolled(value) for key, value in node.items()}
    is_iterable = hasattr(node, "__iter__") and not isinstance(node, str)
    return [_unrolled(item) for item in node] if is_iterable else node
