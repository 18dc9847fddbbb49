"""What listens on the API port.

Fetch is served directly. The rest is imported on first use, because that takes longer than all
the rest of start-up.
"""

import asyncio
import functools

from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from uncut.web.artifacts import FETCH_PATH, fetch_artifact
from uncut.web.gate import Gate


def api_front(gate: Gate) -> ASGIApp:
    def load() -> ASGIApp:
        from uncut.web.app import create_app

        return create_app(gate)

    @functools.cache
    def loading() -> asyncio.Future[ASGIApp]:
        return asyncio.ensure_future(asyncio.to_thread(load))

    async def everything_else(scope: Scope, receive: Receive, send: Send) -> None:
        app = await asyncio.shield(loading())
        del scope["router"]  # the app must resolve its URLs with its own
        await app(scope, receive, send)

    fetch = Route(FETCH_PATH, functools.partial(fetch_artifact, gate))
    return Router([fetch], redirect_slashes=False, default=everything_else)
