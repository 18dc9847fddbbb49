"""A budget for the request bytes held in memory, shared by both receivers."""

import asyncio
import contextlib
from collections.abc import Iterator

from uncut.errors import BusyError

# Short enough that a Collector, which allows five seconds, hears the refusal and retries.
_WAIT_SECONDS = 2.0
# Requests this small pass a full budget, so large ones cannot starve ordinary traffic.
_SMALL_REQUEST_BYTES = 4 << 20
_SMALL_REQUEST_RESERVE_BYTES = 32 << 20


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
