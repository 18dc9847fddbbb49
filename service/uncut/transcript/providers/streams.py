"""Puts a streamed reply back together, as the response that the API gives without streaming."""

import io
from collections.abc import Callable
from typing import Any

from uncut.transcript.jsontext import NOT_JSON, parse
from uncut.transcript.providers.blocks import Block, first

# The members whose text comes in pieces. A later chunk repeats or replaces any other.
_GROWING = frozenset((
    "content", "reasoning_content", "reasoning", "refusal", "arguments", "input", "text",
    "thinking", "signature", "partial_json", "transcript", "data",
))  # fmt: skip
# The response, and whether the stream reached its end.
Joined = tuple[Block, bool]


def join(chunks: Any) -> Joined | None:
    """None if these are not the chunks of one stream."""
    if not (isinstance(chunks, list) and chunks and all(isinstance(c, dict) for c in chunks)):
        return None
    joiner = next(filter(None, map(_joiner_of, chunks)), None)
    if joiner is None:
        return None
    try:
        return joiner(chunks)
    except (AttributeError, LookupError, TypeError, RecursionError):
        return None  # they only looked like chunks, and are shown as they are


def _joiner_of(chunk: Block) -> Callable[[list[Block]], Joined] | None:
    kind = str(chunk.get("type"))
    if kind.startswith("response."):
        return _responses
    if kind in ("message_start", "content_block_start"):
        return _anthropic
    if "candidates" in chunk or "promptFeedback" in chunk:
        return _gemini
    choices = chunk.get("choices")
    is_delta = isinstance(choices, list) and any("delta" in c for c in choices if type(c) is dict)
    return _chat if is_delta else None


def _grow(held: Block, delta: Block) -> None:
    for key, value in delta.items():
        if isinstance(value, str) and key in _GROWING:
            held.setdefault(key, io.StringIO()).write(value)
        elif isinstance(value, dict):
            _grow(held.setdefault(key, {}), value)
        elif isinstance(value, list):
            held.setdefault(key, []).extend(value)
        elif value not in (None, ""):
            held[key] = value


def _grown(held: Any) -> Any:
    if isinstance(held, dict):
        return {key: _grown(value) for key, value in held.items()}
    return held.getvalue() if isinstance(held, io.StringIO) else held


def _chat(chunks: list[Block]) -> Joined:
    response: Block = {}
    for chunk in chunks:
        _grow(response, chunk)
    choices = _by_index(response.get("choices", []))
    for choice in choices:
        message = {"role": "assistant"} | choice.pop("delta", {}) | choice.get("message", {})
        choice["message"] = message | {"tool_calls": _by_index(message.get("tool_calls", []))}
    has_ended = bool(choices) and all(choice.get("finish_reason") for choice in choices)
    return _grown(response) | {"choices": choices}, has_ended


def _by_index(deltas: list[Block]) -> list[Block]:
    """Some servers give every call the index 0, so a new id starts a new one too."""
    items: list[Block] = []
    latest: dict[int, Block] = {}
    for delta in deltas:
        index = delta.get("index") or 0
        held = latest.get(index)
        if held is None or (delta.get("id") and held.get("id") not in (None, delta["id"])):
            held = latest[index] = {}
            items.append(held)
        _grow(held, delta)
    return [_grown(item) for item in items]


def _responses(events: list[Block]) -> Joined:
    response: Block = {}
    items: dict[int, Block] = {}
    pieces: dict[int, list[str]] = {}
    has_ended = False
    for event in events:
        kind, index = event["type"], event.get("output_index", len(items))
        response = event.get("response") or response
        has_ended |= kind in ("response.completed", "response.incomplete", "response.failed")
        if kind == "error":
            response = response | {"error": event}
        elif kind == "response.output_item.done":
            items[index] = event["item"]
            pieces.pop(index, None)
        elif "output_index" in event and kind == "response.output_item.added":
            items[index] = event["item"]
        elif "output_index" in event and isinstance(event.get("delta"), str):
            pieces.setdefault(index, []).append(event["delta"])
    for index, texts in pieces.items():  # of the items that the stream broke off in
        item = items.get(index, {"role": "assistant"})
        member = "arguments" if "call_id" in item else "content"
        items[index] = item | {member: "".join(texts)}
    output = response.get("output") or [items[index] for index in sorted(items)]
    return response | {"output": output}, has_ended


def _anthropic(events: list[Block]) -> Joined:
    message: Block = {"type": "message", "role": "assistant"}
    blocks: dict[int, Block] = {}
    for event in events:
        kind = event["type"]
        if kind == "content_block_start":
            _grow(blocks.setdefault(event["index"], {}), event["content_block"])
        elif kind == "content_block_delta":
            delta = {key: value for key, value in event["delta"].items() if key != "type"}
            if "citation" in delta:
                delta["citations"] = [delta.pop("citation")]
            _grow(blocks.setdefault(event["index"], {}), delta)
        elif kind in ("message_start", "message_delta", "error"):
            rest = {key: event[key] for key in event.keys() - {"type", "message", "delta"}}
            _grow(message, (first(event, "message", "delta") or {}) | rest)
    content = [_grown(block) for block in blocks.values()]
    for block in content:
        if arguments := block.pop("partial_json", None):
            block["input"] = arguments if (value := parse(arguments)) is NOT_JSON else value
    return _grown(message) | {"content": content}, "stop_reason" in message


def _gemini(chunks: list[Block]) -> Joined:
    response: Block = {}
    for chunk in chunks:  # each repeats the usage so far
        response |= {key: value for key, value in chunk.items() if value is not None}
    candidates = _by_index([item for chunk in chunks for item in chunk.get("candidates") or []])
    for candidate in candidates:
        content = {"role": "model"} | candidate.get("content", {})
        candidate["content"] = content | {"parts": _joined_parts(content.get("parts", []))}
    ends = [first(candidate, "finishReason", "finish_reason") for candidate in candidates]
    return response | {"candidates": candidates}, bool(ends) and all(ends)


def _joined_parts(parts: list[Block]) -> list[Block]:
    joined: list[Block] = []
    for part in parts:
        last = joined[-1] if joined else {}
        if not isinstance(part.get("text"), str):
            joined.append(part)
            continue
        is_open = isinstance(last.get("text"), io.StringIO) and not last.get("thoughtSignature")
        if not is_open or bool(last.get("thought")) != bool(part.get("thought")):
            joined.append({})
        _grow(joined[-1], part)
    return [_grown(part) for part in joined]
