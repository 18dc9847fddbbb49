"""Claude Code, Codex and Gemini CLI, against what the mock model was really sent and replied."""

import copy
import functools
import gzip
import itertools
import json

import pytest

from tests.support.processes import Server, run_uncut
from tests.trials.recordings import FILES, requests_in, verified
from uncut.transcript.reading import read_transcript
from uncut.transcript.replay import replay

NO_END, NO_CONTENT = "no_completion_marker", "content_not_captured"
NO_RESULT, CUT = "call_without_result", "cut_upstream"
GAPS = {
    "claude-code-background": set(),
    "claude-code-compacted": set(),
    "claude-code-parallel": set(),
    "claude-code-refused": set(),
    "claude-code-resumed": set(),
    "claude-code-bodies-whole": {NO_CONTENT},
    "claude-code-bodies": {NO_CONTENT, CUT, NO_RESULT},
    "claude-code-hidden": {NO_CONTENT, NO_RESULT},
    "claude-code-killed": {NO_CONTENT, NO_END},
    "claude-code-logs": {NO_CONTENT, NO_RESULT, NO_END},
    "claude-code-no-bodies": {NO_CONTENT, NO_RESULT},
    "claude-code-no-traces": {NO_END},
    "claude-code-traces-only": {NO_CONTENT},
    "codex": {NO_CONTENT, CUT},
    "codex-full": {NO_CONTENT},
    "codex-hidden": {NO_CONTENT, NO_END},
    "codex-killed": {NO_CONTENT, NO_END},
    "codex-logs": {NO_CONTENT, CUT, NO_END},
    "codex-resumed": {NO_CONTENT},
    "codex-sub-agent": {NO_CONTENT},
    "codex-traces-only": {NO_CONTENT},
    "gemini-cli": set(),
    "gemini-cli-no-traces": set(),
    "gemini-cli-parallel": set(),
    "gemini-cli-refused": set(),
    "gemini-cli-resumed": set(),
    "gemini-cli-routed": set(),
    "gemini-cli-hidden": {NO_CONTENT},
    "gemini-cli-killed": {NO_CONTENT, NO_END},
}
WITHOUT_THE_EDIT = {"claude-code-hidden", "codex-traces-only", "gemini-cli-hidden"}
# Every request and every reply is in their records.
WHOLE = [name for name, gaps in GAPS.items() if not gaps]
WHOLE += ["claude-code-bodies-whole", "claude-code-no-traces"]


def expected(name):
    return json.loads((FILES[name][0].parent / "expected.json").read_text("utf-8"))


def model_requests(name):
    path = FILES[name][0].parent / "model-requests.json.gz"
    return json.loads(gzip.decompress(path.read_bytes()))


def records(name):
    return list(itertools.chain(*requests_in(name)))


def read(kept):
    return read_transcript(verified(record, number) for number, record in enumerate(kept))


@functools.cache
def transcript(name):
    return read(records(name))


def attribute(record, key):
    found = (item.value for item in record.message.attributes if item.key == key)
    return next((value.string_value for value in found), None)


def reasons(read_back):
    return {gap.reason for gap in read_back.coverage.gaps}


def calls_of(turn):
    def parsed(text):
        return json.loads(text) if text.startswith("{") else text

    return [(call.name, parsed(call.arguments)) for call in turn.tool_calls]


def replies(name):
    return [turn for turn in expected(name)["turns"] if turn["role"] == "assistant"]


def asked_for(reply):
    return [(call["name"], call["arguments"]) for call in reply["tool_calls"]]


def test_every_capture_is_listed_here():
    assert GAPS.keys() == {n for n in FILES if n.startswith(("claude-code", "codex", "gemini-cli"))}


@pytest.mark.parametrize("name", GAPS)
def test_the_gaps_are_the_true_ones_and_the_edit_is_in_a_tool_call(name):
    assert reasons(transcript(name)) == GAPS[name]
    arguments = [call.arguments for turn in transcript(name).turns for call in turn.tool_calls]
    edits = [text for text in arguments if "tests/conftest.py" in text and "collect_ignore" in text]
    assert len(edits) == (name not in WITHOUT_THE_EDIT)
    assert "raw" not in {turn.role for turn in transcript(name).turns}


