"""A model call as a request to OpenAI's Chat Completions or Anthropic's Messages API."""

import base64
import itertools
from collections.abc import Iterator
from typing import Any

from uncut.errors import UsageError
from uncut.transcript import jsontext
from uncut.transcript.drafts import StepDraft
from uncut.transcript.gaps import STORE_GAPS, gap
from uncut.transcript.messages import Call, File, Flaw, Message, Reasoning, Text, Unknown
from uncut.transcript.reading import Transcript
from uncut.trials.model import Gap, Replay, RequestFormat

Json = dict[str, Any]
_SHARED_SETTINGS = {name: name for name in ("temperature", "top_p", "max_tokens")}
_SETTINGS = {
    "openai": _SHARED_SETTINGS
    | {name: name for name in ("seed", "frequency_penalty", "presence_penalty")}
    | {"stop_sequences": "stop", "choice.count": "n"},
    "anthropic": _SHARED_SETTINGS | {"top_k": "top_k", "stop_sequences": "stop_sequences"},
}
# These mean something only to the API that they were first sent to.
_NATIVE_SETTINGS = {
    "openai": ("tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
    "anthropic": ("tool_choice", "thinking", "output_config"),
}
_ANTHROPIC_MAX_TOKENS = 4096


def replay(transcript: Transcript, step: int, format: RequestFormat | None) -> Replay:
    if not 1 <= step <= len(transcript.calls):
        count = len(transcript.calls)
        raise UsageError(f"step must be 1 to {count}" if count else "the trial has no model calls")
    call = transcript.calls[step - 1]
    facts = call.call.facts
    native: RequestFormat = (
        "anthropic" if "anthropic" in (facts.provider or "").lower() else "openai"
    )
    format = format or native
    notes = list(_notes(transcript, call))
    request: Json = {"model": facts.request_model or facts.response_model}
    pairs = zip(call.messages, call.drafts, strict=True)
    messages = [draft.message if message.may_lack_text else message for message, draft in pairs]
    request |= _anthropic(messages) if format == "anthropic" else _openai(messages)

    names = _SETTINGS[format] | {
        name: name for name in _NATIVE_SETTINGS[format] if format == native
    }
    request |= {names[name]: value for name, value in facts.settings.items() if name in names}
    if left_out := sorted(facts.settings.keys() - names.keys()):
        notes.append(f"These settings have no place in this format: {', '.join(left_out)}.")
    if format == "anthropic" and "max_tokens" not in request:
        request["max_tokens"] = _ANTHROPIC_MAX_TOKENS
        notes.append(
            f"max_tokens is required and was not recorded: {_ANTHROPIC_MAX_TOKENS} is set."
        )
    if tools := facts.tools or transcript.tools_that_ran:
        request["tools"] = [_tool(tool, format) for tool in tools]
    return Replay(step, format, request, list(_gaps(transcript, call)), notes)


def _notes(transcript: Transcript, call: StepDraft) -> Iterator[str]:
    facts = call.call.facts
    if not facts.request_model:
        instead = "this is the one that answered" if facts.response_model else "fill it in"
        yield f"The model that was asked for was not recorded: {instead}."
    if not facts.settings:
        yield "No sampling settings were recorded."
    if facts.tools is None and transcript.tools_that_ran:
        yield "The call's tool definitions were not recorded: these are of the tools that ran."
    elif facts.tools is None and any(slot for c in transcript.calls for slot in c.reply.slots):
        yield "No tool definitions were recorded."
    if call.rebuilt:
        yield call.rebuilt
    has_history = any(message.role == "assistant" for message in call.messages)
    if facts.is_stateful and call.previous and not has_history:
        yield "The provider may have held earlier messages that this call did not send again."
    replied = [e for e in call.drafts if e.message.role == "assistant" and e.step is None]
    if replied or any(found.reason in STORE_GAPS for found in transcript.coverage.gaps):
        yield "Steps count the calls that are in the record, and some earlier ones may not be."
    kinds = {part.kind for message in call.messages for part in message.all(Unknown)}
    if kinds:
        yield f"Parts of these kinds are left out: {', '.join(sorted(kinds))[:500]}."


def _gaps(transcript: Transcript, call: StepDraft) -> Iterator[Gap]:
    flaws = [call.input_flaw]
    earlier = call
    while earlier.rebuilt and earlier.previous:
        earlier = earlier.previous
        flaws += [earlier.input_flaw, earlier.output_flaw]
    for message, draft in zip(call.messages, call.drafts, strict=True):
        flaws += message.flaws
        flaws += draft.flaws if message.is_bare and draft.step is None else []
        if message.role == "raw":
            flaws.append(Flaw("content_not_captured", "A message is in no known shape."))
        elif message.role == "tool" and draft.answers is None:
            flaws.append(Flaw("result_without_call", "A result's call is not in the record."))
    turn = transcript.steps[call.number - 1].turn
    for flaw in dict.fromkeys(filter(None, flaws)):
        yield gap(*flaw, turn, call.call.origin.source.ref)
    for found in transcript.coverage.gaps:
        if found.reason == "missing_model_call" and (found.turn or 0) < turn:
            yield found  # so this is not the call that the source would number so


def _tool(tool: Json, format: RequestFormat) -> Json:
    if "type" in tool:  # one of the provider's own
        return tool
    if format == "openai":
        return {"type": "function", "function": tool}
    described = {key: value for key, value in tool.items() if key != "parameters"}
    return described | {"input_schema": tool.get("parameters") or {"type": "object"}}


def _openai(messages: list[Message]) -> Json:
    listed: list[Json] = []
    for is_result, run in itertools.groupby(messages, lambda message: message.role == "tool"):
        files = []
        for message in run:
            if is_result:
                listed.append(
                    {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
                )
                files += _openai_blocks(message, with_text=False)
            elif message.role != "raw":
                listed.append(_openai_message(message))
        if files:  # this API takes none in a result
            listed.append({"role": "user", "content": files})
    return {"messages": listed}


def _openai_message(message: Message) -> Json:
    blocks = _openai_blocks(message, with_text=True)
    is_plain = len(blocks) <= 1 and not message.all(File)
    found: Json = {
        "role": "developer" if message.given_role == "developer" else message.role,
        "content": message.text if is_plain else blocks,
    }
    if message.calls:
        found["content"] = found["content"] or None
        found["tool_calls"] = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.name, "arguments": c.arguments or "{}"},
            }
            for c in message.calls
        ]
    return found | ({"name": message.name} if message.name else {})


