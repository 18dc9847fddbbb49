"""Limits the bytes that fetches hold in memory at once."""

import asyncio
import contextlib
import functools
import re

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from uncut.artifacts.refs import Ref
from uncut.errors import BusyError, Outcome, OutcomeError
from uncut.ingest.memory import MemoryBudget
from uncut.metrics import Metrics
from uncut.web.gate import problem

# The API and the viewer both name what they will read by a ref in the path.
_REF = re.compile(r"uncut1\.[\w.-]+")
_WAIT_SECONDS = 30
_PIECE_BYTES = 1 << 20
_STALLED_READER_SECONDS = 20


class FetchBudget:
    """ASGI middleware. A fetch waits for room, and keeps it until its reader has the last byte."""

    def __init__(self, app: ASGIApp, max_bytes: int, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._budget = MemoryBudget(max_bytes, _WAIT_SECONDS)
        metrics.fetch_memory_bytes.set_function(lambda: self._budget.used_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (size := _record_bytes(scope["path"])):
            return await self._app(scope, receive, send)
        with self._budget.claim() as claim, contextlib.suppress(TimeoutError):
            try:
                await claim.grow(size)
            except BusyError:
                detail = "Other fetches are using this server's memory budget. Try again."
                self._metrics.fetches.labels(Outcome.UNAVAILABLE, "throttled").inc()
                refusal = problem(OutcomeError(Outcome.UNAVAILABLE, "throttled", detail))
                return await refusal(scope, receive, send)
            return await self._app(scope, receive, functools.partial(_send_in_pieces, send))
        return None


def _record_bytes(path: str) -> int:
    """The least that the ref's record can have. All of it is read, to verify any part."""
    with contextlib.suppress(OutcomeError):
        if text := _REF.search(path):
            ref = Ref.parse(text[0])
            return ref.offset + ref.length
    return 0


async def _send_in_pieces(send: Send, message: Message) -> None:
    """The server would copy a whole body to its buffer, where a slow reader leaves it uncounted."""
    body = message.get("body", b"")
    if len(body) <= _PIECE_BYTES:
        return await send(message)
    for start in range(0, len(body), _PIECE_BYTES):
        async with asyncio.timeout(_STALLED_READER_SECONDS):
            await send({**message, "body": body[start : start + _PIECE_BYTES], "more_body": True})
    return await send({**message, "body": b""})
