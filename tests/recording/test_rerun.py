"""Reruns. Unless a test gives one a model, every upstream is a closed port."""

import itertools
import json

import pytest

from tests.recording.model import SCRIPT, Raw, Reply, as_events, chat
from tests.recording.support import final_state, gaps, script
from uncut.recording.volatile import Renames, steady

WORKER = script('print(work(sys.argv[1] if sys.argv[1:] else "Tidy the notes."))')


@pytest.fixture
def recorded(project, make_model):
    project.run(WORKER, "--run", "r", model=make_model())
    project.reset()
    return project.trial()


def test_a_rerun_is_a_linked_trial_outside_the_run_with_the_same_files(project, recorded):
    result = project.rerun(WORKER)
    assert result.stdout == "Done ✓\n"
    assert project.sh("cat new.txt") == "café\n"
    for words in ("will really run", "no real difference", "'pid ", "Final state: the same."):
        assert words in result.stderr
    again = project.trial("again")
    assert (gaps(again), again.run_id, final_state(again)) == ([], None, final_state(recorded))
    assert [step.is_served for step in again.steps] == [True] * 3
    assert again.manifest.environment["uncut.rerun.of"] == recorded.key
    assert [trial.digest for trial in project.reader.trials(run="r")] == [recorded.digest]
    assert not any(step.is_served for step in recorded.steps)


def test_the_first_real_difference_and_another_final_state_are_reported(project, make_model):
    steps = [Reply("", "echo pid $$"), Reply("", "cat ignored.txt | tee copy"), Reply("Done")]
    project.sh("echo 1 skipped > ignored.txt")
    project.run(WORKER, model=make_model(steps))
    project.reset()
    project.sh("printf '1 failed\\033[2J' > ignored.txt")
    told = project.rerun(WORKER, code=3).stderr
    assert "Tool results: 1 really different." in told
    assert "as model call 3 was given it" in told
    for words in ("| -1 skipped", "| +1 failed\\x1b[2J", "Final state: different."):
        assert words in told


def test_until_leaves_the_work_tree_as_that_call_found_it(project, recorded):
    assert "Stopped as asked" in project.rerun(WORKER, "--until", 2).stderr
    assert project.sh("git status --short") == ""
    assert gaps(project.trial("again")) == ["interrupted"]
    project.rerun(WORKER, "--until", 3)
    assert project.sh("cat new.txt") == "café\n"


def test_live_from_hands_over_to_another_model(project, recorded, make_model):
    model = make_model([Reply("", "echo other > other.txt"), Reply("Another ending")])
    result = project.rerun(WORKER, "--live-from", 2, "--model", "new", "--as-run", "r", model=model)
    assert result.stdout == "Another ending\n"
    assert [json.loads(asked.body)["model"] for asked in model.asked] == ["new", "new"]
    again = project.trial("again")
    steps = [(step.is_served, step.request_model) for step in again.steps]
    assert steps == [(True, "coder"), (False, "new"), (False, "new")]
    assert (gaps(again), again.run_id) == ([], "r")


def test_geminis_model_is_changed_in_the_path(project, make_model):
    agent = script("""
        url = os.environ["GOOGLE_GEMINI_BASE_URL"] + "/v1beta/models/old:generateContent"
        urllib.request.urlopen(url, b'{"contents": [{"parts": [{"text": "Hi"}]}]}').read()
    """)
    model = make_model([Reply("Hello"), Reply("Good day")])
    project.run(agent, model=model)
    project.rerun(agent, "--live-from=1", "--model=new", model=model)
    assert model.asked[1].path == "/v1beta/models/new:generateContent"


@pytest.mark.parametrize("options", [(), ("--live-from", 2)])
@pytest.mark.slow
def test_a_request_with_no_answer_stops_and_never_goes_live(options, project, recorded, make_model):
    model = make_model([])
    told = project.rerun([*WORKER, "Delete it all."], *options, model=model, code=3).stderr
    assert ("| Delete it all." in told, "| Tidy the notes." in told) == (True, True)
    assert model.asked == []


@pytest.mark.slow
def test_an_agent_that_ends_early_has_not_reproduced_the_trial(project, recorded):
    assert "never made these recorded calls: 1, 2, 3." in project.rerun(["true"], code=3).stderr


@pytest.mark.slow
def test_a_wrong_work_tree_is_refused_with_commands_that_mend_it(project, make_model):
    project.sh("printf 'caf\\351\\n' > draft.txt; mkdir sub; echo x > sub/x")
    project.run(WORKER, model=make_model())
    project.sh("git add -A; git commit -qm later; echo dirty >> notes.txt")
    told = project.rerun(["touch", "ran"], code=1, cwd=project.path / "sub").stderr
    commands = told.splitlines()[1:]
    assert [command.split()[:2] for command in commands] == [
        ["cd", str(project.path)],
        ["git", "stash"],
        ["git", "switch"],
        ["uncut", "rerun"],
    ]
    assert not (project.path / "sub/ran").exists()
    project.sh(" &&".join(commands))
    assert "Final state: the same." in project.rerun(WORKER).stderr


