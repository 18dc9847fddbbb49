"""SHA-256 of values that grow by appending, as an agent's history does. No I/O."""

import hashlib
import secrets
import threading
from collections.abc import Hashable
from typing import Any

from cachetools import FIFOCache
from xxhash import xxh3_128

_SHORTEST_REMEMBERED_BYTES = 32 << 10
# The closing brackets of one value give way to a comma in the next.
_UNSTABLE_END_BYTES = 64
_REMEMBERED_SERIES = 4096


class ValueHasher:
    """Resumes from the hash state of a series' last value when the new one starts with it.

    That is checked with a seeded xxh3, which runs five times faster than SHA-256.
    """

    def __init__(self) -> None:
        self._seed = secrets.randbits(64)
        self._lock = threading.Lock()
        self._starts: FIFOCache[Hashable, tuple[int, int, Any]] = FIFOCache(_REMEMBERED_SERIES)

    def sha256(self, series: Hashable, content: memoryview) -> bytes:
        if len(content) < _SHORTEST_REMEMBERED_BYTES:
            return hashlib.sha256(content).digest()
        with self._lock:
            length, digest, state = self._starts.pop(series, (0, 0, None))
        stable = len(content) - _UNSTABLE_END_BYTES
        length = length if length <= stable else 0
        check = xxh3_128(content[:length], self._seed)
        if not length or check.intdigest() != digest:
            state = hashlib.sha256(content[:length])
        check.update(content[length:stable])
        state.update(content[length:stable])
        with self._lock:
            self._starts[series] = (stable, check.intdigest(), state.copy())
        state.update(content[stable:])
        return bytes(state.digest())