def _openai_blocks(message: Message, with_text: bool) -> list[Json]:
    blocks: list[Json] = []
    for part in message.parts:
        if isinstance(part, Text) and with_text:
            blocks.append({"type": "text", "text": part.text})
        elif isinstance(part, File) and (part.data or _is_on_the_web(part)):
            kind, encoded = (
                part.media_type or "image/png",
                base64.b64encode(part.data or b"").decode(),
            )
            url = f"data:{kind};base64,{encoded}" if part.data else part.uri
            if kind.startswith("audio/") and part.data:
                audio = {"data": encoded, "format": kind[6:].replace("mpeg", "mp3")}
                blocks.append({"type": "input_audio", "input_audio": audio})
            elif kind.startswith("image/"):
                blocks.append({"type": "image_url", "image_url": {"url": url}})
            else:
                blocks.append({"type": "file", "file": {"filename": "file", "file_data": url}})
    return blocks


def _is_on_the_web(file: File) -> bool:
    return (file.uri or "").startswith(("http://", "https://"))


def _anthropic(messages: list[Message]) -> Json:
    listed: list[Json] = []
    for message in messages:
        blocks = _anthropic_blocks(message)
        if message.role == "tool":
            result: Json = {"type": "tool_result", "tool_use_id": message.call_id}
            result["content"] = blocks if message.all(File) or len(blocks) > 1 else message.text
            blocks = [result | ({"is_error": True} if message.is_error else {})]
        if message.role in ("system", "raw") or not blocks:
            continue
        role = "assistant" if message.role == "assistant" else "user"
        if listed and listed[-1]["role"] == role:
            listed[-1]["content"] += blocks
        else:
            listed.append({"role": role, "content": blocks})
    system = "\n".join(message.text for message in messages if message.role == "system")
    return ({"system": system} if system else {}) | {"messages": listed}


def _anthropic_blocks(message: Message) -> list[Json]:
    blocks: list[Json] = []
    # Some instrumentations list the calls before the text. The API's own order is the reverse.
    for part in sorted(message.parts, key=lambda part: isinstance(part, Call)):
        if isinstance(part, Text):
            blocks.append({"type": "text", "text": part.text})
        elif isinstance(part, Reasoning) and part.signature:  # the API refuses it without
            blocks.append({"type": "thinking", "thinking": part.text, "signature": part.signature})
        elif isinstance(part, Call):
            arguments = _object(part.arguments)
            blocks.append(
                {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
            )
        elif isinstance(part, File) and (part.data or _is_on_the_web(part)):
            kind, encoded = (
                part.media_type or "image/png",
                base64.b64encode(part.data or b"").decode(),
            )
            source = {"type": "base64", "media_type": kind, "data": encoded}
            blocks.append(
                {
                    "type": "image" if kind.startswith("image/") else "document",
                    "source": source if part.data else {"type": "url", "url": part.uri},
                }
            )
    return blocks


def _object(arguments: str) -> Json:
    value = jsontext.parse(arguments or "{}")
    value = jsontext.plain(value) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {"input": arguments}
