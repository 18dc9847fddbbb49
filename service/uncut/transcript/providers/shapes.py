"""Reads a message in any of the shapes that end up in traces.

Any dialect may carry any shape: OpenTelemetry's parts, OpenAI's chat messages and Responses
items, and the blocks of Anthropic, Bedrock, Gemini, MCP, LangChain and Vercel AI.
"""

import base64
import dataclasses
import re
from collections.abc import Callable
from typing import Any

from uncut.transcript.jsontext import NOT_JSON, as_text, dump, parse
from uncut.transcript.messages import (
    Call,
    File,
    Flaw,
    Lost,
    Message,
    MessageRole,
    Part,
    Reasoning,
    Text,
    Unknown,
    not_captured,
)

Block = dict[str, Any]
Piece = Part | Message  # a tool result is a block to some and a message to others

_ROLES: dict[str, MessageRole] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_CONTENT_KEYS = ("parts", "content", "contents")
_REASONING_KEYS = ("reasoning_content", "reasoning")
_CALL_ID_KEYS = ("tool_call_id", "call_id", "toolCallId", "toolUseId", "tool_use_id", "id")
# Keys that hold no content, or repeat it.
_BOOKKEEPING = frozenset((
    "role", "type", "id", "index", "name", "status", "finish_reason", "stop_reason",
    "stop_sequence", "model", "usage", "phase", "cache_control", "logprobs", "providerOptions",
    "providerMetadata", "response_metadata", "usage_metadata", "example", "tool_call_chunks",
    "tool_call_id", "is_error", "parsed_output", "_meta",
))  # fmt: skip
_MESSAGE_KEYS = _BOOKKEEPING | {*_CONTENT_KEYS, *_REASONING_KEYS, "tool_calls", "function_call"}
_PLACEHOLDERS = frozenset(
    ("__REDACTED__", "<replaced>", "[REDACTED]", "<truncated due to size exceeding limit>")
)
_DATA_URL = re.compile(r"data:([^,;]{0,200})[^,]{0,200};base64,")
_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]{0,30}:|/[\w./-]{1,200}\.\w{1,5}$|@@@langfuseMedia:")
_LANGFUSE_TYPE = re.compile(r"@@@langfuseMedia:type=([^|]+)")
_BLOCKS_OPENING = re.compile(r'\[\{"(type|text|toolUse|toolResult|image|reasoningContent)": ?["{]')


def read_message(value: Any, role: MessageRole) -> list[Message] | None:
    """`role` is for a message that names none. None means that the value is no message."""
    if isinstance(value, str):
        return [Message(role, tuple(_text(value)))]
    if not isinstance(value, dict):
        return None
    value = _unwrap(value)
    given = value.get("role")
    if given is None and any(key in value for key in _CONTENT_KEYS):
        given = value.get("type") if _word(value.get("type")) in _ROLES else None
        given = role if "parts" in value else given
    if not isinstance(given, str):
        return _read_item(value, role)

    role = _ROLES.get(given.lower(), "user" if role == "raw" else role)
    content = _first(value, *_CONTENT_KEYS)
    thought = _first(value, *_REASONING_KEYS)
    pieces: list[Piece] = [Reasoning(as_text(thought))] if thought else []
    if role == "tool" and "parts" in value and _holds(_call, content):
        role = "assistant"  # Strands gives a tool's own call this role
    if role == "tool" and not _holds(_result_block, content):
        call_id, name = _word(_first(value, *_CALL_ID_KEYS)), _word(value.get("name"))
        found = result(content, call_id, name, _says_error(value))
        return [dataclasses.replace(found, parts=(*found.parts, *_leftovers(value)))]
    pieces += read_content(content)
    if not any(key in value for key in _CONTENT_KEYS) and role in ("system", "user"):
        pieces.append(not_captured(f"The text of a {role} message"))
    listed = value.get("tool_calls")
    calls = [*(listed if isinstance(listed, list) else [listed]), value.get("function_call")]
    inline = {piece.id for piece in pieces if isinstance(piece, Call)} - {None}
    for item in filter(None, calls):
        call = _call(item)[0] if isinstance(item, dict) else Unknown("tool_calls", as_text(item))
        if not (isinstance(call, Call) and call.id in inline):
            pieces.append(call)
    sent_as = given if given.lower() == "developer" or given.lower() not in _ROLES else None
    return _assemble(role, [*pieces, *_leftovers(value)], _word(value.get("name")), sent_as)


