"""Each outcome of a fetch, over HTTP and from the CLI, on a real S3 API."""

import json

import pytest

from tests.support.processes import run_uncut
from tests.support.records import span, traces
from tests.support.senders import wait_for_expiry
from uncut.artifacts.refs import Ref
from uncut.errors import OUTCOMES

VALUE = "0123456789 " * 1000


def store_value(server, sink, **options):
    before = len(sink.records())
    assert server.post(traces(span({"v": VALUE})), **options).status == 200
    return sink.wait_for(before + 1)[-1].attributes["v_ref"]


def assert_outcome(server, ref, status, outcome, reason, exit_code):
    """The same answer over HTTP, from the CLI through the server, and from the CLI directly."""
    counted = server.metric("uncut_artifact_fetch_total", outcome=outcome, reason=reason)
    response = server.fetch(ref)
    assert (response.status, response.headers["uncut-outcome"]) == (status, outcome)
    assert response.headers["content-type"] == "application/problem+json"
    assert (response.json()["outcome"], response.json()["reason"]) == (outcome, reason)
    assert (
        server.metric("uncut_artifact_fetch_total", outcome=outcome, reason=reason) == counted + 1
    )
    for where in (["--server", server.url()], ["--store", server.store]):
        result = run_uncut("fetch", ref, *where, env=server.env)
        assert (result.returncode, result.stdout) == (exit_code, b"")
        assert f"{outcome} ({reason})" in result.stderr.decode()
    return response.json()["detail"]


def test_ok_with_head_range_and_json(serve, sink):
    server = serve(**sink.options)
    for outcome, codes in OUTCOMES.items():
        for reason in codes.reasons:
            assert server.metric("uncut_artifact_fetch_total", outcome=outcome, reason=reason) == 0
    ref = store_value(server, sink)
    head = server.fetch(ref, method="HEAD")
    assert (head.status, head.headers["content-length"], head.data) == (200, "11000", b"")
    for wanted, content in [("2-4", b"234"), ("-3", b"89 "), ("10998-99999", b"9 ")]:
        response = server.fetch(ref, range=f"bytes={wanted}")
        assert (response.status, response.data) == (206, content)
    assert response.headers["content-range"] == "bytes 10998-10999/11000"
    assert server.fetch(ref, range="bytes=11000-").status == 416

    record = sink.records()[0]
    shown = server.fetch(record.ref + "?format=json").json()
    [shown_span] = shown["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert shown_span["traceId"] == record.message.trace_id.hex()
    assert shown_span["attributes"] == [{"key": "v", "value": {"stringValue": VALUE}}]
    for where in (["--server", server.url()], ["--data-dir", server.data_dir]):
        assert run_uncut("fetch", ref, *where).stdout == VALUE.encode()
        assert json.loads(run_uncut("fetch", record.ref, "--json", *where).stdout) == shown


def test_denied_and_expired_are_told_apart(serve, sink, s3, bucket):
    store = f"s3://{bucket}"
    allowed = serve(s3.env, store=store, retention="1s", **sink.options)
    denied = serve(s3.write_only_user(bucket), store=store, **sink.options)
    old, live = store_value(allowed, sink), store_value(denied, sink)
    wait_for_expiry(old)
    assert allowed.fetch(live).status == 200
    assert "ended at 20" in assert_outcome(allowed, old, 410, "expired", "retention", 5)
    for ref in (live, old):
        assert "s3:GetObject" in assert_outcome(denied, ref, 403, "denied", "store_policy", 4)


def test_a_stranger_learns_nothing(serve, sink):
    server = serve(retention="1s", **sink.options)
    old = store_value(server, sink)
    wait_for_expiry(old)
    live = store_value(server, sink)
    for token, reason in [(None, "no_token"), ("uncut_wrong", "bad_token")]:
        answers = [server.fetch(ref, token=token) for ref in (live, old, "nonsense")]
        assert len({(answer.status, answer.data) for answer in answers}) == 1
        assert (answers[0].status, answers[0].json()["reason"]) == (401, reason)


def test_missing_corrupt_and_unavailable(serve, sink, s3, bucket, proxy):
    server = serve(proxy.env, store=f"s3://{bucket}", **sink.options)
    ref = store_value(server, sink)
    assert server.fetch(ref).status == 200
    key = Ref.parse(ref).segment.key
    stored = s3.client.get_object(Bucket=bucket, Key=key)["Body"].read()
    s3.client.put_object(Bucket=bucket, Key=key, Body=stored[:-1] + bytes([stored[-1] ^ 1]))
    assert key in assert_outcome(server, ref, 502, "corrupt", "hash_mismatch", 8)
    s3.client.delete_object(Bucket=bucket, Key=key)
    assert key in assert_outcome(server, ref, 404, "missing", "not_in_store", 7)
    proxy.mode = "down"
    assert_outcome(server, ref, 503, "unavailable", "store_down", 9)
    proxy.mode = "throttle"
    assert server.fetch(ref).json()["reason"] == "throttled"


def test_invalid_refs(serve, sink):
    server = serve(**sink.options)
    ref = store_value(server, sink)
    assert_outcome(server, ref[:-1], 400, "invalid", "malformed_ref", 2)
    mistyped = ref[:40] + ("A" if ref[40] != "A" else "B") + ref[41:]
    tricks = ["", "..%2F..%2Ftoken", ref.replace("default", ".."), ref + "%0A", ref + "/x", "%00"]
    for text in (mistyped, *tricks):
        response = server.fetch(text)
        assert (response.status, response.headers["uncut-outcome"]) == (400, "invalid"), text


def test_an_edited_ref_cannot_extend_its_life(serve, sink):
    server = serve(retention="1s", **sink.options)
    ref = Ref.parse(store_value(server, sink))
    edited = ref._replace(segment=ref.segment._replace(expires_ms=0))
    assert server.fetch(str(edited)).status == 404
    root = server.data_dir / "store"
    (root / edited.segment.key).write_bytes((root / ref.segment.key).read_bytes())
    assert server.fetch(str(edited)).json()["outcome"] == "corrupt"


@pytest.mark.parametrize("change", [{"offset": 1}, {"record_index": 5}, {"length": 2**31}])
def test_an_edited_ref_names_no_other_bytes(change, serve, sink):
    server = serve(**sink.options)
    edited = Ref.parse(store_value(server, sink))._replace(**change)
    assert server.fetch(str(edited)).status == 400
