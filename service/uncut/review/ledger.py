"""Reviews and queues in the store. Each is one object, written once."""

import re
import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from uncut.artifacts import notes
from uncut.artifacts.layout import control_prefix
from uncut.errors import NotFoundError, Outcome, OutcomeError
from uncut.operations import Session
from uncut.review.model import Queue, Review
from uncut.store import Store
from uncut.store.base import or_raise

_VERSION = 1
_REVIEW_KEY = re.compile(r"control/notes/[^/]+/([0-9a-f]{32})/reviews/[0-9a-f]+\.json")
# Past this, one listing of all the tenant's notes beats one listing for each trace.
_MOST_SEPARATE_LISTINGS = 200
_T = TypeVar("_T")


@dataclass
class _Versioned:
    version: int


@dataclass
class _StoredReview(_Versioned):
    review: Review


def new_review_id() -> str:
    """Ids sort by time."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(3)}"


def add_review(session: Session, review: Review) -> None:
    data = msgspec.json.encode(_StoredReview(_VERSION, review))
    notes.write(session.archive, session.tenant, review.trial, f"reviews/{review.id}.json", data)


def reviews_by_stream(session: Session, trace_ids: Collection[str]) -> dict[str, list[Review]]:
    """The reviews in each stream's folder, as they were stored."""
    store, root = session.archive.store, control_prefix("notes", session.tenant)
    prefixes = [f"{root}{trace_id}/reviews/" for trace_id in trace_ids]
    listings = store.in_parallel(
        lambda prefix: list(store.list(prefix)),
        [root] if len(prefixes) > _MOST_SEPARATE_LISTINGS else prefixes,
    )
    matches = (_REVIEW_KEY.fullmatch(item.key) for items in or_raise(listings) for item in items)
    wanted = {match[0]: match[1] for match in matches if match and match[1] in trace_ids}
    loaded = or_raise(store.in_parallel(lambda key: _read(store, key, _StoredReview), wanted))
    found: dict[str, list[Review]] = {trace_id: [] for trace_id in trace_ids}
    for trace_id, stored in zip(wanted.values(), loaded, strict=True):
        if stored:
            found[trace_id].append(stored.review)
    return found


def add_queue(session: Session, queue: Queue) -> None:
    key = f"{control_prefix('queues', session.tenant)}{queue.id}.json"
    session.archive.store.put(key, msgspec.json.encode(queue))


def queues(session: Session) -> list[Queue]:
    """Oldest first."""
    store = session.archive.store
    keys = [item.key for item in store.list(control_prefix("queues", session.tenant))]
    loaded = or_raise(store.in_parallel(lambda key: _read(store, key, Queue), keys))
    return sorted(filter(None, loaded), key=lambda queue: (queue.created_at, queue.id))


def find_queue(known: Sequence[Queue], queue_id: str) -> Queue:
    for queue in known:
        if queue.id == queue_id:
            return queue
    raise NotFoundError(f"no queue {queue_id!r}; `uncut queue` lists them")


def _read(store: Store, key: str, kind: type[_T]) -> _T | None:
    """Never skips what it cannot read: that might be the one flag."""
    stored = store.get(key)
    if stored is None:
        return None
    try:
        if msgspec.json.decode(stored, type=_Versioned).version > _VERSION:
            detail = f"{key} was written by a later release. Upgrade Uncut."
            raise OutcomeError(Outcome.UNAVAILABLE, "newer_format", detail)
        return msgspec.json.decode(stored, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        detail = f"The control object {key} cannot be read. Restore it, or delete it if it is void."
        raise OutcomeError(Outcome.CORRUPT, "bad_format", detail) from None
