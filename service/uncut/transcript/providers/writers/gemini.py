"""A request to Gemini's generateContent."""

import re
from collections.abc import Iterable

from uncut.transcript.messages import Call, File, Message, Part, Reasoning, Text
from uncut.transcript.providers.writers.draft import (
    Json,
    RequestDraft,
    as_object,
    encoded,
    is_gemini_schema,
    media_type,
    present,
)

_PORTABLE = (
    *("temperature", "top_p", "top_k", "seed", "stop_sequences"),
    *("frequency_penalty", "presence_penalty"),
)
_RENAMED = {"max_tokens": "max_output_tokens", "choice.count": "candidate_count"}
_NATIVE = (
    *("thinking_config", "response_mime_type", "response_schema", "response_json_schema"),
    *("response_modalities", "safety_settings"),
)


def write(draft: RequestDraft) -> Json:
    draft.note(f"This API takes the model in its URL: {draft.model or 'MODEL'}:generateContent.")
    turns = draft.turns("model", "parts", lambda message: _message(draft, message))
    calls = [call for message in draft.messages for call in message.calls]
    if calls and not (draft.is_native and any(call.signature for call in calls)):
        draft.note("No call has a thoughtSignature, which Gemini's thinking models want back.")
    if any(message.role == "assistant" and message.text for message in draft.messages):
        draft.may_lack("a text's mark as a thought")
    settings = draft.settings({name: name for name in _PORTABLE} | _RENAMED, _NATIVE)
    config = _camel_case(settings)
    if isinstance(config.get("thinkingConfig"), dict):
        config["thinkingConfig"] = _camel_case(config["thinkingConfig"])
    instruction = _parts(draft, draft.system())
    body = {
        "systemInstruction": instruction and {"parts": instruction},
        "tools": _tools(draft),
        "toolConfig": _tool_config(draft),
        "safetySettings": config.pop("safetySettings", None),
        "generationConfig": config,
    }
    return {"contents": turns} | {name: value for name, value in body.items() if value}


def _camel_case(members: Json) -> Json:
    """Google's Python library records its own names for the API's."""
    return {re.sub("_(.)", lambda m: m[1].upper(), k): v for k, v in present(members).items()}


def _tools(draft: RequestDraft) -> list[Json]:
    tools = draft.tools(_declaration)
    functions = [tool for tool in tools if "name" in tool]
    built_in = [_camel_case(tool) for tool in tools if "name" not in tool]
    return ([{"functionDeclarations": functions}] if functions else []) + built_in


def _declaration(tool: Json) -> Json:
    schema = tool.pop("parameters", None)
    key = "parameters" if is_gemini_schema(schema) else "parametersJsonSchema"
    return present(tool | {key: schema})


def _tool_config(draft: RequestDraft) -> Json | None:
    mode, name = draft.tool_choice()
    if mode is None:
        return None
    config = {"mode": "ANY" if mode == "required" else mode.upper()}
    return {"functionCallingConfig": config | ({"allowedFunctionNames": [name]} if name else {})}


def _message(draft: RequestDraft, message: Message) -> list[Json]:
    if message.role != "tool":
        return _parts(draft, message.parts)
    response = as_object(message.text) if message.is_structured else None
    if response is None:
        response = {"error" if message.is_error else "output": message.text}
        if draft.is_native:
            draft.note("A result was recorded as text, and not as the `response` that held it.")
    call = draft.call_of(message)
    named = {"id": message.call_id, "name": message.name or (call and call.name)}
    rest = _parts(draft, (part for part in message.parts if not isinstance(part, Text)))
    return [{"functionResponse": present(named) | {"response": response}}, *rest]


def _parts(draft: RequestDraft, parts: Iterable[Part]) -> list[Json]:
    return [block for part in parts if (block := _part(draft, part))]


def _part(draft: RequestDraft, part: Part) -> Json | None:
    signature = getattr(part, "signature", None) if draft.is_native else None
    signed = present({"thoughtSignature": signature})
    if isinstance(part, Text):
        return {"text": part.text} | signed
    if isinstance(part, Reasoning) and (part.text or signed):
        return {"text": part.text, "thought": True} | signed
    if isinstance(part, Call):
        call = {"id": part.id, "name": part.name, "args": draft.arguments(part)}
        return {"functionCall": present(call)} | signed
    if isinstance(part, File) and part.data:
        return {"inlineData": {"mimeType": media_type(part), "data": encoded(part)}}
    if isinstance(part, File) and (part.uri or "").startswith(("http://", "https://", "gs://")):
        return {"fileData": present({"mimeType": part.media_type, "fileUri": part.uri})}
    if (block := draft.own_block(part)) is None:
        draft.leave_out(part)
    return block
