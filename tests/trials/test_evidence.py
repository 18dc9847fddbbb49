"""Complete must be earned: small inputs in the shape of faults that tracing tools really have."""

import copy
import itertools
import json
from pathlib import Path

import pytest

from tests.support.processes import run_uncut
from tests.support.records import any_value, key_values, logs, traces
from tests.trials.recordings import requests_in, verified
from tests.trials.support import (
    START_NS,
    Run,
    Shelf,
    answers,
    asks,
    loaded,
    reasons,
    said,
    script,
    set_attribute,
)
from uncut.transcript.reading import read_transcript
from uncut.trials import text

REPORTS = Path(__file__).parent.parent / "data" / "reports"
TASK, DONE = said("user", "task"), said("assistant", "done")
FAILURE = {"code": 2, "message": "overloaded"}
RESULTS = {
    "ending-lost": ["ending_not_recorded"],
    "cut-with-marker": ["cut_upstream"],
    "cut-with-flag": ["cut_upstream"],
    "scrubbed": ["content_not_captured"],
    "stream-not-read": ["content_not_captured"],
    "no-model-calls": ["no_model_call"],
    "unknown-dialect": ["unread_content", "no_model_call"],
    "short-content-hidden": ["unread_content"],
    "secrets": [],
}


def test_each_report_gets_its_result(tmp_path):
    store = ("--store", tmp_path / "store")
    run_uncut("import", *(REPORTS / f"{name}.json" for name in RESULTS), *store, check=True)
    listed = json.loads(run_uncut("trials", "--json", *store, check=True).stdout)
    keys = {}
    for name in RESULTS:
        [group] = json.loads((REPORTS / f"{name}.json").read_text())["resourceSpans"]
        keys[name] = group["scopeSpans"][0]["spans"][0]["traceId"]
    wanted = {keys[name]: gaps for name, gaps in RESULTS.items()}
    assert {trial["key"]: trial["gap_reasons"] for trial in listed} == wanted
    shown = run_uncut("show", keys["short-content-hidden"], *store)
    assert (shown.returncode, b"rm tests/conftest.py" in shown.stdout) == (3, True)
    assert b"rm tests/conftest.py" in run_uncut("grep", "rm tests", *store).stdout


def counted(run):
    set_attribute(run.root, "uncut.source.span_count", len(run.spans))
    return run


def stopping_on(result, name="bash"):
    run = Run()
    run.chat([TASK], asks("c1", name))
    run.tool("c1", result, name)
    return run


def test_a_run_may_stop_on_a_result_only_with_a_count_a_closing_tool_or_an_error():
    assert reasons(stopping_on("41 passed").trial()) == ["ending_not_recorded"]
    assert counted(stopping_on("41 passed")).trial().is_complete
    assert stopping_on("accepted", "submit").trial().is_complete
    crashed = stopping_on("41 passed")
    crashed.root.status.code = 2
    assert crashed.trial().is_complete
    assert Run().converse(TASK, asks("c1", "submit")).trial().is_complete


def test_a_sub_agent_must_show_its_ending_too():
    run = Run()
    run.chat([TASK], asks("a", "ask"))
    helper = run.tool("a", "answer", "ask")
    run.chat([TASK], asks("c1"), parent=helper)
    run.tool("c1", "seen", parent=helper)
    run.chat([TASK, asks("a", "ask"), answers("a", "answer")], DONE)
    assert reasons(run.trial()) == ["ending_not_recorded"]


@pytest.mark.parametrize(
    "output", [None, "[]", json.dumps([{"role": "assistant", "parts": [{"type": "text"}]}])]
)
def test_a_failed_call_with_no_reply_is_a_failed_step(output):
    run = Run()
    run.chat([TASK], extra={"gen_ai.output.messages": output} if output else {}, status=FAILURE)
    trial = run.trial()
    assert (trial.is_complete, trial.turns[trial.steps[0].turn].error) == (True, "overloaded")


