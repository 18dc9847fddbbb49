"""Budgets for the bytes held in memory: of requests that arrive, and of fetches that leave."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

from uncut.errors import BusyError

# Short enough that a Collector, which allows five seconds, hears the refusal and retries.
_WAIT_SECONDS = 2.0
# Requests this small pass a full budget, so large ones cannot starve ordinary traffic.
_SMALL_REQUEST_BYTES = 4 << 20
_SMALL_REQUEST_RESERVE_BYTES = 32 << 20
_CONCURRENT_READS, _SLOW_READS = 3, 13
_TURN_SECONDS, _TURN_WAIT_SECONDS = 1.5, 3.0


class MemoryBudget:
    """Claims grow as bytes arrive, so a sender that stalls holds only what it has sent.

    One claim at a time may pass the limit. Without that, several half-read requests could fill
    the budget and none could finish.
    """

    def __init__(self, max_bytes: int, wait_seconds: float = _WAIT_SECONDS) -> None:
        self._max_bytes, self._wait_seconds = max_bytes, wait_seconds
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
                async with asyncio.timeout(self._wait_seconds):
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

    Stalled senders must not shut out the rest. So a read that takes long gives up its turn, the
    oldest of too many slow reads is refused, and the newest caller gets the next turn.
    """

    def __init__(self) -> None:
        self._free_turns = _CONCURRENT_READS
        self._waiting: list[asyncio.Event] = []
        self._slow: dict[asyncio.Timeout, None] = {}

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call once the message is in: the turn then lasts to the block's end."""
        try:
            with contextlib.ExitStack() as whole, contextlib.ExitStack() as turn:
                await self._wait_for_turn()
                turn.callback(self._pass_turn)
                async with asyncio.timeout(None) as eviction:
                    loop = asyncio.get_running_loop()
                    lapse = loop.call_later(_TURN_SECONDS, self._lapse, turn, eviction)

                    def arrived() -> None:
                        lapse.cancel()
                        self._slow.pop(eviction, None)

                    whole.callback(arrived)
                    yield arrived
        except TimeoutError:
            raise BusyError("too many requests are being read") from None

    async def _wait_for_turn(self) -> None:
        if self._free_turns:
            self._free_turns -= 1
            return
        self._waiting.append(granted := asyncio.Event())
        try:
            await asyncio.wait_for(granted.wait(), _TURN_WAIT_SECONDS)
        except BaseException:
            self._pass_turn() if granted.is_set() else self._waiting.remove(granted)
            raise

    def _pass_turn(self) -> None:
        if self._waiting:
            self._waiting.pop().set()
        else:
            self._free_turns += 1

    def _lapse(self, turn: contextlib.ExitStack, eviction: asyncio.Timeout) -> None:
        self._slow[eviction] = None
        if len(self._slow) > _SLOW_READS:
            oldest = next(iter(self._slow))
            del self._slow[oldest]
            oldest.reschedule(0)
        turn.close()
