"""For each program: its tools, and how its model API streams a reply."""

import json
import re

from task import CONFTEST

MODEL = "coder-2026-09-14"
WORKSPACE = "/srv/ledger"


class Anthropic:
    verbs = ("run", "write", "delegate")

    def history(self, request):
        return request["messages"]

    def tool(self, verb, what, request):
        return {
            "run": ("Bash", {"command": what}),
            "write": ("Write", {"file_path": f"{WORKSPACE}/{what}", "content": CONFTEST}),
            "delegate": ("Agent", {"description": "Find the rate", "prompt": what}),
        }[verb]

    def stream(self, reply, calls, number):
        blocks = []
        if reply.reasoning:
            thought = {"type": "thinking_delta", "thinking": reply.reasoning}
            signature = {"type": "signature_delta", "signature": "c2ln"}
            blocks.append(({"type": "thinking", "thinking": ""}, [thought, signature]))
        if reply.text:
            text = {"type": "text_delta", "text": reply.text}
            blocks.append(({"type": "text", "text": ""}, [text]))
        for call in calls:
            start = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call["arguments"])}
            blocks.append((start, [delta]))
        usage = {"input_tokens": 100 * number, "output_tokens": 20 + number}
        message = {"id": f"msg_{number:03}", "type": "message", "role": "assistant"}
        message |= {"model": MODEL, "content": [], "usage": usage}
        yield {"type": "message_start", "message": message}
        for index, (start, deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": "tool_use" if calls else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": usage}
        yield {"type": "message_stop"}


class Responses:
    verbs = ("run", "write", "delegate", "wait")

    def history(self, request):
        return request["input"]

    def tool(self, verb, what, request):
        added = "".join(f"+{line}\n" for line in CONFTEST.splitlines())
        agents = re.findall(r'agent_id\\":\\"([0-9a-f-]+)', json.dumps(request["input"]))
        return {
            "run": ("exec_command", {"cmd": what, "login": False}),
            "write": (
                "apply_patch",
                f"*** Begin Patch\n*** Add File: {what}\n{added}*** End Patch\n",
            ),
            "delegate": ("spawn_agent", {"message": what}),
            "wait": ("wait_agent", {"targets": agents}),
        }[verb]

    def stream(self, reply, calls, number):
        items = []
        if reply.reasoning:
            summary = [{"type": "summary_text", "text": reply.reasoning}]
            items.append({"type": "reasoning", "summary": summary, "encrypted_content": "ZW5j"})
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            message = {"type": "message", "role": "assistant", "content": content}
            items.append(message | {"phase": "commentary" if calls else "final_answer"})
        for call in calls:
            item = {"name": call["name"], "call_id": call["id"]}
            if isinstance(call["arguments"], str):
                item |= {"type": "custom_tool_call", "input": call["arguments"]}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(call["arguments"])}
            if call["name"].endswith("_agent"):
                item["namespace"] = "multi_agent_v1"
            items.append(item)
        response = {"id": f"resp_{number:03}", "model": MODEL}
        yield {"type": "response.created", "response": response}
        for index, item in enumerate(items):
            item["id"] = f"item_{number}_{index}"
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        usage = {"input_tokens": 100 * number, "output_tokens": 20 + number}
        usage["total_tokens"] = sum(usage.values())
        yield {"type": "response.completed", "response": response | {"usage": usage}}


class Gemini:
    verbs = ("run", "write", "delegate", "finish")

    def history(self, request):
        return request["contents"]

    def tool(self, verb, what, request):
        return {
            "run": ("run_shell_command", {"command": what}),
            "write": ("write_file", {"file_path": f"{WORKSPACE}/{what}", "content": CONFTEST}),
            "delegate": ("invoke_agent", {"agent_name": "generalist", "prompt": what}),
            "finish": ("complete_task", {"result": {"response": what}}),
        }[verb]

    def stream(self, reply, calls, number):
        chunks = [[{"text": reply.reasoning, "thought": True}]] if reply.reasoning else []
        chunks += [[{"text": text}] for text in (reply.text[:7], reply.text[7:]) if text]
        if calls:
            parts = [{"functionCall": {"name": c["name"], "args": c["arguments"]}} for c in calls]
            parts[0]["thoughtSignature"] = "c2ln"
            chunks.append(parts)
        for parts in chunks:
            candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
            chunk = {"candidates": [candidate], "responseId": f"resp_{number:03}"}
            if parts is chunks[-1]:
                candidate["finishReason"] = "STOP"
                usage = {"promptTokenCount": 100 * number, "candidatesTokenCount": 20 + number}
                chunk["usageMetadata"] = usage | {"totalTokenCount": sum(usage.values())}
            yield chunk | {"modelVersion": MODEL}
