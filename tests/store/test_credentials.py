"""Credentials that are late, rotated, expired or missing. Every endpoint is a loopback stub."""

import json
import sys
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.processes import free_port, run_uncut, wait_until
from tests.support.records import span, traces
from tests.support.s3_stub import error, serving
from uncut.errors import NoCredentialsError, UsageError
from uncut.store import open_store

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None, "BOTO_CONFIG": "/dev/null"}
ROLE = "arn:aws:iam::123456789012:role/uncut"
SSO = "sso_account_id = 123456789012\nsso_role_name = r\n"
SSO_PORTAL = "sso_start_url = http://127.0.0.1:1/start\nsso_region = us-east-1\n"


def write_keys(path, access_key, profile="default"):
    path.write_text(f"[{profile}]\naws_access_key_id = {access_key}\naws_secret_access_key = s\n")


def send_and_store(server):
    assert server.post(traces(span())).status == 200
    server.wait_drained()


@pytest.mark.parametrize("profile", [None, "uncut"])
@pytest.mark.slow
def test_a_server_picks_up_late_and_rotated_keys(profile, stub, serve, tmp_path):
    file = tmp_path / "credentials"
    env = stub.env | NO_KEYS | {"AWS_SHARED_CREDENTIALS_FILE": file, "AWS_PROFILE": profile}
    server = serve(env, store="s3://bucket", api="off")
    assert server.post(traces(span())).status == 200
    wait_until(lambda: "No AWS credentials" in server.log_path.read_text())
    assert not stub.calls
    for key in ("first", "second"):
        write_keys(file, key, profile or "default")
        stub.answers["put"] = lambda call, key=key: (
            call.access_key != key and error(403, "InvalidAccessKeyId")
        )
        send_and_store(server)
    assert sum("/traces/" in key for key in stub.objects) == 3


def test_a_server_without_credentials_does_not_call_the_store_down(stub, serve):
    answer = serve(stub.env | NO_KEYS, store="s3://bucket").api("/v1/tokens", token="uncut_other")
    assert (answer.status, answer.json()["reason"]) == (503, "credentials")


def test_new_keys_are_used_while_the_old_still_work(stub, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    write_keys(tmp_path / "credentials", "first")
    store = open_store("s3://bucket")
    store.get("k")
    write_keys(tmp_path / "credentials", "second")
    wait_until(lambda: store.get("k") or stub.calls[-1].access_key == "second")

    write_keys(tmp_path / "credentials", "third")
    stub.answers["get"] = lambda call: call.access_key != "third" and error(400, "ExpiredToken")
    assert store.get("k") is None


def test_a_server_waits_for_its_pod_identity_endpoint(stub, serve, cleanup, tmp_path):
    class Agent(BaseHTTPRequestHandler):
        def do_GET(self):
            keys = {"AccessKeyId": self.headers["authorization"], "SecretAccessKey": "s"}
            keys |= {"Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(keys).encode())

    port, token = free_port(), tmp_path / "token"
    token.write_text("pod")
    env = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://127.0.0.1:{port}/v1/credentials",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token,
    }
    server = serve(stub.env | NO_KEYS | env, store="s3://bucket", api="off")
    assert server.post(traces(span())).status == 200
    wait_until(lambda: "container credentials endpoint" in server.log_path.read_text())
    cleanup.enter_context(serving(Agent, port))
    server.wait_drained()
    assert {(c.access_key, c.headers["x-amz-security-token"]) for c in stub.calls} == {("pod", "t")}


@pytest.mark.parametrize(
    ("env", "config", "words"),
    [
        (NO_KEYS, "", "none were found"),
        (NO_KEYS, SSO + SSO_PORTAL, "aws sso login"),
        (NO_KEYS, f"{SSO}sso_session = s\n[sso-session s]\n{SSO_PORTAL}", "aws sso login"),
        ({"AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}, "", "keys have expired"),
        ({"AWS_ACCESS_KEY_ID": "a\nb"}, "", "line break"),
        (
            NO_KEYS | {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": "/absent/token"},
            "",
            "/absent/token cannot be read",
        ),
        (
            NO_KEYS
            | {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1:1/",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "/absent/token",
            },
            "",
            "/absent/token cannot be read",
        ),
        (
            NO_KEYS,
            f"credential_process = {sys.executable} -c 'exit(\"hunter2\")'",
            "custom-process failed",
        ),
        (
            NO_KEYS,
            f"role_arn = {ROLE}\nsource_profile = p\n"
            "[profile p]\naws_access_key_id = a\naws_secret_access_key = hunter2",
            "AssumeRole was refused (AccessDenied)",
        ),
    ],
    ids=["none", "sso", "sso session", "expired", "broken", "irsa", "pod", "process", "role"],
)
@pytest.mark.slow
def test_each_lack_of_credentials_has_its_own_line(env, config, words, stub, tmp_path):
    (tmp_path / "config").write_text(f"[default]\n{config}\n")
    # STS is the same stub, which takes any POST for a bulk delete.
    stub.answers["bulk_delete"] = (
        403,
        f"<ErrorResponse>{error(0, 'AccessDenied')[1]}</ErrorResponse>",
    )
    env = stub.env | env | {"AWS_CONFIG_FILE": tmp_path / "config", "HOME": tmp_path}
    result = run_uncut("token", "list", "--store", "s3://bucket", env=env)
    [line] = result.stderr.decode().splitlines()
    assert result.returncode == 9 and "(credentials)" in line and words in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    "env",
    [
        {"AWS_PROFILE": "typo"},
        {"AWS_SECRET_ACCESS_KEY": ""},
        {"AWS_DEFAULT_REGION": "not a region"},
        {"AWS_ENDPOINT_URL": "127.0.0.1:1"},
        {"no_proxy": "", "http_proxy": "http://u:hunter2@127.0.0.1:port"},
        {"AWS_ENDPOINT_URL": "https://127.0.0.1:1", "AWS_CA_BUNDLE": "/absent"},
    ],
    ids=lambda env: [*env][-1],
)
def test_a_wrong_setting_is_refused_on_opening(env, monkeypatch, tmp_path):
    write_keys(tmp_path / "credentials", "a")
    for name, value in (env | {"AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials"}).items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(UsageError, match="AWS settings") as raised:
        open_store("s3://bucket")
    assert "hunter2" not in str(raised.value)


def test_absent_credentials_are_told_apart_from_refused_ones(stub, store, monkeypatch):
    stub.answers["put"] = error(400, "ExpiredToken")
    [refused] = store.put_many([("k", b"")])
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    [absent] = open_store("s3://bucket").put_many([("k", b"")])
    assert refused.reason == absent.reason == "credentials" and "expired" in refused.detail
    assert [isinstance(f, NoCredentialsError) for f in (refused, absent)] == [False, True]
