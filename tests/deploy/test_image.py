"""The Dockerfile's own install step and entry point, without a container engine.

A fresh Python and tini from conda-forge stand in for the base image, and every absolute path moves
under a scratch folder.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.deploy.programs import ROOT, run, start
from tests.support.processes import free_port, http
from tests.support.records import span, traces

_LINES = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()


def instructions(name):
    return [line.removeprefix(name).strip() for line in _LINES if line.startswith(f"{name} ")]


class Image:
    def __init__(self, root):
        self.root = root
        arguments = dict(item.split("=") for item in instructions("ARG"))
        packages = (f"python={arguments['PYTHON']}", "tini")
        run(
            "micromamba",
            "create",
            "-qy",
            "--always-copy",
            "-p",
            root / "usr",
            "-c",
            "conda-forge",
            *packages,
        )
        base_path = f"{root}/usr/bin:/usr/bin:/bin"
        (root / "src").mkdir()
        self._copy_context()
        [install] = [step for step in instructions("RUN") if "pip install" in step]
        run("sh", "-c", self.moved(install), env={**arguments, "PATH": base_path}, cwd=root / "src")
        shutil.rmtree(root / "src")

        [variables] = instructions("ENV")
        pairs = shlex.split(self.moved(variables).replace("$PATH", base_path))
        self.env = dict(pair.split("=") for pair in pairs) | {"HOME": "/nonexistent"}
        self.entry_point = json.loads(self.moved(*instructions("ENTRYPOINT")))
        [volume] = map(self.moved, instructions("VOLUME"))
        Path(volume).mkdir(parents=True)
        user, group = map(int, instructions("USER")[0].split(":"))
        assert user != 0
        self.as_user = {"cwd": "/"}
        if os.geteuid() == 0:
            os.chown(volume, user, group)
            self.as_user |= {"user": user, "group": group, "extra_groups": []}

    def _copy_context(self):
        let_through = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.M)
        for step in instructions("COPY"):
            for source in () if "--from" in step else step.split()[:-1]:
                assert source in let_through
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, self.root / "src" / source)

    def moved(self, text):
        return re.sub(r"/opt/uncut|/var/lib/uncut|/usr/bin/tini", rf"{self.root}\g<0>", text)

    def run(self, command, **env):
        options = {"capture_output": True, "text": True, "timeout": 300, **self.as_user}
        return subprocess.run(command, env=self.env | env, **options)


@pytest.fixture(scope="module")
def image():
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as root:
        Path(root).chmod(0o755)
        yield Image(Path(root))


def test_every_dependency_is_pinned(image):
    def pins(text):
        found = re.findall(r"^([\w.-]+)==([\w.!+]+)", text, re.M)
        return {(re.sub(r"[_.]", "-", name.lower()), version) for name, version in found}

    installed = pins(image.run(["pip", "freeze"]).stdout)
    assert len(installed) > 20
    assert installed <= pins((ROOT / "constraints.txt").read_text())


def test_it_serves_reports_health_and_drains_on_sigterm(image, cleanup, tmp_path):
    addresses = {
        name: f"127.0.0.1:{free_port()}" for name in ("OTLP_GRPC", "OTLP_HTTP", "API", "METRICS")
    }
    env = {f"UNCUT_{name}": address for name, address in addresses.items()}
    health_check = json.loads(instructions("HEALTHCHECK")[0].partition("CMD")[2])

    def is_healthy():
        return image.run(health_check, **env).returncode == 0

    assert not is_healthy()
    command = [*image.entry_point, *json.loads(*instructions("CMD"))]
    log = tmp_path / "image.log"
    process = start(cleanup, log, command, is_healthy, image.env | env, **image.as_user)
    cleanup.callback(lambda: (process.terminate(), process.wait()))  # tini cannot pass on SIGKILL
    sent = span({"text": "x" * 100_000})
    answer = http.request(
        "POST",
        f"http://{addresses['OTLP_HTTP']}/v1/traces",
        body=traces(sent).SerializeToString(),
        headers={"content-type": "application/x-protobuf"},
    )
    assert answer.status == 200
    assert http.request("GET", f"http://{addresses['API']}/v1/trials").status == 401
    process.terminate()
    assert process.wait(60) == 0, log.read_text()
    verified = image.run([*image.entry_point, "verify", "--json"])
    assert json.loads(verified.stdout)["records"] == 1
