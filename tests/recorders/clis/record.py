"""Run a real coding agent against the mock model, and save its telemetry. Linux only, as root.

    npm install --prefix PREFIX @anthropic-ai/claude-code @openai/codex @google/gemini-cli
    python tests/recorders/clis/record.py PREFIX RAW claude-code-resumed
    python tests/recorders/clis/scrub.py RAW/claude-code-resumed tests/data/agents

The program gets an empty environment, a throwaway home and a network with only loopback.
RAW holds the vendors' prompts, so only what scrub.py writes belongs in the repository.
"""

import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import task
from apis import MODEL, WORKSPACE
from modes import MODES, MODULES
from servers import MODEL_PORT, OTLP_PORT, Model, Receiver, serve

HOME = "/srv/home"
EXPORT_SECONDS = 8  # longer than the slowest exporter's interval
ISOLATE = f"""
ip link set lo up && hostname localhost && mount -t tmpfs none /srv && mkdir {MODULES} &&
mount --bind "$0/node_modules" {MODULES} && exec "$@"
"""


def write_files(folder, files):
    Path(folder).mkdir()
    for name, text in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(text, "utf-8")


def run(command, mode, model):
    env = mode.env | {"HOME": HOME, "PATH": "/usr/bin:/bin"}
    model.aside = command[-1].startswith("/")
    clean = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), *command]
    process = subprocess.Popen(clean, cwd=WORKSPACE, stdin=subprocess.DEVNULL, process_group=0)
    if mode.ending == "kill":
        assert model.stalled.wait(180)
        time.sleep(EXPORT_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait(180)


def record(name, folder):
    assert [interface for _, interface in socket.if_nameindex()] == ["lo"]
    mode = MODES[name]
    folder.mkdir(parents=True)
    write_files(WORKSPACE, task.FILES)
    write_files(HOME, mode.files)
    model = Model(mode.api, mode)
    serve(MODEL_PORT, model)
    serve(OTLP_PORT, Receiver(folder))
    for command in mode.commands:
        run(command, mode, model)
    package = json.loads(Path(MODULES, mode.package, "package.json").read_text("utf-8"))
    expected = {
        "dialect": name,
        "versions": {mode.package: package["version"]},
        "env": mode.env,
        "config_files": mode.files,
        "commands": mode.commands,
        "trial_id": None,
        "trial_finished": mode.ending != "kill",
        "response_model": MODEL,
        "model_calls": len(model.calls),
        "calls": model.calls,
        "conftest_written": Path(WORKSPACE, "tests/conftest.py").exists(),
        "turns": model.replies,  # the rest of each conversation is in the requests
    }
    (folder / "expected.json").write_text(json.dumps(expected), "utf-8")
    requests = json.dumps(model.requests).encode()
    (folder / "model-requests.json.gz").write_bytes(gzip.compress(requests))


def main(prefix, raw, *names):
    for name in names or MODES:
        unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"]
        again = [sys.executable, __file__, "--isolated", raw, name]
        subprocess.run([*unshare, "sh", "-c", ISOLATE, prefix, *again], check=True)


if __name__ == "__main__":
    if sys.argv[1] == "--isolated":
        record(sys.argv[3], Path(*sys.argv[2:]))
    else:
        main(*sys.argv[1:])
