"""The real coding agents, each recorded and run again. `make test-clis` runs these.

They need Linux and root, and run in namespaces with no network but loopback.
"""

import json
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "recorders/clis"))

import modes
import record
import servers
import task

from tests.recording.support import KEY, Project, final_state, gaps

# The recipe of docs/recording.md.
CODEX = (
    "sh",
    "-c",
    'exec "$0" -c model_provider=uncut -c model_providers.uncut.name=uncut'
    " -c model_providers.uncut.env_key=OPENAI_API_KEY"
    ' -c model_providers.uncut.base_url="$OPENAI_BASE_URL" "$@"',
)
AGENTS = {
    "claude": (replace(modes.CLAUDE, reasons=True), ()),
    "codex": (modes.CODEX, CODEX),
    "gemini": (modes.MODES["gemini-cli-routed"], ()),
}


class Switch:
    """The model behind the one port that the agents' set-ups name."""

    url = modes.MODEL_URL
    model = None

    def __call__(self, *request):
        return self.model(*request)


@pytest.fixture(scope="module")
def upstream():
    assert [interface for _, interface in socket.if_nameindex()] == ["lo"]
    servers.serve(servers.MODEL_PORT, switch := Switch())
    return switch


def fresh_home(project, mode):
    for name in (".claude", ".codex", ".gemini"):
        shutil.rmtree(project.home / name, ignore_errors=True)
    for name, text in mode.files.items():
        (project.home / name).parent.mkdir(exist_ok=True)
        (project.home / name).write_text(text)


@pytest.mark.parametrize("name", AGENTS)
def test_a_real_agent(name, upstream, serve, tmp_path):
    """Each also sends its own telemetry, to a sidecar on the same store."""
    mode, wrapper = AGENTS[name]
    shutil.rmtree(record.WORKSPACE, ignore_errors=True)
    project = Project(tmp_path, task.FILES, Path(record.WORKSPACE))
    sidecar = serve(store=project.home / "data/store", otlp_http=f"127.0.0.1:{servers.OTLP_PORT}")
    command = [*wrapper, *mode.commands[0]]
    env = {k: KEY if k.endswith("_KEY") else v for k, v in mode.env.items()}
    upstream.model = model = servers.Model(mode.api, mode)
    fresh_home(project, mode)
    project.run(command, model=upstream, env=env)
    sidecar.wait_drained()

    trial = project.trial()
    assert (trial.coverage.gaps, trial.coverage.basis) == ([], "counted")
    assert len(trial.dialects) > 2
    assert len(project.reader.trials()) == 1
    replies = [trial.turns[step.turn] for step in trial.steps]
    assert len(replies) == len(model.calls)
    answered = [turn for turn in replies if not turn.error]
    assert sorted(map(told, answered), key=repr) == sorted(map(given, model.replies), key=repr)
    assert all(result or call.name == "complete_task" for call, result in trial.tool_calls())
    assert "+collect_ignore" in final_state(trial)

    upstream.model = unused = servers.Model(mode.api, mode)
    project.reset()
    fresh_home(project, mode)
    report = project.rerun(command, model=upstream, env=env).stderr
    print(report[report.index("uncut: recorded") :])
    sidecar.wait_drained()
    again = project.trial("again")
    assert (gaps(again), final_state(again), unused.calls) == ([], final_state(trial), [])
    assert "no real difference" in report
    assert project.trial().digest == trial.digest

    project.reset()
    fresh_home(project, mode)
    project.rerun(command, "--until", len(trial.steps) - 1, model=upstream, env=env)
    assert (project.sh("git status --short"), unused.calls) == ("", [])


def told(turn):
    calls = [(call.name, parsed(call.arguments)) for call in turn.tool_calls]
    return turn.text or None, turn.reasoning, calls, turn.depth == 0


def given(reply):
    calls = [(call["name"], call["arguments"]) for call in reply["tool_calls"]]
    return reply["text"], reply["reasoning"], calls, reply["agent"] == "main"


def parsed(arguments):
    return json.loads(arguments) if arguments.startswith("{") else arguments


if __name__ == "__main__":
    prefix, *options = sys.argv[1:]
    unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"]
    tests = [sys.executable, "-m", "pytest", "-q", __file__, *options]
    sys.exit(subprocess.call([*unshare, "sh", "-c", record.ISOLATE, prefix, *tests]))
