"""Ordinary mistakes get one line and a telling exit code, never a traceback."""

import os
import subprocess

from tests.support.processes import UNCUT, clean_env, run_uncut
from tests.support.records import span, traces


def test_odd_arguments_and_a_closed_pipe(serve):
    server = serve()
    server.post(traces(span({"eval.trial.id": ".."})))
    server.wait_drained()
    where = ["--server", server.url()]
    assert run_uncut("manifest", "..", *where).returncode == 0
    assert run_uncut("show", os.fsdecode(b"\xff"), *where).returncode == 2

    reading, writing = os.pipe()
    os.close(reading)
    command = [*UNCUT, "trials", *where]
    closed = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, env=clean_env())
    assert (closed.returncode, closed.stderr) == (141, b"")


def test_verifying_the_wrong_place_is_no_success(tmp_path):
    assert run_uncut("verify", "--store", tmp_path).returncode == 7