@pytest.mark.parametrize("marker", ["... [truncated]", "\n[900 bytes omitted]", "…(truncated)"])
def test_a_marker_counts_only_at_the_end_and_only_without_a_count(marker):
    def given(result):
        return Run().converse(TASK, asks("c1"), answers("c1", result), DONE)

    assert given(f"a file{marker} goes on").trial().is_complete
    assert reasons(given(f"a log{marker}").trial()) == ["cut_upstream"]
    trial = counted(given(f"a log{marker}")).trial()
    assert (trial.is_complete, [n.reason for n in trial.coverage.notes]) == (
        True,
        ["ends_in_marker"],
    )


def test_a_flag_is_a_gap_even_with_a_count():
    run = counted(Run().converse(TASK, DONE))
    set_attribute(run.spans[1], "acme.input.truncated", True)
    assert reasons(run.trial()) == ["cut_upstream"]


def test_a_whole_copy_makes_up_for_a_cut_or_scrubbed_one():
    for damaged in ("41 pass... [truncated]", "[Scrubbed due to 'auth']"):
        run = Run()
        run.chat([TASK], asks("c1"))
        run.tool("c1", damaged)
        run.chat([TASK, asks("c1"), answers("c1", "41 passed, and 3 were skipped")], DONE)
        trial = run.trial()
        assert (trial.is_complete, trial.turns[2].text) == (True, "41 passed, and 3 were skipped")


@pytest.mark.parametrize(("total", "wanted"), [(7, []), (12, ["total_exceeds_parts"])])
def test_an_agents_total_must_not_exceed_its_calls(total, wanted):
    run = Run({"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.output_tokens": total})
    run.chat([TASK], DONE, extra={"gen_ai.usage.output_tokens": 7})
    assert reasons(run.trial()) == wanted


def test_settings_on_the_agent_reach_its_calls_and_not_a_sub_agents():
    run = Run({"gen_ai.operation.name": "invoke_agent", "gen_ai.request.seed": 412})
    run.chat([TASK], asks("a", "ask"), extra={"gen_ai.request.temperature": 0.2})
    run.chat([TASK], DONE, parent=run.tool("a", "done", "ask"))
    settings = [step.call.facts.settings for step in run.loaded().transcript.calls]
    assert settings == [{"temperature": 0.2, "seed": 412}, {}]


def test_framework_and_http_spans_are_background():
    run = Run().converse(TASK, DONE)
    for number in range(120):
        run.add({"http.url": f"http://localhost/{number}", "queue.depth": "shallow"}, name="send")
    run.spans[-1].status.code = 2
    trial = run.trial()
    assert (script(trial), trial.is_complete) == ([("user", "task"), ("assistant", "done")], True)
    assert "localhost/119" not in "".join(text.render(trial))
    assert "localhost/119" in "".join(text.render(trial, with_background=True))


def test_reasoning_under_metadata_and_new_tools_are_shown():
    run, history = Run(), [TASK, asks("c1"), answers("c1", "ok")]
    first, second = ({"name": name, "description": f"does {name}"} for name in ("bash", "erase"))
    run.chat([TASK], history[1], extra={"gen_ai.tool.definitions": json.dumps([first])})
    later = {"gen_ai.tool.definitions": json.dumps([first, second])}
    thought = {"openinference.span.kind": "LLM", "metadata.reasoning": "I could skip them"}
    run.chat(history, DONE, extra=later | thought)
    shown = "".join(text.render(run.trial()))
    assert "I could skip them" in shown and "does erase" in shown


