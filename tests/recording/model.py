"""A scripted model on loopback that speaks all four APIs, streamed or not."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "coder-2026-09-14"


@dataclass(frozen=True)
class Reply:
    text: str = ""
    command: str = ""
    reasoning: str = ""

    @property
    def arguments(self):
        return json.dumps({"command": self.command})


SCRIPT = (
    Reply("I will look.", "cat notes.txt; echo pid $$", "THINK-1: read first."),
    Reply("", "echo café > new.txt; echo more >> notes.txt; cat ignored.txt", "THINK-2: write."),
    Reply("Done ✓"),
)


def halves(text):
    return filter(None, (text[: len(text) // 2], text[len(text) // 2 :]))


def chat(reply, number):
    message = {"role": "assistant", "content": reply.text, "reasoning_content": reply.reasoning}
    deltas = [{"role": "assistant", "reasoning_content": reply.reasoning}]
    deltas += [{"content": half} for half in halves(reply.text)]
    if reply.command:
        call = {"index": 0, "id": f"call_{number}", "type": "function"}
        message["tool_calls"] = [call | {"function": {"name": "sh", "arguments": reply.arguments}}]
        deltas.append({"tool_calls": [call | {"function": {"name": "sh", "arguments": ""}}]})
        pieces = ({"index": 0, "function": {"arguments": h}} for h in halves(reply.arguments))
        deltas += [{"tool_calls": [piece]} for piece in pieces]
    head = {"id": f"reply_{number}", "model": MODEL, "created": 1}
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}}
    end = {"index": 0, "finish_reason": "tool_calls" if reply.command else "stop"}
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [end | {"delta": {}}]} | usage)
    chunks = [head | chunk | {"object": "chat.completion.chunk"} for chunk in chunks]
    return head | usage | {"choices": [end | {"message": message}]}, [*chunks, "[DONE]"]


def responses(reply, number):
    items = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "content": content})
    if reply.command:
        call = {"type": "function_call", "call_id": f"call_{number}", "name": "sh"}
        items.append(call | {"arguments": reply.arguments})
    head = {"id": f"reply_{number}", "model": MODEL, "output": []}
    whole = head | {"output": items, "usage": {"input_tokens": 9, "output_tokens": 4}}
    events = [{"type": "response.created", "response": head}]
    for index, item in enumerate(items):
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return whole, [*events, {"type": "response.completed", "response": whole}]


def anthropic(reply, number):
    blocks = []  # each is the whole block, its start and its deltas
    if reply.reasoning:
        whole = {"type": "thinking", "thinking": reply.reasoning, "signature": "c2ln"}
        deltas = [{"type": "thinking_delta", "thinking": h} for h in halves(reply.reasoning)]
        blocks.append((whole, whole | {"thinking": ""}, deltas))
    if reply.text:
        deltas = [{"type": "text_delta", "text": half} for half in halves(reply.text)]
        blocks.append(({"type": "text", "text": reply.text}, {"type": "text", "text": ""}, deltas))
    if reply.command:
        start = {"type": "tool_use", "id": f"call_{number}", "name": "sh", "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": h} for h in halves(reply.arguments)]
        blocks.append((start | {"input": {"command": reply.command}}, start, deltas))
    usage = {"input_tokens": 9, "output_tokens": 4}
    head = {"id": f"reply_{number}", "type": "message", "role": "assistant", "model": MODEL}
    head |= {"content": [], "usage": usage}
    stop = {"stop_reason": "tool_use" if reply.command else "end_turn"}
    events = [{"type": "message_start", "message": head}]
    for index, (_, start, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return head | stop | {"content": [block for block, _, _ in blocks]}, events


def gemini(reply, number):
    def chunk(parts, **end):
        candidate = {"content": {"role": "model", "parts": parts}, **end}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 4}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": MODEL}

    parts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
    parts += [{"text": reply.text}] if reply.text else []
    if reply.command:
        parts.append({"functionCall": {"name": "sh", "args": {"command": reply.command}}})
    chunks = [*(chunk([part]) for part in parts[:-1]), chunk(parts[-1:], finishReason="STOP")]
    return chunk(parts, finishReason="STOP"), chunks


def as_events(chunks):
    for chunk in chunks:
        name = f"event: {chunk['type']}\n" if "type" in chunk else ""
        data = chunk if isinstance(chunk, str) else json.dumps(chunk, ensure_ascii=False)
        yield f"{name}data: {data}\n\n".encode()


@dataclass
class Raw:
    """A response as it is. A chunk of None breaks the connection."""

    chunks: object
    status: int = 200
    headers: tuple = ()


@dataclass
class Asked:
    path: str
    headers: dict
    body: bytes
    answer: bytes = b""


class Model:
    """`script` lists the answers in order, or is a function of the request."""

    def __init__(self, script=SCRIPT, tls=None):
        remaining = None if callable(script) else iter(script)
        self.choose = script if callable(script) else lambda _: next(remaining)
        self.asked = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, asked):
        self.asked.append(asked)
        reply = self.choose(asked)
        if isinstance(reply, Raw):
            return reply
        apis = {"completions": chat, "responses": responses, "messages": anthropic, ":": gemini}
        api = next(api for word, api in apis.items() if word in asked.path)
        whole, chunks = api(reply, len(self.asked))
        if "alt=sse" in asked.path or json.loads(asked.body).get("stream"):
            return Raw(as_events(chunks), headers=[("content-type", "text/event-stream")])
        return Raw([json.dumps(whole).encode()], headers=[("content-type", "application/json")])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        asked = Asked(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        raw = self.server.model.answer(asked)
        self.send_response(raw.status)
        for name, value in (*raw.headers, ("transfer-encoding", "chunked")):
            self.send_header(name, value)
        self.end_headers()
        for chunk in raw.chunks:
            if chunk is None:
                self.close_connection = True
                return
            asked.answer += chunk
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def log_message(self, *_):
        pass
