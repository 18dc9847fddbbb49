"""The environment's proxy and trusted certificates, on the way to the backend."""

import base64
import contextlib
import select
import socket
from http.server import BaseHTTPRequestHandler

import pytest
import trustme

from tests.support.processes import Server, run_uncut
from tests.support.records import span, traces
from tests.support.s3_stub import serving

NO_PROXIES = dict.fromkeys(
    spelling
    for name in ("https_proxy", "http_proxy", "no_proxy", "grpc_proxy")
    for spelling in (name, name.upper())
)


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    paths = [tmp_path / name for name in ("cert.pem", "key.pem", "ca.pem")]
    blobs = (issued.cert_chain_pems[0], issued.private_key_pem, authority.cert_pem)
    for blob, path in zip(blobs, paths, strict=True):
        blob.write_to_path(path)
    return paths


def forward_one(serve, sink, tls, **env):
    env = NO_PROXIES | {"SSL_CERT_FILE": tls[2], "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": None} | env
    server = serve(env, **sink.options, forward_tls_cert=tls[0], forward_tls_key=tls[1])
    server.post(traces(span()))
    sink.wait_for(1, seconds=20)


def test_grpc_trusts_ssl_cert_file(serve, make_sink, tls):
    forward_one(serve, make_sink("grpc", tls=tls), tls)


@pytest.mark.parametrize("exempt", [None, "127.0.0.1"])
def test_http_goes_through_https_proxy(exempt, serve, make_sink, tls, cleanup):
    sink, tunnels = make_sink("http/protobuf", tls=tls), []

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            tunnels.append((self.path, self.headers["proxy-authorization"]))
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(("127.0.0.1", sink.port)) as far:
                other = {far: self.connection, self.connection: far}
                with contextlib.suppress(OSError):
                    while data := (end := select.select(other, [], [])[0][0]).recv(65536):
                        other[end].sendall(data)

    proxy = f"http://me:p%40ss@127.0.0.1:{cleanup.enter_context(serving(Tunnel))}"
    forward_one(serve, sink, tls, HTTPS_PROXY=proxy, NO_PROXY=exempt)
    expected = (f"127.0.0.1:{sink.port}", "Basic " + base64.b64encode(b"me:p@ss").decode())
    assert tunnels == ([] if exempt else [expected])


@pytest.mark.parametrize(
    ("protocol", "name", "value"),
    [
        ("http/protobuf", "HTTPS_PROXY", "ftp://me:SECRET@127.0.0.1:1"),
        ("grpc", "SSL_CERT_FILE", "/"),
    ],
)
def test_a_bad_value_stops_start_up(protocol, name, value, tmp_path):
    server = Server(tmp_path / "data", forward="https://127.0.0.1:1", forward_protocol=protocol)
    env = NO_PROXIES | {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": None, name: value}
    result = run_uncut("serve", *server.arguments(), env=env)
    assert result.returncode == 2 and name.encode() in result.stderr
    assert b"SECRET" not in result.stderr