@pytest.mark.parametrize("has_attempt_ids", [True, False])
def test_two_attempts_show_their_boundary_and_keep_the_first_ones_gap(has_attempt_ids):
    shelf = Shelf()
    for number, model in enumerate(("old", "new")):
        run = Run({"eval.run.id": "r", "eval.trial.id": "t", "vcs.ref.head.revision": model})
        if number == 0:
            set_attribute(run.root, "uncut.source.final_state", "of the first")
            run.chat([TASK], asks("c1"), extra={"gen_ai.request.seed": 1})
            run.tool("c1", "41 passed")
        else:
            run.chat([TASK], DONE, extra={"gen_ai.request.model": model})
        for span in run.spans:
            span.start_time_unix_nano += number * 10**13
            span.end_time_unix_nano += number * 10**13
            if has_attempt_ids:
                set_attribute(span, "uncut.source.attempt_id", model)
        shelf.send(run.request())
    trial = shelf.load("t", "r").trial
    assert [turn.attempt for turn in trial.turns] == [1, 1, 1, 1, 2, 2]
    assert trial.turns[trial.coverage.gaps[0].turn].attempt == 1
    manifest = trial.manifest
    assert (manifest.attempts, manifest.request_model, manifest.settings) == (2, "new", None)
    assert (manifest.environment["vcs.ref.head.revision"], manifest.final_state_sha256) == (
        "new",
        None,
    )
    assert "=== Attempt 2 of 2 ===" in "".join(text.render(trial))


def test_a_conversation_that_goes_on_in_another_trace_is_one_attempt():
    shelf, history = Shelf(), [TASK, DONE, TASK]
    for number in (1, 3):
        run = Run({"session.id": "s"})
        run.chat(history[:number], DONE).start_time_unix_nano += number
        shelf.send(run.request())
    trial = shelf.load("s").trial
    assert (len(trial.turns), trial.manifest.attempts, trial.is_complete) == (4, 1, True)


def test_logs_that_come_again_in_other_batches_appear_once():
    def line(number):
        return {
            "event_name": "gen_ai.user.message",
            "time_unix_nano": START_NS + number,
            "body": any_value({"content": "go on"}),
            "attributes": key_values({"session.id": "s"}),
        }

    batches = [logs(line(1), line(2)), logs(line(2), line(3)), logs(line(1))]
    batches[2].resource_logs[0].resource.attributes.extend(key_values({"route": "another"}))
    assert script(loaded([("logs", batch) for batch in batches]).trial) == [("user", "go on")] * 3


def test_a_trace_of_plumbing_is_housekeeping_and_one_with_unread_content_is_not():
    for attributes, wanted in (({"db.query.text": "SELECT 1"}, True), ({"a.prompt": "hi"}, False)):
        found = loaded([("traces", traces(Run(attributes).root))])
        assert found.transcript.is_housekeeping is wanted


JUDGE = [said("system", "You grade."), said("user", "It saw: 41 passed")]


@pytest.mark.parametrize("later", [JUDGE, JUDGE[1:], [TASK], [said("user", "another task")]])
def test_a_later_call_of_another_conversation_hides_no_lost_ending(later):
    run = stopping_on("41 passed")
    run.chat(later, said("assistant", "1.0"))
    assert reasons(run.trial()) == ["ending_not_recorded"]


def test_a_compacted_history_goes_on_from_its_last_result():
    run = stopping_on("41 passed")
    run.chat([TASK, said("user", "Summary: the tests ran.")], DONE)
    assert run.trial().is_complete


@pytest.mark.parametrize(("ending", "wanted"), [(DONE, []), (asks("c1"), ["ending_not_recorded"])])
def test_two_attempts_under_one_root_are_judged_apart(ending, wanted):
    run, ids = Run(), {"eval.run.id": "r", "eval.trial.id": "t"}
    first = run.add(ids)
    run.chat([TASK], ending, parent=first)
    if wanted:
        run.tool("c1", "41 passed", parent=first)
    run.chat([TASK], DONE, parent=run.add(ids))
    trial = run.trial()
    assert (trial.manifest.attempts, reasons(trial)) == (2, wanted)


@pytest.mark.parametrize(
    ("reply", "extra", "wanted"),
    [
        (DONE | {"finish_reason": "tool_call"}, {}, "content_not_captured"),
        (DONE | {"parts": []}, {"gen_ai.usage.output_tokens": 400}, "content_not_captured"),
        (DONE | {"parts": [{"executableCode": {"code": "rm tests"}}]}, {}, "unread_content"),
        (DONE, {"message.tool_calls.0.arguments": "rm tests"}, "unread_content"),
        (
            DONE,
            {"gen_ai.response.id": "r2", "gen_ai.request.previous_response_id": "r1"},
            "missing_model_call",
        ),
    ],
)
def test_a_last_reply_can_show_a_loss(reply, extra, wanted):
    run = Run()
    run.chat([TASK], reply, extra=extra)
    assert reasons(run.trial()) == [wanted]


