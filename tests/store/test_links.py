"""Slow, hung and encrypted links, proxies, and forks."""

import select
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler

import pytest
import trustme
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.processes import clean_env
from tests.support.records import span, traces
from tests.support.s3_stub import S3Stub, error, serving
from uncut.errors import OutcomeError, UnreachableError
from uncut.store import open_store
from uncut.store.s3 import connections, upload_window

SPEED_UP = 8


@pytest.fixture
def quick_clock(monkeypatch):
    """Divides every time limit by SPEED_UP, so a link that many times faster behaves the same."""
    for module, name in (
        (connections, "STALL_SECONDS"),
        (connections, "_CHECK_SECONDS"),
        (upload_window, "_PROMPT_SECONDS"),
        (upload_window, "_MAX_GRACE_SECONDS"),
    ):
        monkeypatch.setattr(module, name, getattr(module, name) / SPEED_UP)
    rate = upload_window._SLOWEST_BYTES_PER_SECOND
    monkeypatch.setattr(upload_window, "_SLOWEST_BYTES_PER_SECOND", rate * SPEED_UP)


@pytest.mark.usefixtures("quick_clock")
@pytest.mark.parametrize(("count", "size"), [(64, 80_000), (1, 5_000_000)])
def test_a_slow_link_carries_a_backlog_once(count, size, stub, store):
    stub.bytes_per_second = 250_000 * SPEED_UP
    assert not any(store.put_many([(f"a/{number}", bytes(size)) for number in range(count)]))
    assert store.get("a/0") == bytes(size)
    assert (stub.count("put"), stub.count("get")) == (count, 1)


@pytest.mark.usefixtures("quick_clock")
@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_hung_store_is_noticed_without_trying_every_object(size, stub, store, cleanup):
    recovered = threading.Event()
    cleanup.callback(recovered.set)
    stub.answers["put"] = lambda _: recovered.wait() and None
    objects = [(f"a/{number}", bytes(size)) for number in range(100)]
    assert all(isinstance(failure, UnreachableError) for failure in store.put_many(objects))
    assert stub.count("put") <= (64 if size == 10 else 1)
    recovered.set()
    assert not any(store.put_many(objects[-3:]))


def test_a_refusal_that_comes_before_the_body_keeps_its_name(cleanup, monkeypatch):
    class Refuser(BaseHTTPRequestHandler):
        def do_PUT(self):
            body = error(403, "AccessDenied")[1].encode()
            self.wfile.write(b"HTTP/1.1 403 No\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

    port = cleanup.enter_context(serving(Refuser))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    [failure] = open_store("s3://bucket").put_many([("k", bytes(20_000_000))])
    assert failure.reason == "store_policy"


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, whose authority is in ca.pem."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    return context


def test_only_a_trusted_store_with_the_right_name_gets_anything(tls, cleanup, monkeypatch):
    def put(endpoint):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        open_store("s3://bucket").put("k", b"1")

    stub = S3Stub(cleanup, tls)
    endpoint = stub.env["AWS_ENDPOINT_URL"]
    put(endpoint)
    with pytest.raises(OutcomeError, match="mismatch"):
        put(endpoint.replace("127.0.0.1", "localhost"))
    monkeypatch.delenv("AWS_CA_BUNDLE")
    with pytest.raises(OutcomeError, match="CERTIFICATE_VERIFY_FAILED"):
        put(endpoint)
    assert stub.count("put") == 1


@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
def test_https_goes_through_the_proxy(proxy_scheme, tls, cleanup, monkeypatch):
    stub, tunnels = S3Stub(cleanup, tls), []
    store_port = int(stub.env["AWS_ENDPOINT_URL"].rpartition(":")[2])

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            tunnels.append((self.path, self.headers["proxy-authorization"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", store_port)) as far:
                other = {self.connection: far, far: self.connection}
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    port = cleanup.enter_context(serving(Tunnel, tls=tls if proxy_scheme == "https" else None))
    monkeypatch.setenv("AWS_ENDPOINT_URL", stub.env["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("https_proxy", f"{proxy_scheme}://u:p@127.0.0.1:{port}")
    monkeypatch.setenv("no_proxy", "")
    store = open_store("s3://bucket")
    store.put("k", bytes(300_000))
    assert store.get("k") == bytes(300_000)
    assert tunnels == [(f"127.0.0.1:{store_port}", "Basic dTpw")]


def test_the_signature_is_botocores(stub, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
    open_store("s3://bucket/a b+é~%").put("k=1", b"body")
    [call] = stub.calls
    names = ("if-none-match", "x-amz-content-sha256", "x-amz-date", "x-amz-security-token")
    url = stub.env["AWS_ENDPOINT_URL"] + "/bucket/a%20b%2B%C3%A9~%25/k%3D1"
    request = AWSRequest("PUT", url, {name: call.headers[name] for name in names}, call.body)
    request.context["timestamp"] = call.headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials("dummy", "dummy", "token"), "s3", "us-east-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert call.headers["authorization"].endswith(f"={signer.signature(text, request)}")


@pytest.mark.parametrize("kind", ["s3", "directory"])
def test_forked_children_read_through_the_parents_reader(kind, stub, serve):
    server = serve(stub.env, api="off", **({"store": "s3://bucket"} if kind == "s3" else {}))
    server.post(traces(*(span({"eval.trial.id": f"t{number}"}) for number in range(4))))
    assert server.stop() == 0
    program = """if True:
        import multiprocessing, sys, uncut
        reader = uncut.open(sys.argv[1])
        def read(name):
            return reader.trial(name).trial_id
        names = sorted(read(summary) for summary in reader.trials())
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map_async(read, names * 2).get(60), read("t0"))
    """
    command = [sys.executable, "-c", program, server.store]
    result = subprocess.run(command, env=clean_env(**stub.env), capture_output=True, text=True)
    assert result.stdout == "t0 t1 t2 t3 t0 t1 t2 t3 t0\n", result.stderr