def read_or_raw(value: Any, role: MessageRole) -> list[Message]:
    messages = read_message(value, role)
    return [Message("raw", (Text(dump(value)),))] if messages is None else messages


def read_content(content: Any) -> list[Piece]:
    pieces: list[Piece] = []
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, str):
            pieces += _text(block)
        elif isinstance(block, dict) and (reader := _reader_of(block)):
            pieces += reader(block)
        elif block is not None:
            kind = _word(block.get("type")) if isinstance(block, dict) else None
            pieces.append(Unknown(kind or "part", dump(block)))
    return pieces


def read_encoded(message: Block, role: MessageRole) -> list[Message]:
    """A message whose content is one attribute: plain text, or a list of blocks as JSON."""
    content, is_cut = message.get("content"), False
    if isinstance(content, str) and content.startswith('[{"'):
        blocks = parse(content)
        if blocks is NOT_JSON:
            # A tool's own output may well be a list that the harness cut short.
            is_result = message.get("role") == "tool" and not content.startswith('[{"toolResult"')
            is_cut = not is_result and bool(_BLOCKS_OPENING.match(content))
        elif _holds(_result_block, blocks) or (
            message.get("role") != "tool" and are_blocks(blocks)
        ):
            return read_or_raw({**message, "content": blocks}, role)
    if is_cut:
        return cut_off(_ROLES.get(str(message.get("role")), role), str(content))
    found = read_or_raw(message, role)
    return bare(found) if isinstance(content, str | None) else found


def bare(messages: list[Message]) -> list[Message]:
    return [dataclasses.replace(message, is_bare=True) for message in messages]


def cut_off(role: MessageRole, text: str) -> list[Message]:
    flaw = Flaw("cut_upstream", f"A message is JSON that breaks off at {len(text):,} characters.")
    return [Message(role, (Text(text), Lost(flaw)))]


def are_blocks(value: Any) -> bool:
    return (
        isinstance(value, list)
        and all(isinstance(block, dict) for block in value)
        and any(_reader_of(block) for block in value)
    )


def result(
    value: Any, call_id: str | None = None, name: str | None = None, is_error: bool = False
) -> Message:
    """A tool's result. Text stays as it is, however much it looks like JSON."""
    if isinstance(value, str | None):
        return Message("tool", tuple(_text(value or "")), call_id, name, is_error)
    if isinstance(value, bytes):
        return Message("tool", (File(None, value),), call_id, name, is_error)
    if isinstance(value, list) and value and all(map(_is_result_block, value)):
        parts = tuple(piece for piece in read_content(value) if not isinstance(piece, Message))
        is_json = any("json" in block for block in value)
        return Message("tool", parts, call_id, name, is_error, is_structured=is_json)
    return Message("tool", (Text(dump(value)),), call_id, name, is_error, is_structured=True)


def _unwrap(value: Block) -> Block:
    """The message inside a choice, a Gemini candidate or LangChain's serialization."""
    if "role" in value:
        return value
    for key in ("message", "data", "kwargs", "content"):
        inner = value.get(key)
        if not isinstance(inner, dict):
            continue
        if "role" in inner or (key != "content" and _word(inner.get("type")) in _ROLES):
            return _unwrap(inner) if key == "message" else inner
        if key == "message" and "lc" in inner:
            return _unwrap(inner)
        if key == "message" and "finish_reason" in value:
            return {"role": "assistant", **inner}
    return value


def _read_item(value: Block, role: MessageRole) -> list[Message] | None:
    """A block that stands in a list of messages, as in OpenAI's Responses API."""
    kind = _word(value.get("type")) or ""
    if kind == "item_reference":
        flaw = Flaw("content_elsewhere", "An input item is only named: the provider holds it.")
        return [Message("raw", (Text(dump(value)), Lost(flaw)))]
    if not _reader_of(value) and not kind.endswith("_call"):
        return None
    pieces = read_content(value)
    by_model = kind.endswith("_call") or any(isinstance(p, Call | Reasoning) for p in pieces)
    return _assemble("assistant" if by_model else role, pieces, None, None)