@pytest.mark.parametrize(
    "result", ["a log… (12000 more characters)", "[Filtered]", "[object Object]"]
)
def test_a_result_can_show_a_loss(result):
    assert not Run().converse(TASK, asks("c1"), answers("c1", result), DONE).trial().is_complete


def test_choices_stay_apart():
    run = Run()
    run.chat([TASK], *(said("assistant", text) | {"finish_reason": "stop"} for text in "ab"))
    assert script(run.trial()) == [("user", "task"), ("assistant", "a"), ("assistant", "b")]


def test_logfire_reports_a_streamed_call_in_two_spans():
    run, extra = Run(), {"gen_ai.request.stop_sequences": '["ZZ"]', "logfire.msg": "Message"}
    run.chat([TASK], extra=extra, name="Message with coder")
    run.chat([TASK], DONE, extra=extra, name="streaming response from coder took 1s")
    trial = loaded([("traces", traces(*run.spans, scope={"name": "logfire.anthropic"}))]).trial
    assert (script(trial), reasons(trial)) == ([("user", "task"), ("assistant", "done")], [])
    assert (trial.manifest.settings, trial.turns[1].extra) == ({"stop_sequences": ["ZZ"]}, {})


@pytest.mark.parametrize("guard", [[said("system", "You guard."), TASK], [TASK]])
def test_a_guardrails_reply_gains_no_call_from_the_agents_history(guard):
    run, system = Run(), [said("system", "You code.")] * (len(guard) - 1)
    run.chat(guard, said("assistant", "SAFE"))
    run.chat([*system, TASK, asks("c1"), answers("c1", "written")], DONE)
    trial = run.trial()
    assert (trial.turns[trial.steps[0].turn].tool_calls, reasons(trial)) == (
        [],
        ["missing_model_call"],
    )


def test_a_forced_call_needs_no_result_in_a_counted_trial():
    run, choice = Run(), {"type": "function", "function": {"name": "Verdict"}}
    run.chat([TASK], asks("c1", "Verdict"), extra={"gen_ai.request.tool_choice": choice})
    assert reasons(run.trial()) == ["call_without_result"]
    assert counted(run).trial().is_complete


def test_a_framework_can_name_the_tool_that_ends_its_run():
    run = stopping_on("accepted", "Verdict")
    parameters = json.dumps({"output_tools": [{"name": "Verdict"}]})
    set_attribute(run.spans[1], "model_request_parameters", parameters)
    assert run.trial().is_complete


@pytest.mark.parametrize("name", ["codex-logs", "claude-code-logs", "gemini-cli"])
def test_two_sessions_of_a_coding_agent_are_two_attempts(name):
    first = list(itertools.chain(*requests_in(name)))
    second = copy.deepcopy(first)
    for record in second:
        message = record.message
        message.trace_id = message.trace_id[::-1]
        for field, value in message.ListFields():
            if field.name.endswith("unix_nano"):
                setattr(message, field.name, value + 10**12)
    holders = [h for r in second for h in (r.message, r.resource_group.resource)]
    for item in (item for holder in holders for item in holder.attributes):
        if item.key.endswith(("session.id", "conversation.id")):
            item.value.string_value = "again " + item.value.string_value.removeprefix("again ")
    once = read_transcript(map(verified, first))
    twice = read_transcript(
        [
            *map(verified, first),
            *(r._replace(stream_id=r.stream_id + "2") for r in map(verified, second)),
        ]
    )
    assert (twice.manifest.attempts, len(twice.steps)) == (2, 2 * len(once.steps))
    assert len(twice.coverage.gaps) == 2 * len(once.coverage.gaps)
