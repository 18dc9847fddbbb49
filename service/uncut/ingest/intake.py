"""What both receivers do with a request, whatever carried it."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from uncut.access.authenticator import Authenticator
from uncut.access.tokens import TOKEN_PREFIX, bearer_token, no_token
from uncut.config import Address, ServeConfig
from uncut.errors import BusyError, Outcome, OutcomeError, RefusedError, TooLargeError
from uncut.ingest.memory import Claim, MemoryBudget
from uncut.ingest.outbox.queues import Outbox
from uncut.ingest.pipeline import Pipeline
from uncut.logs import log, warn_sparingly
from uncut.metrics import Metrics
from uncut.otlp import json_codec
from uncut.otlp.signals import METRICS, Signal

RETRY_HINT_SECONDS = 1
# How long a sender may take to deliver one request.
READ_SECONDS = 60
_WORKERS = 4


class UnauthorizedError(RefusedError):
    result = "denied"

    def __init__(self, detail: str, http_status: int = 401) -> None:
        super().__init__(detail)
        self.http_status = http_status


class InternalError(BusyError):
    """A fault of our own. The sender is told to retry, which is its only chance."""

    result = "error"


class Intake:
    def __init__(
        self,
        config: ServeConfig,
        pipeline: Pipeline,
        outbox: Outbox,
        authenticator: Authenticator,
        metrics: Metrics,
    ) -> None:
        self._config, self._pipeline, self._outbox = config, pipeline, outbox
        self._authenticator, self._metrics = authenticator, metrics
        self._memory = MemoryBudget(config.max_memory_bytes)
        self._workers = ThreadPoolExecutor(_WORKERS, "ingest")
        self.max_request_bytes = config.max_request_bytes
        self.is_open = True
        metrics.memory_bytes.set_function(lambda: self._memory.used_bytes)

    def allows_anonymous(self, listener: Address) -> bool:
        config = self._config
        by_default = listener.is_loopback and not config.require_ingest_token
        return config.allow_anonymous_ingest or by_default

    def check_size(self, size: int) -> None:
        if size > self.max_request_bytes:
            raise TooLargeError(
                f"the request is over max-request-bytes ({self.max_request_bytes:,}); "
                "send smaller batches or raise that limit"
            )

    async def receive(
        self,
        signal: Signal,
        authorization: str | None,
        anonymous: bool,
        read: Callable[[Claim], Awaitable[bytes]],
        is_json: bool = False,
    ) -> None:
        """Returns once the request is durable. Every failure is a `RefusedError`."""

        async def counted() -> RefusedError | None:
            started, refusal = time.perf_counter(), None
            try:
                if not self.is_open:
                    raise BusyError("the server is shutting down")
                tenant = await self._tenant(bearer_token(authorization), anonymous)
                if signal is not METRICS:
                    self._outbox.check_room(tenant)
                await self._read_and_accept(tenant, signal, read, is_json)
            except RefusedError as error:
                # A copy: the original's traceback would keep the request's bytes alive.
                refusal = copy.copy(error)
                warn_sparingly(
                    "request_refused", error.result, signal=signal.name, detail=str(error)
                )
            except Exception:
                log.exception("request_failed", signal=signal.name)
                refusal = InternalError("Uncut failed on this request; its log has the place")
            self._metrics.requests.labels(
                signal.name, refusal.result if refusal else "accepted"
            ).inc()
            self._metrics.request_seconds.labels(signal.name).observe(time.perf_counter() - started)
            return refusal

        # A sender that hangs up must not free the budget while a worker still holds its bytes.
        if refusal := await asyncio.shield(counted()):
            raise refusal

    async def _tenant(self, token: str | None, anonymous: bool) -> str:
        # Senders often carry a token meant for their backend. One of ours is always checked,
        # or a mistake would put one tenant's data in another's hands.
        if anonymous and not (token and token.startswith(TOKEN_PREFIX)):
            return self._config.tenant
        try:
            if token is None:
                raise no_token()
            principal = await asyncio.to_thread(self._authenticator.sender, token)
        except OutcomeError as error:
            if error.outcome is Outcome.DENIED:
                raise UnauthorizedError(error.detail, error.http_status) from None
            raise BusyError(error.detail) from None
        return principal.tenant or self._config.tenant

    async def _read_and_accept(
        self, tenant: str, signal: Signal, read: Callable[[Claim], Awaitable[bytes]], is_json: bool
    ) -> None:
        with self._memory.claim() as claim:
            try:
                async with asyncio.timeout(READ_SECONDS):
                    holder = [await read(claim)]
            except TimeoutError:
                raise BusyError(f"the request did not arrive in {READ_SECONDS} s") from None
            if not self.is_open:
                raise BusyError("the server is shutting down")
            await asyncio.wrap_future(
                self._workers.submit(self._accept, tenant, signal, holder, is_json)
            )

    def _accept(self, tenant: str, signal: Signal, holder: list[bytes], is_json: bool) -> None:
        """The body is popped from `holder`, so that it is freed as soon as it is taken apart."""
        if is_json and holder[0]:
            holder.append(json_codec.to_protobuf(signal.request, holder.pop()))
        size = len(holder[0])
        accepted = self._pipeline.accept(tenant, signal, holder.pop())
        self._metrics.received_bytes.labels(signal.name).inc(size)
        self._metrics.records.labels(signal.name, "accepted").inc(accepted.records)
        if signal is not METRICS:
            self._metrics.records.labels(signal.name, "erased").inc(accepted.erased)
            self._metrics.truncated_records.labels(signal.name).inc(accepted.truncated)
            self._metrics.redacted_records.labels(signal.name).inc(accepted.redacted)

    async def finish(self) -> None:
        """Stops intake, and returns when no worker can still write to the outbox."""
        self.is_open = False
        await asyncio.to_thread(self._workers.shutdown)
