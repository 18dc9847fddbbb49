"""Kept-alive HTTP connections to one server, which time out only when nothing moves.

urllib3 connects, with TLS and proxies, and httptools parses. A whole request through urllib3 costs
about six times the CPU.
"""

import contextlib
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from http.client import HTTPException
from typing import TypeVar
from urllib.parse import unquote

import httptools
import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig
from urllib3.util import Url, parse_url

from uncut.store.forks import renew_in_each_process

STALL_SECONDS = 5.0
_CHECK_SECONDS = 0.5
# S3 closes a connection after about 20 idle seconds, and a NAT may forget one without a word.
_IDLE_SECONDS = 15
_READ_BYTES = 1 << 18
# The kernel would otherwise take megabytes at once, and their progress could not be seen.
_UNSENT_BYTES = 1 << 17
_ONE_WRITE_BYTES = 1 << 16
_A = TypeVar("_A")
_R = TypeVar("_R")


class NoAnswerError(Exception):
    """The message says why, and is fit to show."""


class NotConnectedError(NoAnswerError):
    pass


class StalledError(NoAnswerError):
    pass


class HttpAnswer:
    """A response. httptools fills it in through the `on_` methods."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.body = b""
        self.is_whole = False
        self.keeps_alive = False
        self._parts: list[bytes] = []
        self._parser = httptools.HttpResponseParser(self)

    def read(self, receive: Callable[[], bytes], has_body: bool) -> None:
        try:
            while not (self.is_whole if has_body else self.status):
                if data := receive():
                    self._parser.feed_data(data)
                elif self.status and self.headers.keys().isdisjoint(
                    (b"content-length", b"transfer-encoding")
                ):
                    break  # such a body ends with its connection
                else:
                    raise NoAnswerError("the connection closed before the answer was whole")
            self.body = b"".join(self._parts)
        finally:
            del self._parser, self._parts  # or a cycle would hold the body until a collection

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # a lower one is not final
            self.status = status

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        self.is_whole = bool(self.status)
        self.keeps_alive = self.is_whole and self._parser.should_keep_alive()


class Connections:
    def __init__(self, url: Url, tls: Callable[[], ssl.SSLContext], proxy: str | None) -> None:
        self._idle: deque[tuple[socket.socket, float]] = deque()
        self._url, self._tls = url, tls
        self._proxy = _proxy_url(proxy) if proxy else None
        login = unquote(self._proxy.auth) if self._proxy and self._proxy.auth else None
        self._proxy_headers = urllib3.make_headers(proxy_basic_auth=login)
        self._origin, self._extra_lines = "", "user-agent: uncut\r\n"
        if self._proxy and url.scheme == "http":  # the proxy reads each request: no tunnel
            self._origin = f"http://{url.netloc}"
            self._extra_lines += "".join(f"{k}: {v}\r\n" for k, v in self._proxy_headers.items())
        renew_in_each_process(self)

    def renew(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    __del__ = renew

    def exchange(
        self, method: str, target: str, header_lines: str, body: bytes, grace: Callable[[], float]
    ) -> HttpAnswer:
        """Sends the request once. `grace` gives the seconds of silence to allow beyond a stall."""
        length = f"content-length: {len(body)}\r\n" if method in ("PUT", "POST") else ""
        head = (
            f"{method} {self._origin}{target} HTTP/1.1\r\n"
            f"{header_lines}{self._extra_lines}{length}\r\n"
        ).encode()
        connection = self._take_idle() or self._connect()
        answer, is_sent = HttpAnswer(), False
        try:
            # A server that refuses an upload may close early. Its answer can still be read.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                for part in (head + body,) if len(body) < _ONE_WRITE_BYTES else (head, body):
                    rest = memoryview(part)
                    while rest:
                        rest = rest[_patiently(connection.send, rest, grace) :]
                is_sent = True
            answer.read(lambda: _patiently(connection.recv, _READ_BYTES, grace), method != "HEAD")
        except OSError as error:
            raise NoAnswerError(f"the connection broke ({error.strerror})") from None
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise NoAnswerError("the answer is not HTTP") from None
        finally:
            if is_sent and answer.keeps_alive:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()
        if not is_sent and answer.status < 300:
            raise NoAnswerError("the connection closed before the request was whole")
        return answer

    def _take_idle(self) -> socket.socket | None:
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                closed_by_server = select.poll()
                closed_by_server.register(connection, select.POLLIN)
                if time.monotonic() - since < _IDLE_SECONDS and not closed_by_server.poll(0):
                    return connection
                connection.close()
        return None

    def _connect(self) -> socket.socket:
        url, proxy = self._url, self._proxy
        first = proxy or url
        host, port = str(first.host).strip("[]"), _port(first)
        if proxy and url.scheme == "https":
            opening: HTTPConnection = HTTPSConnection(
                host,
                port,
                ssl_context=self._tls(),
                proxy=proxy,
                proxy_config=ProxyConfig(self._tls(), False, None, None),
            )
            opening.set_tunnel(str(url.host), _port(url), self._proxy_headers, str(proxy.scheme))
        elif first.scheme == "https":
            opening = HTTPSConnection(host, port, ssl_context=self._tls())
        else:
            opening = HTTPConnection(host, port)
        opening.timeout = STALL_SECONDS
        try:
            opening.connect()
        except (OSError, ValueError, HTTPException, urllib3.exceptions.HTTPError) as error:
            opening.close()
            cause = error.__cause__ or error
            detail = getattr(cause, "strerror", None) or cause
            raise NotConnectedError(f"no connection to {first.netloc} ({detail})") from None
        connection: socket.socket = opening.sock
        with contextlib.suppress(OSError, AttributeError):  # not every system has the option
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        connection.settimeout(_CHECK_SECONDS)
        return connection


def _proxy_url(setting: str) -> Url:
    with contextlib.suppress(ValueError):  # its message would quote the proxy's password
        url = parse_url(setting if "://" in setting else f"http://{setting}")
        if url.host and url.scheme in ("http", "https"):
            return url
    raise ValueError("the proxy must be an http:// or https:// URL")


def _port(url: Url) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _patiently(move: Callable[[_A], _R], argument: _A, grace: Callable[[], float]) -> _R:
    # Counted in waits, not by the clock, so that a process that was paused does not see a stall.
    waited = allowed = 0.0
    while True:
        try:
            return move(argument)
        except TimeoutError:
            waited += _CHECK_SECONDS
            allowed = max(allowed, STALL_SECONDS + grace())
            if waited >= allowed:
                raise StalledError(f"nothing moved for {waited:.0f} s") from None
