"""A model that follows script.py, over Chat Completions, Anthropic's Messages or Gemini."""

import json

import script

RETURNED_MODEL = "coder-2026-09-14"
FAILING_CALL = 2


class MockModel:
    """Keeps the requests that it got, and the turns that it saw and gave."""

    def __init__(self, writes_code):
        self.writes_code = writes_code
        self.requests, self.calls, self.turns = [], [], []
        self.replies = {}

    def answer(self, path, request):
        """The status, and either one JSON body or a list of the events to stream."""
        api = "gemini" if "/models/" in path else "anthropic" if "/messages" in path else "chat"
        messages = list(MESSAGES[api](request))
        task = next(text for role, text in messages if role == "user")
        agent = "sub" if script.HELPER_TASK in task else "main"
        number = len(self.calls) + 1
        status = 500 if number == FAILING_CALL else 200
        self.requests.append(request)
        self.calls.append({"api": api, "path": path, "agent": agent, "status": status})
        if status != 200:
            return status, {"error": {"code": status, "message": "scripted server error"}}

        roles = [role for role, _ in messages]
        news = roles[::-1].index("assistant") if "assistant" in roles else len(roles)
        for role, text in messages[len(messages) - news :]:
            turn = {"role": role, "agent": agent, "first_sent_in_call": number, "text": text}
            self.turns.append(turn)
        turn = self._next_turn(agent, tool_names(request), number)
        self.turns.append(turn)
        is_streamed = request.get("stream") or "stream" in path
        return status, BODIES[api](turn, is_streamed)

    def _next_turn(self, agent, tools, number):
        if agent not in self.replies:
            replies = script.helper_replies() if agent == "sub" else script.main_replies(tools)
            self.replies[agent] = iter(replies)
        reply = next(self.replies[agent])
        text, calls = reply.text, reply.calls
        if not calls and (self.writes_code or "final_answer" in tools):
            text, calls = None, [("final_answer", {"answer": text})]
        if self.writes_code:
            code = "".join(f"print({name}(**{arguments!r}))\n" for name, arguments in calls)
            text, calls = f"{text or 'Next.'}\n<code>\n{code}</code>", []
        return {
            "role": "assistant",
            "agent": agent,
            "model_call": number,
            "text": text,
            "reasoning": reply.reasoning,
            "tool_calls": [
                {"id": f"call_{number:02}_{index}", "name": name, "arguments": arguments}
                for index, (name, arguments) in enumerate(calls)
            ],
            "usage": {"input_tokens": 100 * number, "output_tokens": 20 + number},
        }


def tool_definitions(request):
    for tool in request.get("tools") or []:
        yield from tool.get("functionDeclarations") or [tool.get("function", tool)]


def tool_names(request):
    return {tool["name"] for tool in tool_definitions(request)}


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def chat_messages(request):
    return ((message["role"], text_of(message.get("content"))) for message in request["messages"])


def anthropic_messages(request):
    yield "system", text_of(request["system"])
    for message in request["messages"]:
        content = message["content"]
        results = [part for part in content if isinstance(part, dict) and "tool_use_id" in part]
        yield from (("tool", text_of(result["content"])) for result in results)
        if not results:
            yield message["role"], text_of(content)


def gemini_messages(request):
    yield "system", text_of(request["systemInstruction"]["parts"])
    for content in request["contents"]:
        results = [p["functionResponse"] for p in content["parts"] if "functionResponse" in p]
        yield from (("tool", json.dumps(r["response"], ensure_ascii=False)) for r in results)
        if not results:
            yield content["role"].replace("model", "assistant"), text_of(content["parts"])


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def chat_body(turn, is_streamed):
    sent, returned = turn["usage"].values()
    usage = {"prompt_tokens": sent, "completion_tokens": returned, "total_tokens": sent + returned}
    head = {"id": f"chatcmpl-{turn['model_call']}", "created": 1790000000, "model": RETURNED_MODEL}
    calls = [
        {
            "id": call["id"],
            "type": "function",
            "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])},
        }
        for call in turn["tool_calls"]
    ]
    finish = "tool_calls" if calls else "stop"
    if not is_streamed:
        extras = {"tool_calls": calls, "reasoning_content": turn["reasoning"]}
        message = {"role": "assistant", "content": turn["text"]}
        message |= {key: value for key, value in extras.items() if value}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [
        {"role": "assistant"},
        *({"reasoning_content": piece} for piece in halves(turn["reasoning"])),
        *({"content": piece} for piece in halves(turn["text"])),
        *({"tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls)),
    ]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    head["object"] = "chat.completion.chunk"
    return [*({**head, "choices": [c]} for c in choices), {**head, "choices": [], "usage": usage}]


def anthropic_body(turn, is_streamed):
    assert not is_streamed, "the mock does not stream Anthropic's Messages"
    content = []
    if turn["reasoning"]:
        content.append({"type": "thinking", "thinking": turn["reasoning"], "signature": "c2ln"})
    if turn["text"]:
        content.append({"type": "text", "text": turn["text"]})
    content += [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["arguments"]}
        for call in turn["tool_calls"]
    ]
    return {
        "id": f"msg_{turn['model_call']}",
        "type": "message",
        "role": "assistant",
        "model": RETURNED_MODEL,
        "content": content,
        "stop_reason": "tool_use" if turn["tool_calls"] else "end_turn",
        "usage": turn["usage"],
    }


def gemini_body(turn, is_streamed):
    pieces = halves if is_streamed else lambda text: [text] if text else []
    parts = [{"text": piece, "thought": True} for piece in pieces(turn["reasoning"])]
    parts += [{"text": piece} for piece in pieces(turn["text"])]
    parts += [
        {"functionCall": {"id": call["id"], "name": call["name"], "args": call["arguments"]}}
        for call in turn["tool_calls"]
    ]
    chunks = [
        {"candidates": [{"content": {"role": "model", "parts": some}}]}
        for some in ([[part] for part in parts] if is_streamed else [parts])
    ]
    sent, returned = turn["usage"].values()
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    chunks[-1]["usageMetadata"] = {"promptTokenCount": sent, "candidatesTokenCount": returned}
    chunks[-1]["modelVersion"] = RETURNED_MODEL
    return chunks if is_streamed else chunks[0]


MESSAGES = {"chat": chat_messages, "anthropic": anthropic_messages, "gemini": gemini_messages}
BODIES = {"chat": chat_body, "anthropic": anthropic_body, "gemini": gemini_body}
