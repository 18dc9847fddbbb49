"""An agent with one tool, on a provider's own client: agent.py API [stream]"""

import json
import subprocess
import sys

PROMPT = "Tidy the notes."
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def sh(arguments):
    done = subprocess.run(arguments["command"], shell=True, capture_output=True, text=True)
    return done.stdout + done.stderr


def chat(is_streamed):
    import openai

    completions, history = openai.OpenAI().chat.completions, [{"role": "user", "content": PROMPT}]
    tools = [{"type": "function", "function": {"name": "sh", "parameters": SCHEMA}}]
    while True:
        request = {"model": "coder", "messages": history, "tools": tools}
        if is_streamed:
            with completions.stream(**request) as stream:
                reply = stream.get_final_completion().choices[0].message
        else:
            reply = completions.create(**request).choices[0].message
        history.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls or ():
            result = sh(json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if not reply.tool_calls:
            return reply.content


def responses(is_streamed):
    """Unless it streams, it leaves the history to the provider."""
    import openai

    client, history, state = openai.OpenAI(), [{"role": "user", "content": PROMPT}], {}
    tools = [{"type": "function", "name": "sh", "parameters": SCHEMA}]
    while True:
        reply = client.responses.create(
            model="coder", input=history, tools=tools, stream=is_streamed, **state
        )
        if is_streamed:
            reply = list(reply)[-1].response
            history += [item.model_dump(exclude_none=True) for item in reply.output]
        else:
            history, state = [], {"previous_response_id": reply.id}
        calls = [item for item in reply.output if item.type == "function_call"]
        for call in calls:
            result = {"call_id": call.call_id, "output": sh(json.loads(call.arguments))}
            history.append({"type": "function_call_output", **result})
        if not calls:
            return reply.output_text


def anthropic(is_streamed):
    import anthropic

    messages, history = anthropic.Anthropic().messages, [{"role": "user", "content": PROMPT}]
    tools = [{"name": "sh", "input_schema": SCHEMA}]
    while True:
        request = {"model": "coder", "max_tokens": 99, "messages": history, "tools": tools}
        if is_streamed:
            with messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = messages.create(**request)
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": sh(block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            return reply.content[-1].text
        history.append({"role": "assistant", "content": reply.content})
        history.append({"role": "user", "content": results})


def gemini(is_streamed):
    from google import genai

    client, message = genai.Client(), PROMPT
    tools = [{"function_declarations": [{"name": "sh", "parameters_json_schema": SCHEMA}]}]
    session = client.chats.create(model="coder", config={"tools": tools})
    while True:
        if is_streamed:
            *_, reply = session.send_message_stream(message)
        else:
            reply = session.send_message(message)
        if not reply.function_calls:
            return reply.text
        message = [
            genai.types.Part.from_function_response(name="sh", response={"output": sh(call.args)})
            for call in reply.function_calls
        ]


if __name__ == "__main__":
    print(globals()[sys.argv[1]]("stream" in sys.argv))
