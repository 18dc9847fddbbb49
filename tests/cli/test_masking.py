"""What a real server and the commands beside it send to a backend. Every secret is made up."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.support.processes import run_uncut
from tests.support.records import span, traces

TRIAL = (Path(__file__).parent.parent / "data" / "reports" / "secrets.json").read_bytes()
JSON = {"content_type": "application/json"}


def everything_sent(sink):
    return b"".join(record.message.SerializeToString() for record in sink.records())


def test_by_default_the_backend_gets_no_secret_and_the_store_keeps_them(serve, sink):
    server = serve(**sink.options)
    server.post(TRIAL, **JSON)
    records = sink.wait_for(4)
    assert [record.attributes.get("uncut.redacted") for record in records] == [None, 3, 2, None]
    assert [record.attributes["uncut.truncated"] for record in records] == [0, 1, 1, 0]
    assert b"EXAMPLE0" not in everything_sent(sink)
    assert b"example-password" not in everything_sent(sink)
    assert json.loads(records[2].attributes["gen_ai.input.messages"])[2]["role"] == "tool"
    stored = server.fetch(records[1].ref).data
    assert hashlib.sha256(stored).hexdigest() == records[1].attributes["uncut.sha256"]
    assert b"app:example-password@db" in stored
    assert server.metric("uncut_redacted_records_total", signal="traces") == 2


@pytest.mark.parametrize(
    ("yaml", "env", "shown"),
    [
        ("redact: off", {}, "a1,2 b c DB_PASSWORD=example"),
        ("redact-pattern: ['a\\d{1,2},2', b c]", {}, "*** *** DB_PASSWORD=***"),
        ("redact-pattern: a\\d{1,2},2", {}, "*** b c DB_PASSWORD=***"),
        ("", {"UNCUT_REDACT_PATTERN": "a\\d{1,2},2\nb c\n"}, "*** *** DB_PASSWORD=***"),
    ],
)
def test_the_settings(yaml, env, shown, serve, sink, tmp_path):
    (tmp_path / "uncut.yaml").write_text(yaml)
    server = serve(env, config=tmp_path / "uncut.yaml", **sink.options)
    server.post(traces(span({"note": "a1,2 b c DB_PASSWORD=example"})))
    assert sink.wait_for(1)[0].attributes["note"] == shown


@pytest.mark.parametrize("settings", ["none", "store only", "config", "excerpt"])
@pytest.mark.slow
def test_direct_commands_send_content_only_with_the_servers_settings(
    settings, serve, sink, tmp_path
):
    server = serve()
    server.post(TRIAL, **JSON)
    server.wait_drained()
    (tmp_path / "uncut.yaml").write_text(
        f"redact-pattern: pytest\nforward: {sink.options['forward']}"
    )
    (tmp_path / "store.yaml").write_text(f"store: {server.store}")
    is_known = settings in ("config", "excerpt")
    (tmp_path / "g.py").write_text(
        "def grade(trial):\n"
        "    return {'score': 0, 'explanation': 'pytest printed DB_PASSWORD=EXAMPLE0'}"
    )
    options = {
        "none": [],
        "store only": ["--config", "store.yaml"],
        "config": ["--config", "uncut.yaml"],
        "excerpt": ["--excerpt=ends", "--redact-pattern=pytest"],
    }[settings] + ["--store", server.store, "--forward", sink.options["forward"]]
    for command in (["resend", "--since=1h"], ["grade", "g.py:grade"]):
        result = run_uncut(*command, *options, cwd=tmp_path, check=True)
        assert (b"gets no content" in result.stderr) != is_known

    sent, [grade] = everything_sent(sink), sink.records("logs")
    assert len(sink.records("traces")) == 4
    assert b"EXAMPLE0" not in sent and b"pytest" not in sent
    assert (b"Fix the tests" in sent) == is_known
    explanation = grade.attributes.get("gen_ai.evaluation.explanation")
    assert (explanation, grade.attributes.get("uncut.redacted")) == (
        ("*** printed DB_PASSWORD=***", 2) if is_known else (None, None)
    )


def test_without_settings_no_id_leaves_that_the_server_may_have_masked(serve, sink, tmp_path):
    server = serve()
    keys = ["session.id", "eval.run.id", "eval.trial.id", "gen_ai.request.model"]
    attributes = {**dict.fromkeys(keys, "acme_1"), "gen_ai.operation.name": "chat"}
    request = traces(
        span({**attributes, "gen_ai.usage.input_tokens": 7}, name="chat acme_1"),
        resource={"service.name": "acme_1"},
        scope={"name": "acme_1"},
    )
    server.post(request)
    server.wait_drained()
    (tmp_path / "g.py").write_text("def grade(trial):\n    return 1")
    options = ["--store", server.store, "--forward", sink.options["forward"]]
    run_uncut("resend", "--since=1h", *options, check=True)
    run_uncut("grade", "g.py:grade", *options, cwd=tmp_path)

    [resent], [grade] = sink.records("traces"), sink.records("logs")
    assert "acme_1" not in str([resent.identity, grade.identity])
    assert resent.attributes["gen_ai.operation.name"] == "chat"
    assert resent.attributes["gen_ai.usage.input_tokens"] == 7
    assert b"acme_1" in server.fetch(resent.ref).data
