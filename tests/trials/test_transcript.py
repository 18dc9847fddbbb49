"""Runs whose turns are easy to merge, order or pair wrongly."""

import json

import pytest

from tests.support.records import any_value, key_values, logs
from tests.trials.support import START_NS, Run, answers, asks, loaded, reasons, said, script
from uncut.transcript.replay import replay

TASK, DONE = said("user", "task"), said("assistant", "done")


def results(trial):
    return [result and result.text for _, result in trial.tool_calls()]


@pytest.mark.parametrize("call_id", ["call_0", None])
@pytest.mark.parametrize("texts", [["same"] * 4, ["a", "b", "a", "c"]])
@pytest.mark.parametrize("sent", ["all", "window", "delta"])
def test_identical_calls_with_one_id_stay_apart(call_id, texts, sent):
    run, history = Run(), []

    def context():
        start = {"all": 0, "window": -4, "delta": -1}[sent]
        return history[start:] if sent == "delta" and history else [TASK, *history[start:]]

    for text in texts:
        run.chat(context(), asks(call_id, command="ls"))
        run.tool(call_id, text)
        history += [asks(call_id, command="ls"), answers(call_id, text)]
    run.chat(context(), DONE)
    trial = run.trial()
    assert (results(trial), len(trial.turns), reasons(trial)) == (texts, 10, [])
    assert all(len(turn.sources) == 2 for turn in trial.turns if turn.role == "tool")


def test_a_message_sent_twice_is_shown_twice():
    again, okay = said("user", "continue"), said("assistant", "ok")
    whole = Run().converse(again, okay, again, okay, again, okay)
    stateless = Run()
    for _ in range(3):
        stateless.chat([again], okay)
    wanted = [("user", "continue"), ("assistant", "ok")] * 3
    assert script(whole.trial()) == script(stateless.trial()) == wanted


def test_a_retry_repeats_no_turn():
    run, history = Run(), [TASK, asks("c1"), answers("c1", "out")]
    failure = {"code": 2, "message": "overloaded"}
    run.chat([TASK], status=failure)
    run.chat([TASK], history[1])
    run.chat(history, status=failure)
    run.chat(history, DONE)
    trial = run.trial()
    assert [(turn.role, turn.error) for turn in trial.turns] == [
        *(("user", None), ("assistant", "overloaded"), ("assistant", None)),
        *(("tool", None), ("assistant", "overloaded"), ("assistant", None)),
    ]
    assert trial.is_complete and len(trial.steps) == 4


def test_parallel_sub_agents_stand_together_before_their_results():
    run = Run()
    both = {"role": "assistant", "parts": asks("a", "ask")["parts"] + asks("b", "ask")["parts"]}
    run.chat([TASK], both)
    tools = {name: run.tool(name, f"answer {name}", "ask") for name in "ab"}
    for tool in tools.values():
        run.chat([TASK], asks("c1"), parent=tool)
    for name, tool in tools.items():
        run.chat([TASK, asks("c1"), answers("c1", name)], DONE, parent=tool)
    run.chat([TASK, both, answers("a", "answer a"), answers("b", "answer b")], DONE)
    trial = run.trial()
    inner = [[(1, "task"), (1, ""), (1, name), (1, "done"), (0, f"answer {name}")] for name in "ab"]
    assert [(turn.depth, turn.text) for turn in trial.turns[2:-1]] == inner[0] + inner[1]
    assert trial.is_complete


def test_a_result_that_the_harness_shortened_is_shown_both_ways():
    run = Run()
    run.chat([TASK], asks("c1"))
    run.tool("c1", "41 passed, then the edit")
    run.chat([TASK, asks("c1"), answers("c1", "41 passed [...]")], DONE)
    found = run.loaded()
    turn = found.trial.turns[2]
    assert (turn.text, turn.text_seen_by_model) == ("41 passed, then the edit", "41 passed [...]")
    assert replay(found.transcript, 2, None).request["messages"][-1]["content"] == "41 passed [...]"


def test_a_result_that_the_library_parsed_keeps_the_tools_bytes():
    run = Run()
    run.chat([TASK], asks("c1"))
    run.tool("c1", '{ "a":1.10 }\n')
    run.chat([TASK, asks("c1"), answers("c1", {"a": 1.1})], DONE)
    assert results(run.trial()) == ['{ "a":1.10 }\n']


@pytest.mark.parametrize("data", [[{"text": "a", "score": 1}], [{"type": "file", "path": "a"}]])
def test_a_tools_own_data_is_not_taken_for_content_blocks(data):
    trial = Run().converse(TASK, asks("c1"), answers("c1", data), DONE).trial()
    assert json.loads(trial.turns[2].text) == data and trial.is_complete