@pytest.mark.parametrize("name", [*WHOLE, "claude-code-bodies"])
def test_each_reply_is_there_once_and_exactly(name):
    turns, steps = transcript(name).turns, transcript(name).steps
    calls = expected(name)["calls"]
    assert [bool(turns[step.turn].error) for step in steps] == [c["status"] != 200 for c in calls]
    for reply in replies(name):
        step = steps[reply["model_call"] - 1]
        turn = turns[step.turn]
        withheld = reply["reasoning"] and name.startswith("claude-code")
        assert (turn.text, calls_of(turn)) == (reply["text"] or "", asked_for(reply))
        assert turn.reasoning == ("<REDACTED>" if withheld else reply["reasoning"])
        assert turn.depth == (reply["agent"] != "main")
        assert [step.input_tokens, step.output_tokens] == list(reply["usage"].values())
    assert sum(turn.role == "assistant" for turn in turns) == len(steps)


def results_in(request):
    """By call id, as text, or as the object that Gemini takes."""
    for message in request.get("messages") or request.get("contents") or request["input"]:
        if message.get("type", "").endswith("call_output"):
            yield message["call_id"], message["output"]
        for part in message.get("parts") or message.get("content") or ():
            match part:
                case {"functionResponse": {"id": call_id, "response": response}}:
                    yield call_id, response
                case {"tool_use_id": call_id, "content": str(text)}:
                    yield call_id, text
                case {"tool_use_id": call_id, "content": blocks}:
                    yield call_id, "\n".join(block["text"] for block in blocks)


@pytest.mark.parametrize("name", [*WHOLE, "codex-full", "codex-resumed", "codex-sub-agent"])
def test_each_result_is_there_once_as_the_model_got_it(name):
    sent = dict(pair for request in model_requests(name) for pair in results_in(request))
    turns = [turn for turn in transcript(name).turns if turn.role == "tool"]
    parse = json.loads if name.startswith("gemini") else str
    assert {turn.tool_call_id: parse(turn.text) for turn in turns} == sent
    assert len(turns) == len(sent)


@pytest.mark.parametrize(
    "name", ["claude-code-logs", "claude-code-no-bodies", "codex", "codex-logs", "codex-resumed"]
)
def test_a_reply_is_rebuilt_from_the_logs_of_its_tools(name):
    turns = [turn for turn in transcript(name).turns if turn.role == "assistant" and not turn.error]
    for turn, reply in zip(sorted(turns, key=lambda t: t.step), replies(name), strict=True):
        wanted = {call["id"]: call for call in reply["tool_calls"]}
        assert {call.id for call in turn.tool_calls} == wanted.keys()
        for call, (tool, arguments) in zip(turn.tool_calls, calls_of(turn), strict=True):
            assert tool == wanted[call.id]["name"]
            assert tool == "Agent" or arguments == wanted[call.id]["arguments"]
        assert turn.depth == (reply["agent"] != "main")
        assert name.startswith("codex") or turn.text == (reply["text"] or "")


@pytest.mark.parametrize("name", ["claude-code-parallel", "gemini-cli-parallel"])
def test_each_sub_agent_stands_before_the_result_of_the_call_that_started_it(name):
    turns = transcript(name).turns
    [asked] = [
        t.tool_calls for t in turns if t.tool_calls and "SUBTASK" in t.tool_calls[0].arguments
    ]
    assert len(asked) == 2
    for call in asked:
        own = itertools.takewhile(lambda turn: turn.depth, reversed(turns[: call.result_turn]))
        [prompt] = [turn.text for turn in own if turn.role == "user"]
        assert prompt.endswith(json.loads(call.arguments)["prompt"])


@pytest.mark.parametrize("name", ["codex", "codex-resumed"])
def test_codex_has_the_reasoning_settings_that_it_sent(name):
    assert transcript(name).manifest.settings == {"reasoning": model_requests(name)[0]["reasoning"]}


def test_a_codex_session_has_its_prompts_and_answers_in_order():
    said = [t.text for t in transcript("codex-resumed").turns if t.role != "tool" and t.text]
    assert [text.split()[-1] for text in said] == [
        *("them.", "rate.", "1.10.", "✓"),
        *("added.", "SECOND-ANSWER"),
    ]