def _assemble(
    role: MessageRole, pieces: list[Piece], name: str | None, given_role: str | None
) -> list[Message]:
    messages: list[Message] = []
    parts: list[Part] = []
    own: MessageRole = "user" if role == "tool" else role
    for piece in pieces:
        if isinstance(piece, Message):
            messages += [Message(own, tuple(parts), name=name)] if parts else []
            messages.append(piece)
            parts = []
        else:
            parts.append(piece)
    if parts or not messages:
        messages.append(Message(own, tuple(parts), name=name, given_role=given_role))
    return messages


def _leftovers(block: Block, known: frozenset[str] = _MESSAGE_KEYS) -> list[Part]:
    parts: list[Part] = []
    for key, value in block.items():
        if key == "additional_kwargs" and isinstance(value, dict):
            parts += _leftovers(value, _BOOKKEEPING | {"tool_calls", "function_call"})
        elif key not in known and value not in (None, "", [], {}):
            parts.append(Unknown(key, as_text(value)))
    return parts


def _first(block: Block, *keys: str) -> Any:
    return next((block[key] for key in keys if block.get(key) is not None), None)


def _word(value: Any) -> str | None:
    return str(value) if isinstance(value, str | int) and value != "" else None


def _says_error(block: Block) -> bool:
    return True in (block.get("is_error"), block.get("isError")) or block.get("status") == "error"


def _text(text: str) -> list[Part]:
    if len(text) < 50 and text in _PLACEHOLDERS:
        return [Text(text), not_captured("Text that a placeholder replaces")]
    return [Text(text)] if text else []


def _text_block(block: Block) -> list[Part]:
    keys = ("text", "content", "refusal")
    content = _first(block, *keys)
    rest = _leftovers(block, _BOOKKEEPING | {*keys, "thought"})
    if content is None:
        return rest if any(key in block for key in keys) else [not_captured("A text part"), *rest]
    text = as_text(content)
    return [*([Reasoning(text)] if block.get("thought") is True else _text(text)), *rest]


def _reasoning(block: Block) -> list[Part]:
    while isinstance(inner := _first(block, "reasoningContent", "reasoningText"), dict):
        block = inner
    texts = []
    for key in ("summary", "thinking", "reasoning", "text", "content"):
        value = block.get(key)
        if isinstance(value, str) and value.startswith('[{"') and '"summary_text"' in value:
            value = parsed if isinstance(parsed := parse(value), list) else value
        for item in value if isinstance(value, list) else [value]:
            texts.append(item.get("text", item) if isinstance(item, dict) else item)
    text = "\n".join(as_text(item) for item in texts if item)
    return [Reasoning(text, _word(block.get("signature")))]


def _call(block: Block) -> list[Part]:
    inner = _first(block, "function", "custom", "toolUse", "functionCall", "function_call")
    merged = {**block, **inner} if isinstance(inner, dict) else block
    arguments = _first(merged, "arguments", "input", "args", "action", "operation")
    name = _word(_first(merged, "name", "toolName", "tool_name", "type")) or ""
    call_id = _word(_first(merged, *_CALL_ID_KEYS))
    return [Call(call_id, name, "" if arguments is None else as_text(arguments))]


def _result_block(block: Block) -> list[Message]:
    inner = _first(block, "toolResult", "functionResponse", "function_response")
    block = inner if isinstance(inner, dict) else block
    keys = ("response", "result", "output", "content")
    value, is_error = _first(block, *keys), _says_error(block)
    if block.get("type") == "tool-result" and isinstance(value, dict) and "value" in value:
        value, is_error = value["value"], is_error or str(value.get("type")).startswith("error")
    call_id, name = _word(_first(block, *_CALL_ID_KEYS)), _word(_first(block, "name", "toolName"))
    if not any(key in block for key in keys) and block.get("type") != "tool_result":
        return [Message("tool", (not_captured("A tool's result"),), call_id, name)]
    return [result(value, call_id, name, is_error)]


