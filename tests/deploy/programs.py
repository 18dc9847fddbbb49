"""Runs the outside programs that `make test-deploy` installs."""

import json
import shutil
import subprocess
from pathlib import Path

import urllib3
import yaml

from tests.support.processes import clean_env, free_port, http, wait_until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def find(program):
    path = shutil.which(program)
    assert path, f"{program} is not on PATH; `make test-deploy` installs it"
    return path


def run(program, *arguments, check=True, env=None, **options):
    result = subprocess.run(
        [find(program), *map(str, arguments)],
        env=clean_env(**(env or {})),
        capture_output=True,
        text=True,
        timeout=900,
        **options,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def start(cleanup, log_path, command, is_ready, env=None, **options):
    """Runs a server until `cleanup` closes."""
    with log_path.open("ab") as log:
        process = subprocess.Popen(
            [find(command[0]), *map(str, command[1:])],
            env=clean_env(**(env or {})),
            stdout=log,
            stderr=log,
            **options,
        )
    cleanup.callback(lambda: (process.kill(), process.wait()))

    def ready():
        assert process.poll() is None, log_path.read_text()[-4000:]
        try:
            return is_ready()
        except urllib3.exceptions.HTTPError:
            return False

    wait_until(ready, 120, command[0])
    return process


def answers(url):
    return lambda: http.request("GET", url).status == 200


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def filled_in(path, bucket, tenant="default"):
    """A file of deploy/iam or deploy/bucket, as docs/deploy.md says to complete it."""
    text = (DEPLOY / path).read_text()
    return json.loads(
        text.replace("BUCKET", bucket).replace("PREFIX", "uncut").replace("TENANT", tenant)
    )


class Prometheus:
    def __init__(self, cleanup, directory, config):
        address = f"127.0.0.1:{free_port()}"
        self._url = f"http://{address}"
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        for job in config["scrape_configs"]:
            job.pop("scrape_interval", None)
        shutil.copy(DEPLOY / "prometheus/alerts.yaml", directory)
        (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
        command = [
            "prometheus",
            f"--config.file={directory}/prometheus.yaml",
            f"--storage.tsdb.path={directory}/tsdb",
            f"--web.listen-address={address}",
        ]
        start(cleanup, directory / "prometheus.log", command, answers(f"{self._url}/-/ready"))

    def query(self, expression):
        fields = {"query": expression}
        answer = http.request("GET", f"{self._url}/api/v1/query", fields=fields).json()
        assert answer["status"] == "success", (expression, answer)
        return answer["data"]["result"]

    def wait_for(self, expression):
        return wait_until(lambda: self.query(expression), what=expression)
