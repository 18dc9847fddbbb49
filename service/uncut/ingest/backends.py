"""OTLP clients for the downstream backend. The stock exporters hide partial success."""

import contextlib
import gzip
import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import grpc
import urllib3
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from uncut.config import ForwardConfig
from uncut.errors import UsageError
from uncut.otlp.signals import TRACES, Signal

RETRY_INFO_TRAILER = "google.rpc.retryinfo-bin"
STATUS_TRAILER = "grpc-status-details-bin"
_Code = grpc.StatusCode
_RETRYABLE_CODES = (
    _Code.CANCELLED,
    _Code.DEADLINE_EXCEEDED,
    _Code.ABORTED,
    _Code.OUT_OF_RANGE,
    _Code.UNAVAILABLE,
    _Code.DATA_LOSS,
)
_MAX_RESPONSE_BYTES = 4 << 20
# RESOURCE_EXHAUSTED and HTTP 429 mean a rate limit, unless the message speaks of size.
_ABOUT_SIZE = re.compile(r"larger than|too.(large|big)|exceeds max|(message|batch) size", re.I)


class Reception(StrEnum):
    ACCEPTED = "accepted"
    PARTIAL = "partial"
    TOO_LARGE = "too_large"
    REJECTED = "rejected"
    THROTTLED = "throttled"
    UNAUTHORIZED = "unauthorized"
    UNAVAILABLE = "unavailable"


class Answer(NamedTuple):
    reception: Reception
    # A code alone: the backend's own words may quote content or a credential.
    status: str
    rejected: int = 0
    retry_seconds: float = 0
    is_about_service: bool = False  # so no other request of this signal would do better


class Backend(Protocol):
    def send(self, signal: Signal, body: bytes) -> Answer: ...


def open_backend(config: ForwardConfig) -> Backend:
    return GrpcBackend(config) if config.protocol == "grpc" else HttpBackend(config)


def _success(signal: Signal, response: bytes) -> Answer:
    with contextlib.suppress(DecodeError):
        parsed: Any = signal.response.FromString(response)
        for field, value in parsed.partial_success.ListFields():
            if field.name.startswith("rejected_") and value > 0:
                return Answer(Reception.PARTIAL, "partial success", value)
    return Answer(Reception.ACCEPTED, "OK")


def _no_such_service(signal: Signal, status: str) -> Answer:
    """Many trace backends take no logs or metrics. One that takes no traces is a wrong address."""
    reception = Reception.UNAVAILABLE if signal is TRACES else Reception.REJECTED
    return Answer(reception, status, is_about_service=True)


def read_optional(path: Path | None) -> bytes | None:
    return path.read_bytes() if path else None


def _system_roots() -> Path | None:
    """OpenSSL reads this variable by itself, but gRPC knows only one of its own."""
    name = os.environ.get("SSL_CERT_FILE")
    if not name or os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        return None
    if not (Path(name).is_file() and os.access(name, os.R_OK)):
        raise UsageError(f"SSL_CERT_FILE names {name}, which cannot be read")
    return Path(name)


class GrpcBackend:
    def __init__(self, config: ForwardConfig) -> None:
        self._config = config
        url = urlsplit(config.endpoint)
        options = [("grpc.max_reconnect_backoff_ms", 2000), ("grpc.max_send_message_length", -1)]
        compression = grpc.Compression.Gzip if config.compression == "gzip" else None
        self._channel: Any
        if url.scheme == "https":
            tls = config.tls
            files = map(read_optional, (tls.ca or _system_roots(), tls.key, tls.cert))
            credentials = grpc.ssl_channel_credentials(*files)
            self._channel = grpc.secure_channel(url.netloc, credentials, options, compression)
        else:
            target = url.netloc if url.port else f"{url.netloc}:4317"
            self._channel = grpc.insecure_channel(target, options, compression)
        self._metadata = tuple(config.headers.items())

    def send(self, signal: Signal, body: bytes) -> Answer:
        export = self._channel.unary_unary(f"/{signal.grpc_service}/Export")
        try:
            return _success(signal, export(body, self._config.timeout_seconds, self._metadata))
        except grpc.RpcError as error:
            code, hint, message = error.code(), _grpc_retry_hint(error), error.details() or ""
        if code in _RETRYABLE_CODES or (code is _Code.RESOURCE_EXHAUSTED and hint is not None):
            return Answer(Reception.UNAVAILABLE, code.name, retry_seconds=hint or 0)
        if code is _Code.RESOURCE_EXHAUSTED:
            is_too_large = _ABOUT_SIZE.search(message)
            return Answer(Reception.TOO_LARGE if is_too_large else Reception.THROTTLED, code.name)
        if code is _Code.UNIMPLEMENTED:
            return _no_such_service(signal, code.name)
        receptions = {
            _Code.UNAUTHENTICATED: Reception.UNAUTHORIZED,
            _Code.PERMISSION_DENIED: Reception.UNAUTHORIZED,
        }
        return Answer(receptions.get(code, Reception.REJECTED), code.name)