def test_a_copy_elsewhere_is_refused_if_the_calls_name_the_original(project, make_model):
    project.run(WORKER, model=make_model([Reply("", f"touch {project.path}/x"), Reply("Done")]))
    project.sh("git clone -q . ../copy")
    assert "would act there" in project.rerun(WORKER, code=1, cwd=project.path / "../copy").stderr


@pytest.mark.slow
def test_mistakes_are_refused_before_anything_runs(project, recorded):
    for options in (["--until=4"], ["--model=m"], ["--until=1", "--live-from=1"]):
        project.rerun(["touch", "ran"], *options, code=2)
    project.rerun(["touch", "ran"], "--as-run=r", "--as-trial=t", code=2)
    project.rerun([], code=2)
    assert not (project.path / "ran").exists()


def test_errors_broken_streams_and_other_requests_come_again(project, make_model):
    broken = Raw([next(as_events(chat(SCRIPT[0], 1)[1])), None])
    model = make_model([Raw([b"[1]"]), Raw([b"[2]"]), Raw([b"busy"], 529), broken, Reply("Hello")])
    agent = script("""
        import http.client
        print(sorted((text, post(text, "/embeddings").read()) for text in sys.argv[1:]))
        for _ in range(3):
            try:
                print(ask(user("Hi"), stream=True).read()[:4])
            except http.client.IncompleteRead:
                print("broken")
    """)
    first = project.run([*agent, "a", "b"], model=model).stdout
    assert first.endswith("b'busy'\nbroken\nb'data'\n")
    assert project.rerun([*agent, "b", "a"]).stdout == first
    assert "| POST /embeddings" in project.rerun([*agent, "c"], code=3).stderr


def test_a_whole_reply_that_the_agent_hung_up_on_is_served_whole(project, make_model):
    chunks = itertools.chain(as_events(chat(Reply("Hello"), 1)[1]), itertools.repeat(b":\n", 10**7))
    agent = script("""
        response = ask(user("Hi"), stream=True)
        response.read() if sys.argv[1:] else next(line for line in response if b"[DONE]" in line)
    """)
    project.run(agent, model=make_model([Raw(chunks)]))
    assert project.trial().turns[1].error is None
    project.rerun([*agent, "to the end"])


def test_sub_agents_side_by_side_each_get_their_own_replies(project, make_model):
    def answer(asked):
        history = json.loads(asked.body)["messages"]
        task = history[0]["content"]
        if task == "Lead":
            return [Reply("", "task-for-one-a,task-for-one-b"), Reply("Led")][len(history) // 2]
        steps = [Reply("", "true"), Reply("", f"echo {task} > {task}"), Reply(task.upper())]
        return steps[len(history) // 2]

    agent = script("""
        from concurrent.futures import ThreadPoolExecutor
        def delegate(tasks):
            tasks = tasks.split(",")[:: int(sys.argv[1])]
            return str(sorted(zip(tasks, ThreadPoolExecutor().map(work, tasks))))
        work("Lead", delegate)
    """)
    project.run([*agent, "1"], model=make_model(answer))
    assert (gaps(project.trial()), len(project.trial().steps)) == ([], 8)
    project.reset()
    told = project.rerun([*agent, "-1"]).stderr
    assert ("no real difference" in told, "Final state: the same." in told) == (True, True)


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        ("Chunk ID: a264b6, 0.01 seconds", "Chunk ID: ffeedd, 2 seconds", True),
        ("Process Group PGID: 812", "Process Group PGID: 90", True),
        ('{"duration_ms": 5}', '{"duration_ms": 71}', True),
        ("at 2026-01-02T03:04:05", "at 2027-01-02T03:04:06", True),
        ("Sat Jan  2 17:20:50 UTC 2027", "Sun Feb 14 09:01:02 UTC 2027", True),
        ("Sat, 02 Jan 2027 17:20:50 GMT", "Sun, 14 Feb 2027 09:01:02 GMT", True),
        ("1 skipped in 0.52s", "1 skipped in 0.61s", True),
        ("1 skipped in 0.52s", "1 failed in 0.52s", False),
        ("Process exited with code 0", "Process exited with code 1", False),
        ("41 passed", "40 passed", False),
        ("valid: 3", "valid: 4", False),
    ],
)
def test_what_counts_as_a_real_difference(before, after, is_same):
    assert (steady(before) == steady(after)) is is_same


def test_an_id_that_a_reply_uses_is_renamed_even_where_a_stream_splits_it():
    renames = Renames('{"command": "kill 41234"}')
    renames.learn("pid 41234, port 8080", "pid 977001, port 9090")
    assert renames.new_ids == {b"41234": b"977001"}
    pieces = ('{"arguments": "kill 412"}', '{"arguments": "34 412345"}', '{"text": "41234"}')
    renamed = renames.as_now("\n".join(pieces).encode()).decode().split("\n")
    assert list(map(json.loads, renamed)) == [
        {"arguments": "kill 977001"},
        {"arguments": " 412345"},
        {"text": "977001"},
    ]
    assert renames.as_recorded(b"kill 977001") == b"kill 41234"
