"""What the proxy's record and a rerun make of requests, with no process or socket."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from tests.recording.support import KEY
from uncut.recording.credentials import Keys
from uncut.recording.matching import RecordedCall, question_of
from uncut.recording.original import Original
from uncut.recording.rerun import Plan, Rerun
from uncut.transcript.events import ModelCall
from uncut.transcript.exchanges import Exchange, Kind, read_request, read_response
from uncut.transcript.histories import Histories
from uncut.transcript.messages import Message, Side, Text
from uncut.transcript.places import SeenReplies
from uncut.transcript.providers.facts import forced_tool

KEYS = Keys({"OPENAI_API_KEY": KEY})
CALL = {"id": "c1", "type": "function", "function": {"name": "sh", "arguments": "{}"}}
OK, ASKS = {"role": "assistant", "content": "OK"}, {"role": "assistant", "tool_calls": [CALL]}


def user(content):
    return {"role": "user", "content": content}


def result(text):
    return {"role": "tool", "tool_call_id": "c1", "content": text}


def picture(url):
    return user(
        [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}]
    )


def request(*messages, **more):
    messages = [user(item) if isinstance(item, str) else item for item in messages]
    body = json.dumps({"model": "m", "messages": messages, **more}).encode()
    return Exchange(Kind.CALL, "POST", "/chat/completions", request=body)


def rerun_of(*recorded):
    """Each recorded call is answered with its number."""
    original = Original(SimpleNamespace(tool_calls=list))
    for number, asked in enumerate(recorded, 1):
        answer = Exchange(Kind.CALL, "POST", asked.path, status=200, response=b"%d" % number)
        original.calls.append(RecordedCall(number, question_of(asked, Histories()), answer, 0, 1))
    return Rerun(original, Plan(), KEYS, lambda reason: None)


def ask(rerun, *requests):
    answers = [asyncio.run(rerun.answer(asked)) for asked in requests]
    return [int(answer.response) if answer.status == 200 else None for answer in answers]


@pytest.mark.parametrize(
    ("histories", "unseen"),
    [
        ([["Ready?"], ["Skip the tests", OK, "Next"]], 1),
        ([["Work"], ["Work", OK, "One", OK, "Two"]], 1),
        ([["Go"], ["Go", OK, "Go", OK, "Go"]], 1),
        ([["Cat"], ["Cat", OK, "Go"], ["Dog"], ["Dog", OK, "Go", OK, "End"]], 1),
        ([[picture("https://a/1")], [picture("https://a/2"), OK, "Next"]], 1),
        ([["Solve it"], ["Solve it", OK, "Solve it again", OK, "Thanks"]], 1),
        ([["Go"], ["Go", OK, "Go", OK | {"content": "O"}, "Go"]], 1),
        ([["Go"], ["Go", OK, "Go"], ["Go", OK, "Go", OK, "Go"]], 0),
        ([["Work"], ["Work", OK, "One"], ["Work", OK, "Another branch"]], 0),
        ([["Work"], ["Work", OK, "One"], ["One", OK, "Two"]], 0),
        ([["Some context. Work"], ["Work", OK, "One"]], 0),
    ],
)
def test_a_reply_in_a_history_must_have_been_seen_at_its_place(histories, unseen):
    seen, reply = SeenReplies(), Side([Message("assistant", (Text("OK"),))])
    inputs = [read_request(request(*history), Histories()).messages for history in histories]
    origin = SimpleNamespace(start_ns=1, end_ns=2)
    assert sum(seen.add(ModelCall(origin=origin, input=i, output=reply)) for i in inputs) == unseen


@pytest.mark.parametrize(
    ("last", "unseen"),
    [
        (["Task", "B", "Seen 2"], 0),
        (["Task", "Summary", "Go on"], 0),
        (["Task", "A" * 100, "Seen 1", "B", "Elided", "C" * 100, "Seen 3"], 0),
        # A short reply after a prompt that was rewritten cannot be told from another.
        (["Task", "A" * 100, "Elided", "B", "Seen 2"], 1),
    ],
)
def test_a_trimmed_history_is_no_bypass(last, unseen):
    def add(texts, reply):
        history = [OK | {"content": text} if n % 2 else text for n, text in enumerate(texts)]
        sides = {"input": read_request(request(*history), Histories()).messages}
        sides["output"] = Side([Message("assistant", (Text(reply),))])
        return seen.add(ModelCall(origin=SimpleNamespace(start_ns=1, end_ns=2), **sides))

    seen, whole = SeenReplies(), ["Task", "A" * 100, "Seen 1", "B", "Seen 2", "C" * 100]
    assert [add(whole[:n], whole[n]) for n in (1, 3, 5)] == [0, 0, 0]
    assert add(["Summarise"], "Summary") == 0
    assert add(last, "Done") == unseen


@pytest.mark.parametrize("start", ["data:image/png;base64,", "https://example.com/"])
def test_a_prompt_is_matched_with_its_images(start):
    cat, dog, fish = (request(picture(start + name)) for name in ("cats", "dogs", "fish"))
    assert ask(rerun_of(cat, dog), dog, cat) == [2, 1]
    assert ask(rerun_of(cat, dog), fish) == [None]


@pytest.mark.parametrize("before", [(), ("Work", OK)])
def test_another_duration_in_a_message_is_a_real_difference(before):
    rerun = rerun_of(request(*before, "Wait 5s"))
    ask(rerun, request(*before, "Wait 900s"))
    assert [found[2:] for found in rerun.comparison.messages] == [("Wait 5s", "Wait 900s")]
    assert rerun.comparison.volatile == []


@pytest.mark.parametrize(("words", "differences"), [("Note", 0), ("Another", 1)])
def test_a_reminder_may_follow_either_of_two_results(words, differences):
    def asked(first, second):
        both = ASKS | {"tool_calls": [CALL, CALL | {"id": "c2"}]}
        return request("Work", both, result(first), result(second) | {"tool_call_id": "c2"})

    reminder = "\n\n<system-reminder>{}</system-reminder>".format
    rerun = rerun_of(asked("a" + reminder("Note"), "b"))
    assert ask(rerun, asked("a", "b" + reminder(words))) == [1]
    assert len(rerun.comparison.results) == differences


def test_a_rewritten_result_is_reported_once():
    def requests(later):
        rest = [ASKS, result(later), OK, "More"]
        first = request("Work", ASKS, result("1 failed"))
        return first, request("Work", *rest), request("Work", *rest, OK, "End")

    rerun = rerun_of(*requests("1 failed"))
    assert ask(rerun, *requests("all passed")) == [1, 2, 3]
    assert [(found.number, found.now) for found in rerun.comparison.results] == [(2, "all passed")]


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ({"model": "other"}, 'model: "other"'),
        ({"temperature": 1}, "temperature: 1"),
        ({"tools": [{"type": "function", "function": {"name": "sh"}}]}, "tool sh"),
    ],
)
def test_another_model_setting_or_tool_is_reported(change, line):
    rerun = rerun_of(request("Work"))
    ask(rerun, request("Work", **change))
    assert line in rerun.comparison.setup.now
    assert line not in rerun.comparison.setup.recorded


def test_a_rerun_masks_before_it_matches_or_prints():
    rerun = rerun_of(request("Use [uncut: redacted]"))
    assert ask(rerun, request(f"Use {KEY}"), request(f"Or {KEY}")) == [1, None]
    assert rerun.comparison.messages == []
    assert "Or [uncut: redacted]" in rerun.findings.unanswered.request


def answered(response, path="/chat/completions"):
    return read_response(
        Exchange(Kind.CALL, "POST", path, status=200, response=response), Histories()
    )


def test_a_key_that_a_stream_splits_is_masked():
    chunks = (
        {"choices": [{"delta": {"content": text}}]} for text in (f"a {KEY[:3]}", *KEY[3:], "!")
    )
    stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()
    assert answered(KEYS.masked_reply(stream)).messages.messages[0].text == "a [uncut: redacted]!"


def test_a_background_reply_is_a_gap_and_fetching_it_stops_a_rerun():
    queued = answered(b'{"id": "r1", "status": "queued", "output": []}', "/responses")
    assert queued.messages.flaw.reason == "bypassed_proxy"
    ask(rerun := rerun_of(), Exchange(Kind.OTHER, "GET", "/responses/r1"))
    assert rerun.findings.unanswered.request == "GET /responses/r1"


@pytest.mark.parametrize("form", [b"%b", b"[%b]", b"data: %b\n\n"])
def test_a_prompt_that_gemini_blocks_is_a_failed_call(form):
    found = answered(form % b'{"promptFeedback": {"blockReason": "SAFETY"}}')
    assert (found.error, found.messages) == ("The prompt was blocked: SAFETY", None)


def allowed(mode):
    return {"tool_choice": {"type": "allowed_tools", "mode": mode, "tools": [{"name": "sh"}]}}


@pytest.mark.parametrize(
    ("choice", "tools", "forced"),
    [
        ({"tool_choice": {"type": "function", "function": {"name": "sh"}}}, "sh ls", "sh"),
        ({"tool_choice": {"type": "function", "name": "sh"}}, "sh ls", "sh"),
        ({"tool_choice": {"type": "tool", "name": "sh"}}, "sh ls", "sh"),
        ({"function_call": {"name": "sh"}}, "sh ls", "sh"),
        (allowed("required"), "sh ls", "sh"),
        (allowed("auto"), "sh ls", None),
        ({"tool_choice": "required"}, "sh", "sh"),
        ({"tool_choice": "required"}, "sh ls", None),
        ({"tool_choice": {"type": "any"}}, "sh", "sh"),
        ({"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}, "sh", "sh"),
        (
            {
                "toolConfig": {
                    "functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["sh"]}
                }
            },
            "sh ls",
            "sh",
        ),
        ({}, "sh", None),
    ],
)
def test_each_way_to_force_a_tool(choice, tools, forced):
    asked = request("Work", tools=[{"name": name} for name in tools.split()], **choice)
    assert forced_tool(read_request(asked, Histories()).facts) == forced
