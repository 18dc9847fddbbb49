"""Runs `uncut run` in a scratch repository, where every upstream is on loopback."""

import subprocess
import sys
import textwrap
from pathlib import Path

import uncut
from tests.support.processes import UNCUT, clean_env

KEY = "test-key-0123456789abcdef"
NOWHERE = "http://127.0.0.1:1"
AGENT = [sys.executable, Path(__file__).with_name("agent.py")]
# For agents that need no client library, and so start quickly.
_PRELUDE = """
import json, os, subprocess, sys, urllib.error, urllib.request
def post(body, path="/chat/completions", **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers["authorization"] = "Bearer " + os.environ["OPENAI_API_KEY"]
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, data, headers)
    try:
        return urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        return error
def user(text):
    return {"role": "user", "content": text}
def ask(*messages, **more):
    return post({"model": "coder", "messages": messages, **more})
def sh(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout
def work(prompt, tool=sh):
    history = [user(prompt)]
    while True:
        history.append(reply := json.load(ask(*history))["choices"][0]["message"])
        if "tool_calls" not in reply:
            return reply["content"]
        call = reply["tool_calls"][0]
        result = tool(json.loads(call["function"]["arguments"])["command"])
        history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""


def script(source):
    return [sys.executable, "-S", "-c", _PRELUDE + textwrap.dedent(source)]


def scrubbed_env(home, upstream, **extra):
    """Nothing is inherited, so no real key or base URL can be."""
    aws = {name: value for name, value in clean_env().items() if name.startswith("AWS_")}
    urls = {"ANTHROPIC_BASE_URL": upstream, "GOOGLE_GEMINI_BASE_URL": upstream}
    urls["OPENAI_BASE_URL"] = f"{upstream}/v1"
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY)
    base = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    return base | {"UNCUT_DATA_DIR": str(home / "data")} | aws | urls | keys | extra


class Project:
    """A repository with one commit, and a data directory beside it."""

    def __init__(self, folder, files=None, path=None):
        self.home, self.path = folder / "home", path or folder / "project"
        self.home.mkdir()
        for name, text in (files or {"notes.txt": "one\n", ".gitignore": "ignored*\n"}).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        (self.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n")
        self.sh("git init -q && git add -A && git commit -qm start")

    def sh(self, command, **options):
        env = scrubbed_env(self.home, NOWHERE)
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        options |= {"cwd": self.path, "env": env, "capture_output": True}
        done = subprocess.run(command, shell=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def reset(self):
        self.sh("git reset -q --hard && git clean -qfd")

    def start(self, *arguments, model=None, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*UNCUT, *map(str, arguments)],
            env=scrubbed_env(self.home, model.url if model else NOWHERE, **(env or {})),
            **({"cwd": self.path, "text": True} | pipes | options),
        )

    def uncut(self, *arguments, code=0, **options):
        process = self.start(*arguments, **options)
        try:
            out, err = process.communicate(timeout=240)
        finally:
            process.kill()
        assert process.returncode == code, err
        return subprocess.CompletedProcess(arguments, code, out, err)

    def run(self, command, *options, **more):
        return self.uncut("run", "--trial", "t", *options, "--", *command, **more)

    def rerun(self, command, *options, **more):
        return self.uncut("rerun", "t", "--as-trial", "again", *options, "--", *command, **more)

    @property
    def reader(self):
        return uncut.open(data_dir=self.home / "data")

    def trial(self, name="t"):
        return self.reader.trial(name)


def gaps(trial):
    return [gap.reason for gap in trial.coverage.gaps]


def final_state(trial):
    return next(turn.text for turn in trial.turns if turn.role == "environment")
