"""Who holds how much of the outbox, and who may add to it. No I/O."""

from collections import Counter
from collections.abc import Iterable

from uncut.ingest.outbox.rows import FORWARD, UPLOAD

# What stalled tenants hold cannot be shed, so the others may pass the limit by this share of it.
_RESERVE_SHARE = 8


class Room:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.by_tenant: dict[str, Counter[str]] = {UPLOAD: Counter(), FORWARD: Counter()}
        self.by_queue = {UPLOAD: 0, FORWARD: 0}
        # Tenants of whose last round of uploads the store took nothing.
        self.stalled: set[str] = set()

    @property
    def used_bytes(self) -> int:
        return self.by_queue[UPLOAD] + self.by_queue[FORWARD]

    def add(self, queue: str, tenant: str, size: int) -> None:
        self.by_queue[queue] += size
        self.by_tenant[queue][tenant] += size

    def recount(self, sizes: Iterable[tuple[str, str, int]]) -> None:
        counted = Room(self._max_bytes)
        for queue, tenant, size in sizes:
            counted.add(queue, tenant, size)
        self.by_queue, self.by_tenant = counted.by_queue, counted.by_tenant

    def excess(self, tenant: str, size: int) -> int:
        """How many bytes must go before the tenant may add `size`."""
        used, stuck = self.used_bytes, 0
        if tenant not in self.stalled:
            stalled = tuple(self.stalled)
            stuck = sum(held[name] for held in self.by_tenant.values() for name in stalled)
        limit = self._max_bytes + min(stuck, self._max_bytes // _RESERVE_SHARE)
        # With nothing else on its way any request fits, or a huge one could never get in.
        return 0 if used == stuck and used <= limit else max(used + size - limit, 0)
