"""The loops that empty the outbox: one uploader, and one forwarder for each signal."""

import sqlite3
import threading
import time
from collections.abc import Callable
from itertools import takewhile

from tenacity import RetryCallState, Retrying, wait_exponential_jitter

from uncut.errors import OutcomeError
from uncut.ingest.delivery import Courier
from uncut.ingest.outbox import Outbox
from uncut.logs import log, warn_sparingly
from uncut.otlp.signals import Signal
from uncut.store import Store

_ROUND_OBJECTS = 1024
_ROUND_BYTES = 16 << 20
# Under load, requests gather for this long and share a round's disk syncs and backend call.
_ROUND_SECONDS = 0.2
_PROBING_OBJECTS = 4
_FAR_BEHIND_SECONDS = 60


def start_worker(name: str, wake: threading.Event, step: Callable[[], bool]) -> None:
    """Runs `step` until it reports no work, then waits for `wake`. A failed step is tried again."""

    def report(state: RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        if isinstance(error, OutcomeError):
            warn_sparingly(f"{name}_failed", error.reason, detail=error.detail)
        elif isinstance(error, sqlite3.Error | OSError):
            warn_sparingly(f"{name}_failed", "outbox", detail=str(error))
        else:
            log.error(f"{name}_failed", exc_info=error)

    def run() -> None:
        persistently = Retrying(
            wait=wait_exponential_jitter(multiplier=0.1, max=2, jitter=0.1), before_sleep=report
        )
        while True:
            wake.clear()
            if not persistently(step):
                wake.wait()

    threading.Thread(target=run, name=name, daemon=True).start()


class Uploader:
    def __init__(self, outbox: Outbox, store: Store, on_stored: Callable[[], None]) -> None:
        self._outbox, self._store, self._on_stored = outbox, store, on_stored
        # Moves on after a failure, so that an object the store refuses holds up no other upload.
        self._after_id = 0
        self._count = _ROUND_OBJECTS
        self._next_round_at = 0.0

    def step(self) -> bool:
        time.sleep(max(self._next_round_at - time.monotonic(), 0))
        uploads = self._outbox.uploads(self._after_id, self._count, _ROUND_BYTES)
        if not uploads:
            had_skipped, self._after_id = self._after_id > 0, 0
            return had_skipped
        is_full = (
            len(uploads) == self._count or sum(len(u.data) for u in uploads) > _ROUND_BYTES // 2
        )
        self._next_round_at = 0 if is_full else time.monotonic() + _ROUND_SECONDS
        failures = self._store.put_many([(key, data) for _, key, data in uploads])
        stored = [item.id for item, failure in zip(uploads, failures, strict=True) if not failure]
        self._count = _ROUND_OBJECTS if stored else _PROBING_OBJECTS
        if stored:
            self._on_stored()
            self._outbox.uploaded(stored)
        failure = next(filter(None, failures), None)
        self._after_id = uploads[-1].id if failure else 0
        if failure and not stored:
            raise failure
        return True


class Forwarder:
    def __init__(self, outbox: Outbox, signal: Signal, courier: Courier, max_bytes: int) -> None:
        self._outbox, self._signal, self._courier = outbox, signal, courier
        self._max_bytes = max_bytes
        self._caught_up_at = time.monotonic()

    def step(self) -> bool:
        outbox, signal = self._outbox, self._signal
        waiting = outbox.released(signal, self._max_bytes)
        if not waiting:
            outbox.lagging.discard(signal)
            self._caught_up_at = 0
            return False
        self._caught_up_at = self._caught_up_at or time.monotonic()
        if time.monotonic() - self._caught_up_at > _FAR_BEHIND_SECONDS:
            outbox.lagging.add(signal)
        together = list(takewhile(lambda entry: not entry[1].suspect, waiting)) or waiting[:1]
        self._courier.deliver([batch for _, batch in together], lambda: outbox.lagging.add(signal))
        outbox.forwarded([batch_id for batch_id, _ in together])
        return True
