"""Reads the body of a request to a model API, or of its response."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from uncut.transcript import jsontext
from uncut.transcript.histories import Histories
from uncut.transcript.jsontext import NOT_JSON, Buffer, as_text
from uncut.transcript.messages import Flaw, Side
from uncut.transcript.providers import shapes, streams
from uncut.transcript.providers.blocks import Block, first
from uncut.transcript.providers.facts import (
    GROUPS,
    NOT_SETTINGS,
    Api,
    Facts,
    facts_of_parameters,
    facts_of_tools,
    facts_of_usage,
    snake_case,
    word,
)

# The settings whose values hold text. Any other member with text may be content.
_WORDED_SETTINGS = frozenset((
    "stop", "stop_sequences", "tool_choice", "function_call", "response_format", "text", "thinking",
    "reasoning", "reasoning_effort", "verbosity", "output_config", "service_tier", "truncation",
    "modalities", "betas", "prompt_cache_key", "cache_control", "context_management",
    "thinking_config", "tool_config", "safety_settings", "response_mime_type", "response_schema",
    "response_json_schema", "response_modalities",
))  # fmt: skip
_HISTORY_KEYS = ("messages", "contents", "input", "prompt")
_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")
_REPLY_KEYS = ("choices", "candidates", "output", "generations")
_USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata")
_API_OF_REPLIES: dict[str | None, Api] = {
    "choices": "openai",
    "candidates": "gemini",
    "output": "responses",
}


@dataclass(frozen=True)
class Body:
    messages: Side | None = None
    system: Side | None = None
    facts: Facts = field(default_factory=Facts)
    # The messages are alternatives, not one reply in several pieces.
    has_choices: bool = False
    # Members that may be content, and all others that are in no message or fact. Each is named
    # "KEY: MEMBER".
    extra: dict[str, str] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)
    # What a response says went wrong.
    error: str | None = None


def read_request(document: Buffer, histories: Histories, key: str) -> Body:
    """A provider's request, a list of messages, or a prompt. `key` names where it was found."""
    request = jsontext.members(document) or {}
    history = next((name for name in _HISTORY_KEYS if name in request), None)
    if history is None or "role" in request:
        return Body(histories.of_json(document, "user", key))
    messages = histories.of_json(request.pop(history), "user", key)
    groups = [name for name in request if snake_case(name) in GROUPS]
    for group in groups:
        inner = jsontext.members(request[group])
        if inner is not None and not inner.keys() & request.keys():
            del request[group]
            request |= inner
    request = {name: value for name, value in request.items() if value != b"null"}
    system = next((request.pop(name) for name in _SYSTEM_KEYS if name in request), None)
    facts = Facts(api=_api_of_request(history, request))
    if listed := request.get("tools"):
        facts |= histories.once("tool facts", listed, lambda: _read_tools(listed))
        if facts.tools is not None:
            del request["tools"]

    parameters, others, details = {}, [], {}
    for member, text in request.items():
        name, value = snake_case(member), jsontext.parse(text)
        is_known = name in _WORDED_SETTINGS or name in NOT_SETTINGS
        is_content = name in _HISTORY_KEYS or name in _SYSTEM_KEYS or not is_known
        if value is NOT_JSON or (is_content and any(jsontext.strings_in(value))):
            others.append(member)
            continue
        parameters[name] = value
        if name in NOT_SETTINGS and name != "model":
            details[f"{key}: {member}"] = as_text(value)
    # Gemini's has no model, which is named in the URL.
    has_body = "model" in parameters or (history == "contents" and bool(groups))
    facts |= Facts(has_body=has_body, other_members=others)
    return Body(
        messages,
        None if system is None else _read_system(system, histories, key),
        facts | facts_of_parameters(parameters),
        extra={f"{key}: {member}": jsontext.decode(request[member]) for member in others},
        details=details,
    )


def _read_tools(document: Buffer) -> Facts:
    return facts_of_tools(jsontext.parse(document))


def _read_system(document: Buffer, histories: Histories, key: str) -> Side:
    """Gemini's system instruction has the role `user`."""
    side = histories.of_json(document, "system", key)
    if not any(message.role == "user" for message in side.messages):
        return side
    messages = [dataclasses.replace(message, role="system") for message in side.messages]
    return histories.once(  # type: ignore[no-any-return]
        "system instruction", document, lambda: dataclasses.replace(side, messages=messages)
    )


def _api_of_request(history: str, request: dict[str, Buffer]) -> Api | None:
    """Chat Completions and Messages requests can look the same, and the response tells."""
    if history == "contents":
        return "gemini"
    return "responses" if history == "input" and "model" in request else None


def read_response(document: Buffer, histories: Histories, key: str) -> Body:
    """A provider's response, the chunks that it was streamed in, its messages, or its text."""
    response, flaw = jsontext.parse(document), None
    if joined := streams.join(response):
        response, has_ended = joined
        if not has_ended and not response.get("error"):
            flaw = Flaw("cut_upstream", f"{key} is a stream that stops before its end.")
    if not isinstance(response, dict):
        return Body(histories.of_json(document, "assistant", key))
    rest, facts = dict(response), _facts_of_response(response)
    error = as_text(rest.pop("error")) if rest.get("error") else _blockage(rest)
    name = next((n for n in _REPLY_KEYS if isinstance(rest.get(n), list)), None)
    if name:
        replies = [i for item in rest.pop(name) for i in (item if type(item) is list else [item])]
    elif isinstance(rest.get("output"), dict) and "message" in rest["output"]:  # Bedrock's
        replies = [rest.pop("output")]
    elif error and not shapes.read_message(rest, "assistant"):
        replies = []
    else:
        replies, rest = [rest], {}
    reason = first(replies[0], "finish_reason", "finishReason") if _has_object(replies) else None
    messages = [message for reply in replies for message in shapes.read_or_raw(reply, "assistant")]
    is_messages_api = response.get("type") == "message" and "model" in response
    api = "anthropic" if is_messages_api else _API_OF_REPLIES.get(name)
    return Body(
        Side(messages, flaw) if messages or not error else None,
        facts=Facts(api=api, finish_reason=word(reason)) | facts,
        has_choices=name != "output" and len(replies) > 1,
        details={f"{key}: {k}": as_text(v) for k, v in rest.items() if v not in (None, "", [], {})},
        error=error,
    )


def _blockage(response: Block) -> str | None:
    """Gemini refuses a prompt with HTTP 200 and no candidates."""
    feedback = first(response, "promptFeedback", "prompt_feedback")
    reason = first(feedback, "blockReason", "block_reason") if isinstance(feedback, dict) else None
    is_blocked = reason and not response.get("candidates")
    return f"The prompt was blocked: {as_text(reason)}" if is_blocked else None


def _has_object(replies: list[Any]) -> bool:
    return bool(replies) and isinstance(replies[0], dict)


def _facts_of_response(response: Block) -> Facts:
    usage = first(response, *_USAGE_KEYS)
    model = word(first(response, "model", "modelVersion", "model_version"))
    response_id = first(response, "id", "responseId", "response_id") if usage or model else None
    return facts_of_usage(usage) | Facts(
        response_model=model,
        response_id=word(response_id),
        finish_reason=word(first(response, "stop_reason", "stopReason")),
    )
