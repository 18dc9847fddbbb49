import json
import time

import grpc
import pytest

from tests.support.processes import Server, run_uncut, wait_until
from tests.support.records import span, traces
from tests.support.senders import export, noise


def create(where, *options, env=None):
    result = run_uncut("token", "create", "--json", *where, *options, env=env, check=True)
    return json.loads(result.stdout)


def denial(response):
    return response.status, response.json()["outcome"], response.json()["reason"]


@pytest.mark.slow
def test_tokens_work_on_every_replica_until_revoked(serve, sink, tmp_path):
    store = tmp_path / "store"
    first, second = serve(store=store, **sink.options), serve(store=store)
    first.post(traces(span()))
    ref = sink.wait_for(1)[0].ref
    made = create(["--server", first.url()], "--scope=read", "--name=reviewer")
    for server in (first, second):
        assert server.fetch(ref, token=made["token"]).status == 200

    listed = [
        run_uncut("token", "list", "--json", w).stdout
        for w in (f"--store={store}", f"--server={first.url()}")
    ]
    assert listed[0] == listed[1]
    assert [item["name"] for item in json.loads(listed[0])] == ["reviewer"]
    run_uncut("token", "revoke", made["id"], "--store", store, check=True)
    for server in (first, second):
        wait_until(lambda s=server: s.fetch(ref, token=made["token"]).status == 401, 5)
    assert run_uncut("token", "revoke", made["id"], "--store", store).returncode == 7
    for path in tmp_path.rglob("*"):
        assert path.is_dir() or made["token"].encode() not in path.read_bytes()


@pytest.mark.slow
def test_scopes_end_dates_and_the_audit_log(serve, sink, tmp_path):
    server = serve(**sink.options, audit_log=tmp_path / "audit.jsonl")
    server.post(traces(span()))
    record = sink.wait_for(1)[0]
    where = ["--store", server.store]
    sender, reader = (create(where, f"--scope={s}", f"--name={s}er") for s in ("ingest", "read"))
    assert server.fetch(record.ref, token=reader["token"]).status == 200
    assert denial(server.fetch(record.ref, token=sender["token"])) == (403, "denied", "scope")
    assert server.post(traces(span()), token=reader["token"]).status == 403
    for path in ("/v1/tokens", "/v1/gc", "/v1/erasures"):
        assert denial(server.api(path, "POST", reader["token"])) == (403, "denied", "scope")
        assert server.api(path, "POST", None).status == 401

    assert (
        create(where, "--scope=read", "--expires=2099-01-31")["expires_at"]
        == "2099-01-31T00:00:00Z"
    )
    assert server.api("/openapi.json").json()["paths"].keys() >= {
        "/v1/tokens",
        "/v1/artifacts/{ref}",
    }
    wish = {"scopes": ["read"], "expires_ms": int(time.time() * 1000) + 2000}
    brief = server.api("/v1/tokens", "POST", json=wish).json()
    time.sleep(max(wish["expires_ms"] / 1000 - time.time(), 0))
    assert denial(server.fetch(record.ref, token=brief["token"])) == (401, "denied", "bad_token")
    lines = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert lines == server.events("audit")
    assert [
        (line["who"], line["outcome"], line["ref"]) for line in lines if line["action"] == "fetch"
    ] == [
        ("reader", "ok", record.ref),
        ("ingester", "denied", record.ref),
        (None, "denied", record.ref),
    ]


def test_a_server_knows_its_own_token_changes_at_once(serve):
    server = serve()
    for _ in range(3):
        made = server.api("/v1/tokens", "POST", json={"scopes": ["read"]}).json()
        assert server.api("/v1/holds", token=made["token"]).status == 200
        server.api(f"/v1/tokens/{made['id']}/revoke", "POST")
        assert server.api("/v1/holds", token=made["token"]).status == 401


def test_only_an_import_may_have_a_large_body(serve):
    server, body = serve(), {"padding": "x" * 5_000_000}
    assert server.api("/v1/gc", "POST", json=body).status == 413
    assert server.api("/v1/imports", "POST", json=body).status == 400
    assert server.api("/v1/imports", "POST", token=None, json=body).status == 401