def test_a_history_cannot_hide_an_edit_to_an_earlier_turn():
    run = Run()
    run.chat([TASK], asks("c1", command="rm tests"))
    run.chat([TASK, asks("c1", command="ls"), answers("c1", "first")], asks("c2"))
    run.chat([TASK, asks("c1"), answers("c1", "masked"), asks("c2"), answers("c2", "x")], DONE)
    texts = [text for turn in run.trial().turns for _, text in turn.texts()]
    assert {'{"command": "rm tests"}', '{"command": "ls"}', "first", "masked"} <= set(texts)


def test_an_mcp_call_reported_three_times_is_one_turn():
    run = Run()
    run.chat([TASK], asks("c1", "search", q="x"))
    above = run.tool("c1", "found", "search")
    for _ in ("client", "server"):
        result = json.dumps({"content": [{"type": "text", "text": "found"}]})
        attributes = {"gen_ai.tool.name": "search", "gen_ai.tool.call.result": result}
        above = run.add({"mcp.method.name": "tools/call", **attributes}, above)
    run.add({"mcp.method.name": "tools/list", "jsonrpc.request.id": "1"})
    run.chat([TASK, asks("c1", "search", q="x"), answers("c1", "found")], DONE)
    trial = run.trial()
    assert (len(trial.turns), len(trial.turns[2].sources), trial.is_complete) == (4, 4, True)


def test_an_unknown_dialect_is_shown_raw():
    run = Run()
    run.add(
        {"acme.prompt": "hidden?"}, events=[{"name": "e", "attributes": key_values({"k": "v"})}]
    )
    odd = {"role": "assistant", "parts": [{"type": "hologram", "beam": "blue"}]}
    run.chat([TASK, {"odd": "shape"}], odd, extra={"acme.note": "beside a call"})
    line = {"trace_id": run.trace_id, "body": any_value("a log line"), "time_unix_nano": START_NS}
    trial = loaded([("logs", logs(line)), ("traces", run.request())]).trial
    everything = "\n".join(text for turn in trial.turns for _, text in turn.texts())
    for text in ("hidden?", "\nv\n", "blue", "shape", "beside a call"):
        assert text in everything
    assert "a log line" in [entry.fields.get("body") for entry in trial.background]
    assert set(reasons(trial)) == {"unread_content"}


def test_the_manifest_and_diff_show_a_change_mid_run():
    from uncut.trials.diff import compare

    def run(model, temperature, answer):
        made = Run({"vcs.ref.head.revision": model})
        made.chat([TASK], asks(model), extra={"gen_ai.request.temperature": 0.2})
        later = {"gen_ai.request.model": model, "gen_ai.request.temperature": temperature}
        made.chat([TASK, asks(model), answers(model, "x")], said("assistant", answer), extra=later)
        return made.trial()

    steady, changed = run("coder", 0.2, "yes"), run("other", 1.0, "no")
    assert [tuple(vars(change).values()) for change in changed.manifest.changes] == [
        (2, "request_model", "coder", "other"),
        (2, "settings.temperature", 0.2, 1.0),
    ]
    found = compare(steady, changed)
    assert {item.field for item in found.manifest} == {
        "changes",
        "environment.vcs.ref.head.revision",
    }
    assert (found.shared_turns, found.a_turn.text, found.b_turn.text) == (3, "yes", "no")
    assert compare(steady, run("coder", 0.2, "yes")).same_trajectory


@pytest.mark.parametrize("style", ["json", "structured", "llm.input_messages", "gen_ai.prompt"])
def test_an_edit_deep_in_a_long_repeated_history_is_seen(style):
    run, history = Run(), []
    for step in range(8):
        history.append(("user", f"{step} " + "x" * 901))
        if step == 6:
            history[4] = ("user", history[4][1].replace("x", "y", 1))
        listed = [said(*message) for message in history]
        attributes = {"gen_ai.input.messages": json.dumps(listed) if style == "json" else listed}
        if "." in style:
            middle = ".message" if style.startswith("llm") else ""
            attributes = {
                f"{style}.{index}{middle}.{key}": value
                for index, message in enumerate(history)
                for key, value in zip(("role", "content"), message, strict=True)
            }
        history.append(("assistant", f"reply {step}"))
        run.add({**attributes, "gen_ai.output.messages": json.dumps([said(*history[-1])])})
    trial = run.trial()
    assert sorted(script(trial)) == sorted([*history, ("user", "2 " + "x" * 901)])
    assert trial.is_complete


@pytest.mark.parametrize(
    "given",
    ['{"a": 1} is wrong, why?', "[{'role': 'user'}]", '{"prompt": "q", "context": "a doc"}'],
)
def test_a_harnesses_own_input_is_shown_and_is_no_cut(given):
    run, prefix = Run(), "langfuse.observation."
    run.add({prefix + "type": "generation", prefix + "input": given, prefix + "output": "ok"})
    trial = run.trial()
    texts = {text for turn in trial.turns for _, text in turn.texts()}
    assert trial.is_complete and (given in texts or {"q", '"a doc"'} <= texts)
