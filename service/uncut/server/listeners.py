"""HTTP listeners, and the health and metrics routes."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from uncut.config import Address, TlsConfig
from uncut.errors import UsageError
from uncut.metrics import Metrics


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process has several listeners, and stops them in its own order


class HttpListener:
    """Binds at once, so that a port in use stops start-up before anything is served."""

    def __init__(self, option: str, app: ASGIApp, address: Address, tls: TlsConfig) -> None:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            bound = socket.create_server(address, family=family, backlog=1024)
        except OSError as error:
            raise UsageError(f"{option} cannot listen on {address}: {error.strerror}") from None
        # asyncio turns Nagle's 40 ms delay off only for sockets that name their protocol.
        self._socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())
        self.address = address._replace(port=self._socket.getsockname()[1])
        self.url = f"{'https' if tls.cert else 'http'}://{self.address}"
        self._server = _Server(
            uvicorn.Config(
                app,
                interface="asgi3",
                http="httptools",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=120,
                ssl_certfile=tls.cert,
                ssl_keyfile=tls.key,
                ssl_ca_certs=str(tls.ca) if tls.ca else None,
                ssl_cert_reqs=ssl.CERT_REQUIRED if tls.ca else ssl.CERT_NONE,
            )
        )

    async def start(self) -> None:
        self._serving = asyncio.create_task(self._server.serve([self._socket]))

    async def stop(self, grace_seconds: float) -> None:
        self._server.should_exit = True
        await asyncio.wait([self._serving], timeout=grace_seconds)


def monitoring_app(
    metrics: Metrics, refresh: Callable[[], None], is_ready: Callable[[], bool]
) -> ASGIApp:
    # A thread of its own: fetches from a hung store can take all of Starlette's.
    thread = ThreadPoolExecutor(1, "metrics")

    def render() -> bytes:
        refresh()
        return generate_latest(metrics.registry)

    async def scrape(_: Request) -> Response:
        text = await asyncio.wrap_future(thread.submit(render))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        # Never tied to the store: a sidecar that is not ready takes its whole pod out of service.
        return PlainTextResponse("ok\n") if is_ready() else PlainTextResponse("stopping\n", 503)

    routes = [Route("/metrics", scrape), Route("/healthz", alive), Route("/readyz", ready)]
    return Starlette(routes=routes)