def test_tenants_share_nothing(serve, sink):
    server = serve(**sink.options)
    where = ["--store", server.store, "--scope=admin"]
    red, blue = (create(where, f"--tenant={name}") for name in ("red", "blue"))
    request = traces(span({"v": noise(50_000)}))
    export(server, request, token=red["token"])
    assert server.post(request, token=blue["token"]).status == 200
    of_red, of_blue = (record.ref for record in sink.wait_for(2))
    assert server.fetch(of_blue, token=blue["token"]).status == 200
    assert denial(server.fetch(of_red, token=blue["token"])) == (403, "denied", "tenant")
    for tenant in ("red", "blue"):
        [segment] = (server.data_dir / "store/data" / tenant).rglob("*.zst")
        assert segment.stat().st_size > 35_000

    as_blue = {"token": blue["token"]}
    assert [item["id"] for item in server.api("/v1/tokens", **as_blue).json()] == [blue["id"]]
    assert server.api(f"/v1/tokens/{red['id']}/revoke", "POST", **as_blue).status == 404
    other = server.api("/v1/tokens?tenant=red", "POST", json={"scopes": ["read"]}, **as_blue)
    assert denial(other) == (403, "denied", "tenant")
    assert server.api("/v1/verify", "POST", **as_blue).json()["traces"] == 1
    assert server.api("/v1/verify", "POST").json()["traces"] == 2


def test_on_loopback_only_our_own_tokens_are_checked(serve):
    server = serve()
    assert server.post(traces(span()), token="a-vendors-key").status == 200
    assert server.post(traces(span()), token="uncut_revoked").status == 401


def test_off_loopback_needs_tokens_or_consent(tmp_path):
    # The refusal comes before any listener is bound.
    arguments = Server(tmp_path / "data", otlp_http="0.0.0.0:0").arguments()
    result = run_uncut("serve", *arguments)
    assert result.returncode == 2 and b"--allow-anonymous-ingest" in result.stderr


def test_a_write_only_receiver_takes_tokens_from_a_file(serve, s3, bucket, tmp_path):
    file = ["--tokens-file", tmp_path / "tokens.jsonl"]
    first = create(file, "--scope=ingest", "--tenant=red")
    options = {"tokens_file": file[1], "require_ingest_token": True, "api": "off"}
    server = serve(s3.write_only_user(bucket), store=f"s3://{bucket}", **options)

    def status(token):
        return server.post(traces(span()), token=token).status

    assert (status(first["token"]), status(None), status("uncut_unknown")) == (200, 401, 401)
    with pytest.raises(grpc.RpcError) as raised:
        export(server, traces(span()))
    assert raised.value.code() is grpc.StatusCode.UNAUTHENTICATED
    second = create(file, "--scope=ingest")
    run_uncut("token", "revoke", first["id"], *file, check=True)
    wait_until(lambda: (status(first["token"]), status(second["token"])) == (401, 200), 5)
    server.wait_drained()
    assert s3.objects(bucket, "data/red/traces/")


def test_a_store_outage_locks_out_no_sender_even_across_a_restart(serve, s3, bucket, proxy):
    token = create(["--store", f"s3://{bucket}"], "--scope=ingest,read", env=s3.env)["token"]
    server = serve(proxy.env, store=f"s3://{bucket}", require_ingest_token=True)
    wait_until(lambda: (server.data_dir / "known-tokens.jsonl").exists())
    proxy.mode = "down"
    server.kill()
    server.start()
    assert server.post(traces(span()), token=token).status == 200
    assert server.post(traces(span()), token="uncut_perhaps_new").status == 503
    assert server.fetch("anything", token=token).json()["outcome"] == "unavailable"


def test_a_generated_token_is_private_and_never_logged(serve):
    server = serve({"UNCUT_TOKEN": None})
    token = (server.data_dir / "token").read_text().strip()
    assert server.fetch("x", token=token).status == 400
    assert token not in server.log_path.read_text()
    assert all(
        not path.stat().st_mode & 0o077 for path in (server.data_dir, *server.data_dir.rglob("*"))
    )
