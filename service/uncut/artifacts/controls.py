"""Holds and tombstones: the control objects that change what a fetch answers."""

import msgspec

from uncut.artifacts.layout import Trace, control_prefix
from uncut.clock import iso_time
from uncut.errors import Outcome, OutcomeError
from uncut.store import Store

HOLDS, TOMBSTONES, INTENTS = "holds", "tombstones", "intents"


class Mark(msgspec.Struct, frozen=True):
    """Who placed a hold, tombstone or intent, when and why."""

    at_ms: int
    by: str = ""
    reason: str = ""


def read_mark(store: Store, key: str) -> Mark | None:
    stored = store.get(key)
    if stored is None:
        return None
    try:
        return msgspec.json.decode(stored, type=Mark)
    except (msgspec.DecodeError, UnicodeDecodeError):
        detail = f"The control object {key} cannot be read. Restore it, or delete it if it is void."
        raise OutcomeError(Outcome.CORRUPT, "bad_format", detail) from None


def write_mark(store: Store, key: str, mark: Mark) -> None:
    store.put(key, msgspec.json.encode(mark))


def marked_traces(store: Store, kind: str, tenant: str) -> set[Trace]:
    """Every trace with a hold, or with a tombstone."""
    prefix = control_prefix(kind, tenant)
    ids = (parse_trace_id(item.key.removeprefix(prefix)) for item in store.list(prefix))
    return {Trace(tenant, trace_id) for trace_id in ids if trace_id}


def parse_trace_id(text: str) -> bytes | None:
    try:
        trace_id = bytes.fromhex(text)
    except ValueError:
        return None
    return trace_id if len(trace_id) == 16 and len(text) == 32 else None


def erased(tombstone: Mark) -> OutcomeError:
    detail = f"This trial was erased on request at {iso_time(tombstone.at_ms)}. It cannot return."
    return OutcomeError(Outcome.ERASED, "erased", detail)
