"""Limits the bytes being uploaded at once to what the link carries in a few seconds.

Sixty-four uploads on a slow link each get so little of it that they look stalled, and they starve
reads. The window doubles with each round of prompt uploads, so a fast link is soon unrestricted.
"""

import threading
import time
from collections.abc import Callable

from uncut.store.forks import renew_in_each_process
from uncut.store.s3.transport import HttpAnswer, NotConnectedError, StalledError

_MIN_BYTES, _MAX_BYTES = 512 << 10, 256 << 20
_NEVER_WAITS_BYTES = 4 << 10
_PROMPT_SECONDS = 3


class UploadWindow:
    def __init__(self) -> None:
        renew_in_each_process(self)

    def renew(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._limit_bytes, self._moving_bytes = _MIN_BYTES, 0
        self._answered_at = 0.0
        self._outage: Exception | None = None

    def carry(self, size: int, upload: Callable[[], HttpAnswer]) -> HttpAnswer:
        """Waits for room. If the store falls silent meanwhile, fails without trying."""
        with self._changed:
            earlier_outage = self._outage
            while size > _NEVER_WAITS_BYTES and self._moving_bytes >= self._limit_bytes:
                self._changed.wait()
                if self._outage and self._outage is not earlier_outage:
                    raise NotConnectedError(str(self._outage))
            self._moving_bytes += size
        started, growth = time.monotonic(), 0
        try:
            answer = upload()
            self._answered_at = time.monotonic()
            if self._answered_at - started > _PROMPT_SECONDS:
                growth = -size // 2
            elif answer.status < 300:  # a refusal may come before the body has travelled
                growth = size
            return answer
        except (NotConnectedError, StalledError) as error:
            growth = -_MAX_BYTES
            if self._answered_at < started:
                self._outage = type(error)(str(error))  # a copy, whose frames hold no body
            raise
        finally:
            with self._changed:
                self._moving_bytes -= size
                self._limit_bytes = min(max(self._limit_bytes + growth, _MIN_BYTES), _MAX_BYTES)
                self._changed.notify_all()
