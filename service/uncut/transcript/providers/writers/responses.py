"""A request to OpenAI's Responses API."""

import itertools
from collections.abc import Iterator, Sequence

from uncut.transcript import jsontext
from uncut.transcript.messages import Call, File, Message, Part, Reasoning, Text
from uncut.transcript.providers.writers.draft import Json, RequestDraft, media_type, present, url_of

_PORTABLE = {name: name for name in ("temperature", "top_p", "parallel_tool_calls")}
_NATIVE = (
    *("reasoning", "text", "truncation", "top_logprobs", "max_tool_calls", "context_management"),
    *("service_tier", "prompt_cache_key"),
)
# The results of these calls are structures, and not text.
_STRUCTURED = ("computer_call", "shell_call")


def write(draft: RequestDraft) -> Json:
    body: Json = {"model": draft.model}
    messages = draft.messages
    if messages and _is_instructions(messages[0]):
        body["instructions"], messages = messages[0].text, messages[1:]
    body["input"] = [item for message in messages for item in _items(draft, message)]
    # This API alone makes a tool strict unless it is told not to.
    start = {"type": "function", "parameters": None, "strict": None if draft.is_native else False}
    if tools := draft.tools(lambda tool: start | tool, "strict", "defer_loading"):
        body["tools"] = tools
    mode, name = draft.tool_choice()
    body |= present({"tool_choice": {"type": "function", "name": name} if name else mode})
    body |= draft.settings(_PORTABLE | {"max_tokens": "max_output_tokens"}, _NATIVE)
    if isinstance(body.get("reasoning"), dict) and "summary" not in body["reasoning"]:
        draft.may_lack("reasoning's summary")
    if "reasoning" not in body and "reasoning_effort" in draft.facts.settings:
        body["reasoning"] = {"effort": draft.take("reasoning_effort")}
    return body


def _is_instructions(message: Message) -> bool:
    is_one_text = len(message.parts) == 1 and bool(message.text)
    return message.role == "system" and not message.given_role and is_one_text


def _items(draft: RequestDraft, message: Message) -> Iterator[Json]:
    if message.role == "tool":
        yield _result(draft, message)
        return
    role = "developer" if message.given_role == "developer" else message.role
    for is_content, run in itertools.groupby(message.parts, lambda p: isinstance(p, Text | File)):
        if not is_content:
            yield from filter(None, (_item(draft, part) for part in run))
        elif role == "assistant":  # whose text is taken as a list only with the item's own id
            for part in run:
                if isinstance(part, Text):
                    yield present({"role": role, "content": part.text, "phase": message.phase})
                else:
                    draft.leave_out(part)
        else:
            yield {"role": role, "content": _content(draft, list(run))}


def _item(draft: RequestDraft, part: Part) -> Json | None:
    if isinstance(part, Call):
        if _is_own(draft, part):
            return dict(jsontext.plain(part.block))
        named = {"type": "function_call", "call_id": part.id, "name": part.name}
        return named | {"arguments": draft.arguments_text(part)}
    if isinstance(part, Reasoning) and draft.is_native and part.id:
        item: Json = {"type": "reasoning", "id": part.id, "encrypted_content": part.encrypted}
        item["summary"] = [{"type": "summary_text", "text": text} for text in part.summary]
        if rest := part.text.removeprefix("\n".join(part.summary)).removeprefix("\n"):
            item["content"] = [{"type": "reasoning_text", "text": rest}]
        return present(item)
    if (block := draft.own_block(part)) is None:
        draft.leave_out(part)
    return block


def _is_own(draft: RequestDraft, call: Call) -> bool:
    is_item = str(call.block.get("type")).endswith("_call") and call.block["type"] != "tool_call"
    is_whole = call.block.get("call_id") == call.id and isinstance(jsontext.plain(call.block), dict)
    return draft.is_native and is_item and is_whole


def _result(draft: RequestDraft, message: Message) -> Json:
    call = draft.call_of(message)
    kind = call.block["type"] if call and _is_own(draft, call) else "function_call"
    item: Json = {"type": f"{kind}_output", "call_id": message.call_id}
    if kind in _STRUCTURED and message.is_structured:
        return item | {"output": jsontext.plain(jsontext.parse(message.text))}
    if kind == "apply_patch_call":
        item["status"] = "failed" if message.is_error else "completed"
    elif message.is_error and not draft.is_native:
        draft.leave_out("the error flag of a result")
    return item | {"output": _content(draft, message.parts)}


def _content(draft: RequestDraft, parts: Sequence[Part]) -> str | list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if isinstance(part, Text):
            blocks.append({"type": "input_text", "text": part.text})
        elif not isinstance(part, File) or not (url := url_of(part)):
            draft.leave_out(part)
        elif media_type(part).startswith("image/"):
            blocks.append(
                {"type": "input_image", "image_url": url, "detail": part.detail or "auto"}
            )
        elif part.data:
            blocks.append({"type": "input_file", "filename": part.name or "file", "file_data": url})
        else:
            blocks.append({"type": "input_file", "file_url": url})
    return str(blocks[0]["text"]) if len(blocks) == 1 and "text" in blocks[0] else blocks or ""
