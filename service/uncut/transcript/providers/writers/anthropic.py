"""A request to Anthropic's Messages API."""

from collections.abc import Iterable

from uncut.transcript.messages import Call, File, Message, Part, Reasoning, Text
from uncut.transcript.providers.writers.draft import (
    Json,
    RequestDraft,
    encoded,
    media_type,
    present,
    url_of,
)

_PORTABLE = ("max_tokens", "temperature", "top_p", "top_k", "stop_sequences")
_NATIVE = ("thinking", "output_config", "context_management", "service_tier", "cache_control")
_DEFAULT_MAX_TOKENS = 4096


def write(draft: RequestDraft) -> Json:
    system = _content(_blocks(draft, draft.system()))
    body = {"model": draft.model} | present({"system": system or None})
    turns = draft.turns("assistant", "content", lambda message: _message(draft, message))
    tools = draft.tools(_tool, "strict", "defer_loading", "input_examples")
    body |= present({"messages": turns, "tools": tools or None, "tool_choice": _choice(draft)})
    body |= draft.settings({name: name for name in _PORTABLE}, _NATIVE)
    if draft.is_native and isinstance(betas := draft.take("betas"), list):
        draft.note(f"Send the header anthropic-beta: {','.join(map(str, betas))[:500]}")
    if "max_tokens" not in body:
        thinking = body.get("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
        body["max_tokens"] = _DEFAULT_MAX_TOKENS + (budget if isinstance(budget, int) else 0)
        draft.note(f"max_tokens is required and was not recorded: {body['max_tokens']} is set.")
    return body


def _tool(tool: Json) -> Json:
    schema = tool.pop("parameters", {"type": "object"})
    return tool | {"input_schema": schema}


def _choice(draft: RequestDraft) -> Json | None:
    mode, name = draft.tool_choice()
    choice: Json = {"type": "tool" if name else "any" if mode == "required" else mode, "name": name}
    if draft.take("parallel_tool_calls") is False and mode != "none":
        choice |= {"type": choice["type"] or "auto", "disable_parallel_tool_use": True}
    return present(choice) or None


def _message(draft: RequestDraft, message: Message) -> list[Json]:
    # Some instrumentations list the calls before the text. The API's own order is the reverse.
    blocks = _blocks(draft, sorted(message.parts, key=lambda part: isinstance(part, Call)))
    if message.role != "tool":
        return blocks
    if not message.is_error:
        draft.may_lack("a result's is_error")
    result = {"type": "tool_result", "tool_use_id": message.call_id, "content": _content(blocks)}
    return [result | ({"is_error": True} if message.is_error else {})]


def _content(blocks: list[Json]) -> str | list[Json]:
    is_one_text = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
    return str(blocks[0]["text"]) if is_one_text else blocks or ""


def _blocks(draft: RequestDraft, parts: Iterable[Part]) -> list[Json]:
    return [block for part in parts if (block := _block(draft, part))]


def _block(draft: RequestDraft, part: Part) -> Json | None:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Call):
        arguments = draft.arguments(part)
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
    if isinstance(part, Reasoning) and draft.is_native and part.encrypted:
        return {"type": "redacted_thinking", "data": part.encrypted}
    if isinstance(part, Reasoning) and draft.is_native and part.signature:
        return {"type": "thinking", "thinking": part.text, "signature": part.signature}
    if isinstance(part, File) and url_of(part):
        source = {"type": "base64", "media_type": media_type(part), "data": encoded(part)}
        source = source if part.data else {"type": "url", "url": str(part.uri)}
        if media_type(part).startswith("image/"):
            return {"type": "image", "source": source}
        if media_type(part) == "application/pdf":
            return present({"type": "document", "source": source, "title": part.name})
    if (block := draft.own_block(part)) is None:
        draft.leave_out(part)
    return block