def _grpc_retry_hint(error: Any) -> float | None:
    trailers = dict(error.trailing_metadata() or ())
    info = error_details_pb2.RetryInfo()
    with contextlib.suppress(DecodeError):
        if RETRY_INFO_TRAILER in trailers:
            info.ParseFromString(trailers[RETRY_INFO_TRAILER])
        else:
            details = status_pb2.Status.FromString(trailers.get(STATUS_TRAILER, b"")).details
            if not any(detail.Unpack(info) for detail in details):
                return None
        return float(info.retry_delay.ToMilliseconds() / 1000)
    return None


def _connection_pool(config: ForwardConfig) -> urllib3.PoolManager:
    """Goes through HTTPS_PROXY, unless the endpoint is plain HTTP or NO_PROXY names it."""
    tls, url = config.tls, urlsplit(config.endpoint)
    options: dict[str, Any] = {"ca_certs": tls.ca, "cert_file": tls.cert, "key_file": tls.key}
    options |= {"maxsize": 3, "retries": False}
    address = getproxies().get("https")
    if url.scheme != "https" or not address or proxy_bypass(url.netloc):
        return urllib3.PoolManager(**options)
    try:
        proxy = urllib3.util.parse_url(address if "://" in address else f"http://{address}")
        headers = urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
        return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=headers, **options)
    except ValueError:  # its message would quote the proxy's password
        raise UsageError("HTTPS_PROXY must be a URL such as http://proxy:3128") from None


class HttpBackend:
    def __init__(self, config: ForwardConfig) -> None:
        self._config = config
        self._base = config.endpoint.rstrip("/").removesuffix(TRACES.http_path)
        self._headers = {**config.headers, "content-type": "application/x-protobuf"}
        if config.compression == "gzip":
            self._headers["content-encoding"] = "gzip"
        self._pool = _connection_pool(config)

    def send(self, signal: Signal, body: bytes) -> Answer:
        try:
            response = self._pool.request(
                "POST",
                self._base + signal.http_path,
                body=gzip.compress(body, 1) if self._config.compression == "gzip" else body,
                headers=self._headers,
                timeout=self._config.timeout_seconds,
                preload_content=False,
            )
            content = response.read(_MAX_RESPONSE_BYTES)
            response.close() if len(content) == _MAX_RESPONSE_BYTES else response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            return Answer(Reception.UNAVAILABLE, type(error).__name__)
        code, status = response.status, f"HTTP {response.status}"
        if 200 <= code < 300:
            return _success(signal, content)
        if code == 429 and _ABOUT_SIZE.search(content[:1024].decode("latin-1")):
            return Answer(Reception.TOO_LARGE, status)
        if code in (429, 502, 503, 504):
            hint = None
            with contextlib.suppress(urllib3.exceptions.InvalidHeader):
                hint = urllib3.Retry().get_retry_after(response)
            return Answer(Reception.UNAVAILABLE, status, retry_seconds=hint or 0)
        if code in (404, 405) or 300 <= code < 400:
            return _no_such_service(signal, status)
        receptions = {
            413: Reception.TOO_LARGE,
            401: Reception.UNAUTHORIZED,
            403: Reception.UNAUTHORIZED,
        }
        return Answer(receptions.get(code, Reception.REJECTED), status)
