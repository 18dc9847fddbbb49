"""Keeps a hold and a removal from passing each other unseen.

A remover writes its intent and then looks for holds. A holder writes its hold and then looks for
intents. The store is strongly consistent, so at least one of them sees the other.
"""

import contextlib
import time
import uuid
from collections.abc import Callable, Collection, Iterator

import msgspec

from uncut.artifacts.controls import INTENTS
from uncut.artifacts.layout import Trace, control_prefix
from uncut.clock import iso_time, now_ms
from uncut.errors import ConflictError
from uncut.store import Store

# A remover starts nothing after the first time. Others ignore its intent after the second, which
# leaves room for its last call to end and for clocks to differ.
_ACT_SECONDS = 60
_ABANDONED_MS = 600_000
_WAIT_SECONDS = 20


class _Intent(msgspec.Struct):
    at_ms: int
    trace_ids: list[str]


@contextlib.contextmanager
def intent_to_remove(store: Store, traces: Collection[Trace]) -> Iterator[Callable[[], None]]:
    """Look for holds inside the block, and call what it yields just before removing."""
    [tenant] = {trace.tenant for trace in traces}
    key = control_prefix(INTENTS, tenant) + uuid.uuid4().hex
    started_ms = now_ms()
    store.put(key, msgspec.json.encode(_Intent(started_ms, [trace.id.hex() for trace in traces])))

    def check_still_in_force() -> None:
        if now_ms() - started_ms > _ACT_SECONDS * 1000:
            raise ConflictError("the store was too slow to remove anything safely; try again")

    yield check_still_in_force
    # Not reached on a failure: a delete that timed out may still take effect.
    store.delete([key])


def wait_for_removals(store: Store, traces: Collection[Trace]) -> bool:
    """Waits out every removal that may have missed these streams' holds. Says if there was one."""
    [tenant] = {trace.tenant for trace in traces}
    ids = {trace.id.hex() for trace in traces}
    deadline = time.monotonic() + _WAIT_SECONDS
    has_waited = False
    for key, intent in list(_intents(store, tenant)):
        while intent and not _is_abandoned(intent) and ids.intersection(intent.trace_ids):
            has_waited = True
            if time.monotonic() > deadline:
                raise ConflictError(
                    f"the hold is placed, but a removal that began at {iso_time(intent.at_ms)} has "
                    "not ended and may not have seen it; run hold again in ten minutes to be sure"
                )
            time.sleep(0.1)
            intent = _read(store, key)
    return has_waited


def remove_abandoned(store: Store, tenant: str) -> None:
    store.delete([key for key, found in _intents(store, tenant) if found and _is_abandoned(found)])


def _is_abandoned(intent: _Intent) -> bool:
    return now_ms() - intent.at_ms > _ABANDONED_MS


def _intents(store: Store, tenant: str) -> Iterator[tuple[str, _Intent | None]]:
    keys = (item.key for item in store.list(control_prefix(INTENTS, tenant)))
    return ((key, _read(store, key)) for key in keys)


def _read(store: Store, key: str) -> _Intent | None:
    stored = store.get(key)
    try:
        return None if stored is None else msgspec.json.decode(stored, type=_Intent)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None  # objects are written whole, so no remover made this one
