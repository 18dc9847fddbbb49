"""Each model API's bodies: read, put together from a stream, and written again."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.model_requests import TYPES, differences, normal, unknown_members
from uncut.transcript.histories import Histories
from uncut.transcript.jsontext import parse, strings_in
from uncut.transcript.messages import Call, Reasoning, Text, Unknown
from uncut.transcript.providers import bodies, shapes, writers
from uncut.transcript.providers.facts import Facts, facts_of_usage, tools

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
READ = {"name": "read", "description": "Read a file."}
PNG, ARGUMENTS = "iVBORw0KGgo=", '{"path": "a.py"}'
FUNCTION = {"name": "read", "arguments": ARGUMENTS}
CALL = {"name": "read", "args": {"path": "a.py"}}
SOURCE = {"type": "base64", "media_type": "image/png", "data": PNG}
URL = f"data:image/png;base64,{PNG}"
# One conversation, with what is particular to each API.
REQUESTS = {
    "openai": {
        "model": "m",
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [
                {"type": "text", "text": "Fix it."},
                {"type": "image_url", "image_url": {"url": URL, "detail": "low"}},
            ]},
            {"role": "assistant", "content": "Reading.", "reasoning_content": "Hm.", "tool_calls": [
                {"id": "c1", "type": "function", "function": FUNCTION},
            ]},
            {"role": "tool", "tool_call_id": "c1", "content": "x = 1"},
        ],
        "tools": [{"type": "function", "function": READ | {"parameters": SCHEMA, "strict": True}}],
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "max_completion_tokens": 900,
        "reasoning_effort": "low",
    },
    "responses": {
        "model": "m",
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [
                {"type": "input_text", "text": "Fix it."},
                {"type": "input_image", "image_url": URL, "detail": "low"},
            ]},
            {"type": "reasoning", "id": "rs_1", "encrypted_content": "ZW5j", "summary": [
                {"type": "summary_text", "text": "Hm."}, {"type": "summary_text", "text": "So."},
            ]},
            {"role": "assistant", "content": "Reading.", "phase": "commentary"},
            {"type": "function_call", "call_id": "c1", "name": "read", "arguments": ARGUMENTS},
            {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": "*** Begin"},
            {"type": "function_call_output", "call_id": "c1", "output": "x = 1"},
            {"type": "custom_tool_call_output", "call_id": "c2", "output": "done"},
        ],
        "tools": [
            {"type": "function", "parameters": SCHEMA, "strict": True} | READ,
            {"type": "web_search"},
            {"type": "custom", "name": "patch"},
        ],
        "tool_choice": {"type": "function", "name": "read"},
        "max_output_tokens": 900,
        "reasoning": {"effort": "low"},
    },
    "anthropic": {
        "model": "m",
        "system": [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}],
        "messages": [
            {"role": "user", "content": [
                {"type": "text", "text": "Fix it."},
                {"type": "image", "source": SOURCE},
            ]},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
                {"type": "redacted_thinking", "data": "ZW5j"},
                {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"q": "x"}},
                {"type": "text", "text": "Reading."},
                {"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "a.py"}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": "x = 1", "is_error": True},
            ]},
        ],
        "tools": [
            READ | {"input_schema": SCHEMA},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "tool_choice": {"type": "tool", "name": "read", "disable_parallel_tool_use": True},
        "max_tokens": 900,
        "thinking": {"type": "enabled", "budget_tokens": 512},
    },
    "gemini": {
        "systemInstruction": {"role": "user", "parts": [{"text": "Be brief."}]},
        "contents": [
            {"role": "user", "parts": [
                {"text": "Fix it."}, {"inlineData": {"mimeType": "image/png", "data": PNG}},
            ]},
            {"role": "model", "parts": [
                {"text": "Hm.", "thought": True},
                {"text": "Reading."},
                {"functionCall": CALL, "thoughtSignature": "c2ln"},
            ]},
            {"role": "user", "parts": [
                {"functionResponse": {"name": "read", "response": {"result": "x = 1"}}},
            ]},
        ],
        "tools": [
            {"functionDeclarations": [READ | {"parametersJsonSchema": SCHEMA}]},
            {"googleSearch": {}},
        ],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["read"]}},
        "generationConfig": {"maxOutputTokens": 900, "thinkingConfig": {"thinkingBudget": 512}},
    },
}  # fmt: skip


def request_of(value):
    return bodies.read_request(json.dumps(value).encode(), Histories(), "body")


def response_of(value):
    return bodies.read_response(json.dumps(value).encode(), Histories(), "body")


def messages_of(body):
    return [m for side in (body.system, body.messages) if side for m in side.messages]


def rewritten(request, own, api=None):
    body = request_of(request)
    return writers.write(messages_of(body), Facts(api=own) | body.facts, api)


@pytest.mark.parametrize("api", REQUESTS)
def test_a_request_is_written_back_as_it_was_sent(api):
    found = rewritten(REQUESTS[api], api)
    assert differences(normal(found.body), normal(REQUESTS[api])) == []
    assert [note for note in found.notes if "in its URL" not in note] == []
    assert unknown_members(api, found.body) <= {"reasoning_content"}


@pytest.mark.parametrize(("own", "api"), [(a, b) for a in REQUESTS for b in REQUESTS if a != b])
def test_a_request_carries_over_to_another_api(own, api):
    found = rewritten(REQUESTS[own], own, api)
    assert unknown_members(api, found.body) == set()
    assert not {"c2ln", "ZW5j"} & set(strings_in(found.body))
    assert api == "gemini" or any("reasoning is left out" in note for note in found.notes)

    body = request_of(found.body)
    system, *messages = messages_of(body)
    assert (system.role, system.parts[0]) == ("system", Text("Be brief."))
    [call] = [call for message in messages for call in message.calls if call.name == "read"]
    [result] = [m for m in messages if m.role == "tool" and "x = 1" in m.text]
    assert (call.arguments, call.id) == (ARGUMENTS, result.call_id) and call.id
    assert body.facts.tools[0] == READ | {"parameters": SCHEMA}
    assert body.facts.settings["max_tokens"] == 900
    assert "read" in json.dumps(found.body.get("tool_choice") or found.body["toolConfig"])


def test_what_another_api_has_no_place_for_is_named():
    found = rewritten(REQUESTS["responses"], "responses", "openai")
    assert "These have no place in this format: reasoning, the tool web_search." in found.notes
    reply = found.body["messages"][2]
    assert [call["function"]["arguments"] for call in reply["tool_calls"]] == [
        ARGUMENTS,
        '{"input": "*** Begin"}',
    ]
    assert (reply["content"], found.body["max_completion_tokens"]) == ("Reading.", 900)


def test_a_default_token_limit_leaves_room_for_the_thinking_budget():
    request = REQUESTS["anthropic"] | {"thinking": {"type": "enabled", "budget_tokens": 8000}}
    assert rewritten(request | {"max_tokens": None}, "anthropic").body["max_tokens"] > 8000


def test_the_python_librarys_form_of_a_gemini_request_reads_the_same():
    declared = {"function_declarations": [READ | {"parameters_json_schema": SCHEMA}]}
    config = {"system_instruction": "Be brief.", "tools": [declared], "max_output_tokens": 900}
    body = request_of({"model": "m", "contents": REQUESTS["gemini"]["contents"], "config": config})
    assert [(m.role, m.text) for m in body.system.messages] == [("system", "Be brief.")]
    assert body.facts.tools == tools(REQUESTS["openai"]["tools"])
    assert (body.facts.api, body.facts.settings, body.extra) == ("gemini", {"max_tokens": 900}, {})


def test_a_requests_other_members_are_kept():
    body = request_of({"model": "m", "messages": [], "rubric": "Be fair.", "user": "u-7"})
    assert (body.extra, body.details) == ({"body: rubric": '"Be fair."'}, {"body: user": "u-7"})


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60},
         "completion_tokens": 30, "completion_tokens_details": {"reasoning_tokens": 20}},
        {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60},
         "output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 20}},
        {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10,
         "output_tokens": 30, "output_tokens_details": {"thinking_tokens": 20}},
        {"promptTokenCount": 100, "cachedContentTokenCount": 60,
         "candidatesTokenCount": 10, "thoughtsTokenCount": 20},
        {"input_tokens": 100, "input_token_details": {"cache_read": 60},
         "output_tokens": 30, "output_token_details": {"reasoning": 20}},
    ],
)  # fmt: skip
def test_tokens_are_counted_alike_for_every_api(usage):
    wanted = Facts(input_tokens=100, cached_input_tokens=60, output_tokens=30, reasoning_tokens=20)
    assert facts_of_usage(usage) == wanted


def chat_chunk(delta, reason=None):
    return {"id": "r1", "model": "m", "choices": [{"delta": delta, "finish_reason": reason}]}


def anthropic_block(index, block, *deltas):
    start = {"type": "content_block_start", "index": index, "content_block": block}
    return [start, *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)]


def gemini_chunk(part, **rest):
    return {"modelVersion": "m", "candidates": [{"content": {"parts": [part]}, **rest}]}


ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"role": "assistant", "content": [{"type": "output_text", "text": "Reading."}]},
    {"type": "function_call", "call_id": "c1", "name": "read", "arguments": ARGUMENTS},
]
STREAMS = {
    "openai": [
        chat_chunk({"role": "assistant", "content": "", "reasoning_content": "Hm."}),
        chat_chunk({"content": "Read"}),
        chat_chunk({"content": "ing."}),
        chat_chunk({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "read"}}]}),
        chat_chunk({"tool_calls": [{"index": 0, "function": {"arguments": ARGUMENTS[:5]}}]}),
        chat_chunk({"tool_calls": [{"index": 0, "function": {"arguments": ARGUMENTS[5:]}}]}),
        chat_chunk({}, "tool_calls"),
    ],
    "responses": [
        {"type": "response.created", "response": {"id": "r1", "model": "m", "output": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": ITEMS[0]},
        {"type": "response.output_text.delta", "output_index": 1, "delta": "Read"},
        {"type": "response.output_text.delta", "output_index": 1, "delta": "ing."},
        {"type": "response.output_item.done", "output_index": 2, "item": ITEMS[2]},
        {"type": "response.completed", "response": {"id": "r1", "model": "m", "output": ITEMS}},
    ],
    "anthropic": [
        {"type": "message_start", "message": {"model": "m", "content": [], "stop_reason": None}},
        *anthropic_block(0, {"type": "thinking", "thinking": ""}, {"thinking": "Hm."}),
        *anthropic_block(1, {"type": "text", "text": ""}, {"text": "Read"}, {"text": "ing."}),
        *anthropic_block(
            2,
            {"type": "tool_use", "id": "c1", "name": "read", "input": {}},
            {"partial_json": ARGUMENTS[:5]},
            {"partial_json": ARGUMENTS[5:]},
        ),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ],
    "gemini": [
        gemini_chunk({"text": "Hm.", "thought": True}),
        gemini_chunk({"text": "Read"}),
        gemini_chunk({"text": "ing."}),
        gemini_chunk({"functionCall": {"id": "c1", "name": "read", "args": {"path": "a.py"}}}),
        gemini_chunk({"text": ""}, finishReason="STOP"),
    ],
}


@pytest.mark.parametrize("api", STREAMS)
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_stream_is_put_together_and_says_if_its_end_is_missing(api, is_cut):
    body = response_of(STREAMS[api][:-1] if is_cut else STREAMS[api])
    parts = [part for message in body.messages.messages for part in message.parts]
    assert parts == [Reasoning("Hm."), Text("Reading."), Call("c1", "read", ARGUMENTS)]
    assert (body.facts.api, body.facts.response_model) == (api, "m")
    assert bool(body.messages.flaw) == is_cut


def test_an_error_is_no_reply():
    body = response_of({"type": "error", "error": {"message": "Overloaded"}})
    assert (body.messages, body.error) == (None, '{"message": "Overloaded"}')


def _keys_and_words(node):
    if isinstance(node, dict):
        yield from node
    for child in node.values() if isinstance(node, dict) else node if type(node) is list else ():
        yield from _keys_and_words(child)


KEYS = st.sampled_from(sorted({*_keys_and_words([REQUESTS, STREAMS]), "providerOptions", "_meta"}))
WORDS = sorted({text for text in strings_in([REQUESTS, STREAMS]) if text.isascii()})
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@st.composite
def changed(draw, sample, values):
    """The sample, with a member of one of its objects added or replaced."""
    root = json.loads(json.dumps(sample))
    objects, pending = [], [root]
    while pending:
        node = pending.pop()
        objects += [node] if isinstance(node, dict) else []
        children = node.values() if isinstance(node, dict) else node
        pending += [child for child in children if isinstance(child, dict | list)]
    target = objects[draw(st.integers(0, len(objects) - 1))]
    target[draw(st.sampled_from(sorted(target)) | KEYS if target else KEYS)] = draw(values)
    return root


@given(st.sampled_from(list(REQUESTS)), st.data())
def test_a_malformed_body_is_still_read_and_written(own, data):
    request = data.draw(changed(REQUESTS[own], VALUES))
    for api in (*TYPES, "gemini"):
        assert json.dumps(rewritten(request, own, api).body)
    reply = response_of(data.draw(changed(STREAMS[own], VALUES)))
    assert reply.messages or reply.error


MESSAGES = [
    m for r in REQUESTS.values() for k in ("messages", "input", "contents") for m in r.get(k, ())
]
NEEDLE = "a needle"


@given(
    st.sampled_from(MESSAGES).flatmap(
        lambda message: changed(message, st.sampled_from([NEEDLE, [NEEDLE], {"note": NEEDLE}]))
    )
)
def test_no_text_of_a_message_is_dropped(value):
    messages = shapes.read_or_raw(parse(json.dumps(value)), "user")
    kept = [(m.call_id, m.name, m.details, m.parts) for m in messages]
    assert NEEDLE in repr(kept)


def test_an_unknown_member_is_shown_only_if_it_holds_text():
    value = {"role": "user", "content": "go", "note": "by hand", "sent_at": 17, "_meta": {"a": "b"}}
    [message] = shapes.read_or_raw(value, "user")
    assert message.parts == (Text("go"), Unknown("note", "by hand"))
    assert message.details == ("b", "sent_at: 17")
