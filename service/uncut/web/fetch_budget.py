"""Limits the bytes that fetches hold in memory at once."""

import asyncio
import contextlib
import functools
import re
import threading

from cachetools import LRUCache
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from uncut.artifacts.refs import Ref
from uncut.errors import BusyError, Outcome, OutcomeError
from uncut.ingest.memory import MemoryBudget
from uncut.metrics import Metrics
from uncut.store import Store
from uncut.store.metered import MeteredStore
from uncut.web.gate import problem

# The API and the viewer both name what they will read by a ref in the path.
_REF = re.compile(r"uncut1\.[\w.-]+")
_WAIT_SECONDS = 30
_NOTED_SIZES = 10_000
_DECODED_FACTOR = 2  # a guess at how much a stored segment grows
_PIECE_BYTES = 1 << 20
_STALLED_READER_SECONDS = 20


class SizeNotingStore(MeteredStore):
    """Remembers how large the objects were that it read. A ref does not tell its segment's size."""

    def __init__(self, inner: Store, metrics: Metrics) -> None:
        super().__init__(inner, metrics)
        self._sizes_lock = threading.Lock()
        self._sizes: LRUCache[str, int] = LRUCache(_NOTED_SIZES)

    def get(self, key: str) -> bytes | None:
        stored = super().get(key)
        with self._sizes_lock:
            self._sizes[key] = len(stored or b"")
        return stored

    def size_of(self, key: str) -> int | None:
        with self._sizes_lock:
            return self._sizes.get(key)


class FetchBudget:
    """ASGI middleware. A fetch waits for room, and keeps it until its reader has the last byte."""

    def __init__(
        self, app: ASGIApp, store: SizeNotingStore, max_bytes: int, metrics: Metrics
    ) -> None:
        self._app, self._store, self._metrics = app, store, metrics
        self._budget = MemoryBudget(max_bytes, _WAIT_SECONDS)
        self._first_reads: dict[str, asyncio.Event] = {}
        metrics.fetch_memory_bytes.set_function(lambda: self._budget.used_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (ref := _ref_in(scope["path"])):
            await self._app(scope, receive, send)
            return
        with contextlib.ExitStack() as held, contextlib.suppress(TimeoutError):
            segment_bytes = await self._segment_bytes(ref.segment.key, held)
            try:
                # The whole record and its whole segment are read, to verify any part of them.
                size = max(ref.offset + ref.length, _DECODED_FACTOR * segment_bytes)
                await held.enter_context(self._budget.claim()).grow(size)
            except BusyError:
                detail = "Other fetches are using this server's memory budget. Try again."
                self._metrics.fetches.labels(Outcome.UNAVAILABLE, "throttled").inc()
                refusal = problem(OutcomeError(Outcome.UNAVAILABLE, "throttled", detail))
                await refusal(scope, receive, send)
            else:
                await self._app(scope, receive, functools.partial(_send_in_pieces, send))

    async def _segment_bytes(self, key: str, held: contextlib.ExitStack) -> int:
        """The first fetch from a segment goes alone, so that the others know their cost."""
        if self._store.size_of(key) is None:
            if first := self._first_reads.get(key):
                await first.wait()
            else:
                self._first_reads[key] = asyncio.Event()
                held.callback(lambda: self._first_reads.pop(key).set())
        return self._store.size_of(key) or 0


def _ref_in(path: str) -> Ref | None:
    with contextlib.suppress(OutcomeError):
        if text := _REF.search(path):
            return Ref.parse(text[0])
    return None


async def _send_in_pieces(send: Send, message: Message) -> None:
    """The server would copy a whole body to its buffer, where a slow reader leaves it uncounted."""
    body = message.get("body", b"")
    if len(body) <= _PIECE_BYTES:
        return await send(message)
    for start in range(0, len(body), _PIECE_BYTES):
        async with asyncio.timeout(_STALLED_READER_SECONDS):
            await send({**message, "body": body[start : start + _PIECE_BYTES], "more_body": True})
    return await send({**message, "body": b""})
