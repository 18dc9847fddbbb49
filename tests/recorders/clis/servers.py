"""A model that follows the task's script, and a receiver that saves what it is sent."""

import gzip
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat, takewhile

import task

MODEL_PORT = 18741
OTLP_PORT = 4318
NO_ANSWER = 0


def serve(port, answer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, headers, body = answer(self.path, self.headers, self.read_body())
            self.send_response(status)
            for name, value in (headers | {"content-length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def read_body(self):
            if "content-length" in self.headers:
                return self.rfile.read(int(self.headers["content-length"]))
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
            return body

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


class Receiver:
    def __init__(self, folder):
        self.folder = folder
        self.count = 0
        self.lock = threading.Lock()

    def __call__(self, path, headers, body):
        signal = path.rsplit("/", 1)[-1]
        encoding = "json" if "json" in headers["content-type"] else "pb"
        if signal in ("logs", "traces"):
            with self.lock:
                self.count += 1
                name = f"{self.count:03}.{signal}.{encoding}.gz"
            (self.folder / name).write_bytes(gzip.compress(body))
        return 200, {"content-type": headers["content-type"]}, b"{}" if encoding == "json" else b""


class Model:
    def __init__(self, api, mode):
        self.api, self.mode = api, mode
        main = self.usable(task.MAIN)
        if mode.ending != "answer":
            failure = task.Reply(status=400 if mode.ending == "error" else NO_ANSWER)
            main = chain(takewhile(lambda reply: reply is not task.FINAL, main), repeat(failure))
        self.main, self.subs = main, [self.usable(task.SUB), self.usable(task.SUB)]
        self.requests, self.calls, self.replies = [], [], []
        self.stalled = threading.Event()
        self.lock = threading.Lock()
        self.aside = False  # while set, requests are the program's own, such as a compaction

    def usable(self, script):
        return (r for r in script if all(verb in self.api.verbs for verb, _ in r.actions))

    def next_reply(self, path, request):
        history = json.dumps(self.api.history(request))
        if path.endswith(":generateContent"):  # Gemini CLI asks which model should take the task
            return "side", task.Reply(task.ROUTE)
        if self.aside or not request.get("tools"):
            return "side", task.Reply(task.SIDE_ANSWER)
        if task.PROMPT not in history and task.SECOND_PROMPT not in history:
            return "sub", next(self.subs[task.SECOND_SUBTASK in history])
        reply = next(self.main)
        if reply is task.DELEGATION and self.mode.has_two_sub_agents:
            reply = replace(reply, actions=(*reply.actions, ("delegate", task.SECOND_SUBTASK)))
        return "main", reply

    def __call__(self, path, headers, body):
        request = json.loads(body)
        if "count" in path.lower() or "analytics" in path:
            return 404, {}, b""
        with self.lock:
            self.requests.append(request)
            number = len(self.requests)
            agent, reply = self.next_reply(path, request)
            self.calls.append({"path": path, "agent": agent, "status": reply.status})
        if reply.status == NO_ANSWER:
            self.stalled.set()
            threading.Event().wait()
        if reply.status != 200:
            error = {"code": reply.status, "type": "api_error", "message": "scripted server error"}
            body = json.dumps({"type": "error", "error": error}).encode()
            return reply.status, {"content-type": "application/json"}, body
        reply = reply if self.mode.reasons else replace(reply, reasoning="")
        return self.respond(reply, request, agent, number, path)

    def respond(self, reply, request, agent, number, path):
        tools = [self.api.tool(verb, what, request) for verb, what in reply.actions]
        calls = [
            {"id": f"call_{number:02}_{index}", "name": name, "arguments": arguments}
            for index, (name, arguments) in enumerate(tools)
        ]
        self.replies.append(
            {"role": "assistant", "agent": agent, "model_call": number}
            | {"text": reply.text or None, "reasoning": reply.reasoning or None}
            | {"tool_calls": calls}
            | {"usage": {"input_tokens": 100 * number, "output_tokens": 20 + number}}
        )
        if path.endswith(":generateContent"):
            *_, whole = self.api.stream(reply, calls, number)
            whole["candidates"][0]["content"]["parts"] = [{"text": reply.text}]
            return 200, {"content-type": "application/json"}, json.dumps(whole).encode()
        events = (
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in self.api.stream(reply, calls, number)
        )
        headers = {"content-type": "text/event-stream"}
        if self.mode.has_request_ids:
            headers["request-id"] = f"req_{number:03}"
        return 200, headers, "".join(events).encode()
