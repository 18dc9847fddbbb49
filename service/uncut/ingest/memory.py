"""A budget for the request bytes held in memory, shared by both receivers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

from uncut.errors import BusyError

# Short enough that a Collector, which allows five seconds, hears the refusal and retries.
_WAIT_SECONDS = 2.0
# Requests this small pass a full budget, so large ones cannot starve ordinary traffic.
_SMALL_REQUEST_BYTES = 4 << 20
_SMALL_REQUEST_RESERVE_BYTES = 32 << 20
_CONCURRENT_READS, _READS_WITH_SLOW_ONES = 3, 16
_TURN_SECONDS, _TURN_WAIT_SECONDS = 1.5, 3.0


class MemoryBudget:
    """Claims grow as bytes arrive, so a sender that stalls holds only what it has sent.

    One claim at a time may pass the limit. Without that, several half-read requests could fill
    the budget and none could finish.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.used_bytes = 0
        self._overdrawn_by: Claim | None = None
        self._released = asyncio.Event()

    @contextlib.contextmanager
    def claim(self) -> Iterator["Claim"]:
        claim = Claim(self)
        try:
            yield claim
        finally:
            self.used_bytes -= claim.size
            if self._overdrawn_by is claim:
                self._overdrawn_by = None
            self._released.set()
            self._released = asyncio.Event()

    def _admits(self, claim: "Claim", more: int) -> bool:
        others = self.used_bytes - (self._overdrawn_by.size if self._overdrawn_by else 0)
        reserve = _SMALL_REQUEST_RESERVE_BYTES if claim.size + more <= _SMALL_REQUEST_BYTES else 0
        if self._overdrawn_by is claim or others + more <= self._max_bytes + reserve:
            return True
        self._overdrawn_by = self._overdrawn_by or claim
        return self._overdrawn_by is claim

    async def grow(self, claim: "Claim", more: int) -> None:
        if not self._admits(claim, more):
            try:
                async with asyncio.timeout(_WAIT_SECONDS):
                    while not self._admits(claim, more):
                        await self._released.wait()
            except TimeoutError:
                raise BusyError("too many request bytes are in memory") from None
        claim.size += more
        self.used_bytes += more


class Claim:
    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self.size = 0

    async def grow(self, more: int) -> None:
        await self._budget.grow(self, more)


class ReadTurns:
    """gRPC tells a message's size only once all of it is in memory, so few are read at a time.

    A read that takes long gives up its turn, or three stalled senders would shut out the rest.
    """

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_CONCURRENT_READS)
        self._in_all = asyncio.Semaphore(_READS_WITH_SLOW_ONES)

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call once the message is in: the turn then lasts to the block's end."""
        with contextlib.ExitStack() as whole, contextlib.ExitStack() as turn:
            try:
                async with asyncio.timeout(_TURN_WAIT_SECONDS):
                    for semaphore, stack in ((self._turns, turn), (self._in_all, whole)):
                        await semaphore.acquire()
                        stack.callback(semaphore.release)
            except TimeoutError:
                raise BusyError("too many requests are being read") from None
            lapse = asyncio.get_running_loop().call_later(_TURN_SECONDS, turn.close)
            whole.callback(lapse.cancel)
            yield lapse.cancel
