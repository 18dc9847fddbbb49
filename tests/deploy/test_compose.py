"""Compose parses the file. With no engine to run it, Uncut and the S3 server run as processes."""

import json
from pathlib import Path

import pytest

from tests.deploy.programs import DEPLOY, answers, run, start
from tests.support.processes import ADMIN_TOKEN, free_port, run_uncut
from tests.support.records import assert_refs_resolve, fetcher, span, traces

CONFIG = ("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json")


@pytest.fixture(scope="module")
def services():
    return json.loads(run(*CONFIG).stdout)["services"]


def test_there_is_no_default_token():
    assert "UNCUT_TOKEN" in run(*CONFIG, env={"UNCUT_TOKEN": None}, check=False).stderr


def test_ports_stay_on_loopback_and_mounted_files_exist(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service.get("volumes", ())]
    assert {Path(m["source"]).is_file() for m in mounts if m["type"] == "bind"} == {True}
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yaml")


def test_uncut_and_the_s3_server_work_together(services, serve, sink, cleanup, tmp_path):
    s3, port = services["s3"], free_port()
    command = ["weed", *(part.replace("0.0.0.0", "127.0.0.1") for part in s3["command"])]
    command += [f"-dir={tmp_path}", f"-s3.port={port}", f"-s3.port.grpc={free_port()}"]
    for part in ("master", "volume", "filer"):
        command += [f"-{part}.port={free_port()}", f"-{part}.port.grpc={free_port()}"]
    health = s3["healthcheck"]["test"][-1].replace("8333", str(port))
    start(cleanup, tmp_path / "s3.log", command, answers(health), s3["environment"], cwd=tmp_path)

    env = services["uncut"]["environment"] | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
    assert env["UNCUT_TOKEN"] == ADMIN_TOKEN
    server = serve(env, **sink.options)
    assert server.post(traces(span({"text": "x" * 100_000}))).status == 200
    [record] = sink.wait_for(1)
    assert b"x" * 100_000 in assert_refs_resolve(record, fetcher(server))
    trace_id = record.message.trace_id.hex()
    run_uncut("erase", trace_id, "--yes", "--server", server.url(), check=True)
    assert server.fetch(record.ref).headers["uncut-outcome"] == "erased"
