"""A request to OpenAI's Chat Completions API, which most other providers take as well."""

import itertools

from uncut.transcript.jsontext import plain
from uncut.transcript.messages import Call, File, Message, Part, Reasoning, Text
from uncut.transcript.providers.writers.draft import (
    Json,
    RequestDraft,
    encoded,
    media_type,
    present,
    url_of,
)

_PORTABLE = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
_PORTABLE_NAMES = {name: name for name in (*_PORTABLE, "parallel_tool_calls", "reasoning_effort")}
_NATIVE = (
    *("response_format", "verbosity", "logit_bias", "logprobs", "top_logprobs", "modalities"),
    *("service_tier", "prompt_cache_key", "web_search_options"),
)


def write(draft: RequestDraft) -> Json:
    body: Json = {"model": draft.model, "messages": _messages(draft)}
    if tools := draft.tools(lambda tool: {"type": "function", "function": tool}, "strict"):
        body["tools"] = tools
    mode, name = draft.tool_choice()
    choice = {"type": "function", "function": {"name": name}} if name else mode
    names = {"max_tokens": _limit_name(draft), "stop_sequences": "stop", "choice.count": "n"}
    return (
        body | present({"tool_choice": choice}) | draft.settings(_PORTABLE_NAMES | names, _NATIVE)
    )


def _limit_name(draft: RequestDraft) -> str:
    """OpenAI's reasoning models refuse the older name, and many other servers know no other."""
    sent_as = draft.facts.setting_names.get("max_tokens")
    if sent_as == "max_completion_tokens" or draft.own == "responses":
        return "max_completion_tokens"
    draft.may_lack("max_completion_tokens")
    return "max_tokens"


def _messages(draft: RequestDraft) -> list[Json]:
    listed: list[Json] = []
    for is_result, run in itertools.groupby(draft.messages, lambda m: m.role == "tool"):
        if is_result:
            listed += _results(draft, list(run))
        else:
            listed += [_message(draft, first, parts) for first, parts in _whole_replies(list(run))]
    return listed


def _whole_replies(messages: list[Message]) -> list[tuple[Message, list[Part]]]:
    """The Responses API lists a reply's reasoning, text and calls as separate items."""
    joined: list[tuple[Message, list[Part]]] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        is_reply = previous and previous.role == message.role == "assistant"
        if previous and is_reply and (previous.calls or not (previous.text and message.text)):
            joined[-1][1].extend(message.parts)
        else:
            joined.append((message, list(message.parts)))
    return joined


def _message(draft: RequestDraft, message: Message, parts: list[Part]) -> Json:
    is_developer = message.given_role == "developer"
    found: Json = {"role": "developer" if is_developer else message.role, "name": message.name}
    if message.role == "system" and not is_developer:
        draft.may_lack("developer as the system role")
    blocks = []
    for part in parts:
        if isinstance(part, Call):
            found.setdefault("tool_calls", []).append(_call(draft, part))
        elif isinstance(part, Reasoning) and part.member and draft.is_native:
            found[part.member] = part.text
            draft.may_lack(f"a reply's {part.member}")
        elif block := _block(draft, part):
            blocks.append(block)
    return present(found) | {"content": _content(blocks) or (None if "tool_calls" in found else "")}


def _call(draft: RequestDraft, call: Call) -> Json:
    if draft.is_native and "custom" in call.block:
        return dict(plain(call.block))
    function = {"name": call.name, "arguments": draft.arguments_text(call)}
    return {"id": call.id, "type": "function", "function": function}


def _results(draft: RequestDraft, messages: list[Message]) -> list[Json]:
    listed, files = [], []
    for message in messages:
        blocks = [block for part in message.parts if (block := _block(draft, part))]
        files += [block for block in blocks if block["type"] != "text"]
        content = _content([block for block in blocks if block["type"] == "text"])
        listed.append({"role": "tool", "tool_call_id": message.call_id, "content": content})
        if message.name and draft.is_native and draft.facts.has_body:
            listed[-1]["name"] = message.name
        if message.is_error and not draft.is_native:
            draft.leave_out("the error flag of a result")
    if files:
        draft.note("This format takes no files in a tool's result: they follow as a user message.")
        listed.append({"role": "user", "content": files})
    return listed


def _content(blocks: list[Json]) -> str | list[Json]:
    is_one_text = len(blocks) == 1 and blocks[0]["type"] == "text"
    return str(blocks[0]["text"]) if is_one_text else blocks or ""


def _block(draft: RequestDraft, part: Part) -> Json | None:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, File) and (url := url_of(part)):
        family, _, ending = media_type(part).partition("/")
        if family == "image":
            return {"type": "image_url", "image_url": present({"url": url, "detail": part.detail})}
        if part.data and family == "audio":
            audio = {"data": encoded(part), "format": ending.replace("mpeg", "mp3")}
            return {"type": "input_audio", "input_audio": audio}
        if part.data:
            return {"type": "file", "file": {"filename": part.name or "file", "file_data": url}}
    draft.leave_out(part)
    return None