def _file(block: Block) -> list[Part]:
    merged = dict(block)
    nesting = ("image_url", "input_audio", "file", "image", "document", "video", "audio")
    for key in (*nesting, "image", "source", "inlineData", "inline_data", "fileData", "s3Location"):
        if isinstance(merged.get(key), dict):
            merged |= merged.pop(key)
    kinds = ("mime_type", "media_type", "mediaType", "mimeType")
    media_type = _word(_first(merged, *kinds))
    if not media_type and (ending := _word(merged.get("format"))):
        family = next((k for k in ("image", "video", "audio") if k in block), "application")
        media_type = f"{'audio' if 'input_audio' in block else family}/{ending}"
    places = ("content", "data", "bytes", "base64", "file_data", "image", "image_url", "url", "uri")
    content = _first(merged, *places, "fileUri", "file_uri")
    if merged.get("type") == "text" and isinstance(content, str):
        return [Text(content)]  # Anthropic's plain-text document
    if isinstance(content, bytes):
        return [File(media_type, content)]
    if not isinstance(content, str):
        rest = [] if content is None else [Unknown("file", dump(content))]
        return [File(media_type, None, _word(merged.get("file_id"))), *rest]
    if match := _DATA_URL.match(content):
        media_type, content = match[1] or media_type, content[match.end() :]
    elif _URI.match(content):
        named = _LANGFUSE_TYPE.match(content)
        return [File(named[1] if named else media_type, None, content)]
    try:
        encoded = "".join(content.split())
        return [File(media_type, base64.b64decode(encoded, b"-_", validate=True) or None)]
    except ValueError:
        rest = [] if content in _PLACEHOLDERS else [Unknown("file", content)]
        return [File(media_type, None), *rest]


def _json_block(block: Block) -> list[Part]:
    return [Text(dump(block["json"]))]


_Reader = Callable[[Block], list[Part] | list[Message]]
_READERS: list[tuple[_Reader, str, str]] = [
    # The reader, the `type`s that it reads, and the keys that mark its blocks when they have none.
    (_text_block, "text input_text output_text refusal", "text"),
    (_reasoning, "reasoning thinking redacted_thinking redacted-reasoning", "reasoningContent"),
    (
        _call,
        "tool_call tool_use tool-call function_call custom_tool_call computer_call "
        "local_shell_call shell_call apply_patch_call",
        "toolUse functionCall function_call",
    ),
    (
        _result_block,
        "tool_call_response tool_result tool-result function_call_output custom_tool_call_output "
        "computer_call_output local_shell_call_output shell_call_output apply_patch_call_output",
        "toolResult functionResponse function_response",
    ),
    (
        _file,
        "blob uri file image image_url input_image input_file input_audio audio video document "
        "binary media image-url audio-url video-url document-url image-data file-data",
        "image document video inlineData inline_data fileData",
    ),
    (_json_block, "", "json"),
]
_BY_TYPE = {kind: reader for reader, kinds, _ in _READERS for kind in kinds.split()}
_BY_KEY = {key: reader for reader, _, keys in _READERS for key in keys.split()}


def _reader_of(block: Block) -> _Reader | None:
    if "type" in block:
        return _BY_TYPE.get(_word(block["type"]) or "")
    return next((_BY_KEY[k] for k, v in block.items() if k in _BY_KEY and v is not None), None)


def _holds(reader: _Reader, content: Any) -> bool:
    return isinstance(content, list) and any(
        isinstance(block, dict) and _reader_of(block) is reader for block in content
    )


def _is_result_block(block: Any) -> bool:
    """Strict, since a tool's own data may have a `text` or a `type` too."""
    reader = _reader_of(block) if isinstance(block, dict) else None
    if reader is _file:
        return any(
            isinstance(p, File) and (p.data or "source" in dump(block)) for p in _file(block)
        )
    if reader is _text_block:
        others = {key for key, value in block.items() if value is not None} - {"text", "content"}
        has_text = isinstance(_first(block, "text", "content"), str)
        return has_text and others <= {"type", "cache_control", "annotations"}
    return reader is _json_block and len(block) == 1