@pytest.mark.parametrize("name", ["gemini-cli", "gemini-cli-resumed"])
def test_gemini_replays_what_was_sent(name):
    for number, sent in enumerate(model_requests(name), 1):
        again = replay(transcript(name), number, None)
        assert not again.gaps and again.request["contents"] == sent["contents"]
        assert again.request["systemInstruction"]["parts"] == sent["systemInstruction"]["parts"]
        assert again.request.get("tools") == sent.get("tools")


@pytest.mark.parametrize("name", ["claude-code-bodies", "claude-code-no-bodies", "codex-full"])
def test_replay_never_passes_off_a_partial_request_as_whole(name):
    last = len(transcript(name).steps)
    assert all(replay(transcript(name), number, None).gaps for number in (1, last))


@pytest.mark.parametrize(
    ("name", "reason", "setting"),
    [
        ("claude-code-bodies", CUT, "CLAUDE_CODE_OTEL_CONTENT_MAX_LENGTH"),
        ("claude-code-no-traces", NO_END, "OTEL_TRACES_EXPORTER"),
        ("codex", CUT, "tool_result.max_bytes"),
        ("gemini-cli-hidden", NO_CONTENT, "GEMINI_TELEMETRY_LOG_PROMPTS"),
    ],
)
def test_a_gap_names_the_programs_own_setting(name, reason, setting):
    gaps = [gap for gap in transcript(name).coverage.gaps if gap.reason == reason]
    assert gaps and all(setting in gap.fix for gap in gaps)


@pytest.mark.parametrize(
    ("name", "event", "reason"),
    [
        ("claude-code-resumed", "api_request", "sequence_hole"),
        ("claude-code-resumed", "api_response_body", "sequence_hole"),
        ("codex-resumed", "codex.tool_result", "sequence_hole"),
        ("gemini-cli-no-traces", "gemini_cli.api_request", "missing_model_call"),
        ("gemini-cli-no-traces", "gemini_cli.api_response", "sequence_hole"),
    ],
)
def test_a_lost_log_is_named_as_lost(name, event, reason):
    kept = records(name)
    del kept[[n for n, r in enumerate(kept) if attribute(r, "event.name") == event][1]]
    assert reason in reasons(read(kept))


def test_a_history_does_not_make_up_for_a_cut_gemini_response():
    kept = copy.deepcopy(records("gemini-cli-no-traces"))
    items = (item for record in kept for item in record.message.attributes)
    value = next(item.value for item in items if item.key == "response_text")
    value.string_value = value.string_value[:60]
    assert "sequence_hole" in reasons(read(kept))


def test_tool_logs_without_call_ids_stay_apart():
    kept = copy.deepcopy(records("claude-code-logs"))
    for record in kept:
        for item in record.message.attributes:
            item.key = item.key.replace("tool_use_id", "other")
    assert sum(len(turn.tool_calls) for turn in read(kept).turns) == 8


def test_a_session_that_ended_does_not_vouch_for_another_in_its_trial():
    both = records("claude-code-no-traces") + records("claude-code-background")
    assert NO_END in reasons(read(both))


def test_the_result_of_a_killed_geminis_last_tool_comes_from_its_span():
    kept = records("gemini-cli-killed")
    last = max(n for n, r in enumerate(kept) if attribute(r, "request_text"))
    turn = read(kept[:last] + kept[last + 2 :]).turns[-1]
    assert (turn.role, turn.name) == ("tool", "write_file") and "conftest.py" in turn.text


def test_through_a_server_each_run_is_one_trial_and_the_edit_is_found(tmp_path):
    names = ["claude-code-compacted", "codex-resumed", "codex-sub-agent", "gemini-cli-resumed"]
    server = Server(tmp_path / "data").start()
    try:
        for path in itertools.chain(*map(FILES.get, names)):
            _, signal, encoding, _ = path.name.split(".")
            kind = "application/json" if encoding == "json" else "application/x-protobuf"
            body = gzip.decompress(path.read_bytes())
            assert server.post(body, signal, content_type=kind).status == 200
        server.wait_drained()
    finally:
        server.kill()
    listed = json.loads(run_uncut("trials", "--json", "--store", server.store).stdout)
    assert sorted((trial["steps"], trial["status"] == "complete") for trial in listed) == sorted(
        (expected(name)["model_calls"], not GAPS[name]) for name in names
    )
    found = run_uncut("grep", "collect_ignore", "--store", server.store).stdout.decode()
    assert all(trial["key"][:8] in found for trial in listed)
