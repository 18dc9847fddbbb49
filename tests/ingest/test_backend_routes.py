"""The environment's proxy and trusted certificates, on the way to the backend."""

import base64
import contextlib
import select
import socket
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.processes import Server, run_uncut
from tests.support.records import span, traces
from tests.support.s3_stub import serving

NO_PROXIES = dict.fromkeys(
    spelling
    for name in ("https_proxy", "http_proxy", "no_proxy", "grpc_proxy")
    for spelling in (name, name.upper())
)


def forward_one(serve, sink, certificate, **env):
    env = (
        NO_PROXIES
        | {"SSL_CERT_FILE": certificate[2], "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": None}
        | env
    )
    server = serve(
        env, **sink.options, forward_tls_cert=certificate[0], forward_tls_key=certificate[1]
    )
    server.post(traces(span()))
    sink.wait_for(1, seconds=20)


def test_grpc_trusts_ssl_cert_file(serve, make_sink, certificate):
    forward_one(serve, make_sink("grpc", tls=certificate), certificate)


@pytest.mark.parametrize("exempt", [None, "127.0.0.1"])
def test_http_goes_through_https_proxy(exempt, serve, make_sink, certificate, cleanup):
    sink, tunnels = make_sink("http/protobuf", tls=certificate), []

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
    forward_one(serve, sink, certificate, HTTPS_PROXY=proxy, NO_PROXY=exempt)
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
