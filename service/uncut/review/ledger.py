"""Reviews and queues in the store. Each is one object, written once."""

import contextlib
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from uncut.artifacts import controls
from uncut.artifacts.layout import Trace, control_prefix
from uncut.errors import NotFoundError, Outcome, OutcomeError
from uncut.operations import Session
from uncut.review.model import Queue, Review
from uncut.store import Store
from uncut.store.base import or_raise
from uncut.trials.model import TrialSummary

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
    store, trace = session.archive.store, Trace(session.tenant, bytes.fromhex(review.trial))
    key = f"{trace.notes_prefix}reviews/{review.id}.json"
    store.put(key, msgspec.json.encode(_StoredReview(_VERSION, review)))
    # An erasure may have swept the notes just before that write.
    if tombstone := controls.read_mark(store, trace.control_key(controls.TOMBSTONES)):
        with contextlib.suppress(OutcomeError):  # a reader may not delete, and gc sweeps it too
            store.purge(key)
        raise controls.erased(tombstone)


def reviews_of(session: Session, trials: Sequence[TrialSummary]) -> dict[str, list[Review]]:
    """By trial key, oldest first, each with the status that it had when it was made."""
    store, notes = session.archive.store, control_prefix("notes", session.tenant)
    owners = {trace_id: trial.key for trial in trials for trace_id in trial.trace_ids}
    prefixes = [f"{notes}{trace_id}/reviews/" for trace_id in owners]
    listings = store.in_parallel(
        lambda prefix: list(store.list(prefix)),
        [notes] if len(prefixes) > _MOST_SEPARATE_LISTINGS else prefixes,
    )
    matches = (_REVIEW_KEY.fullmatch(item.key) for items in or_raise(listings) for item in items)
    wanted = {match[0]: owners[match[1]] for match in matches if match and match[1] in owners}
    loaded = or_raise(store.in_parallel(lambda key: _read(store, key, _StoredReview), wanted))
    found: dict[str, list[Review]] = defaultdict(list)
    for owner, stored in zip(wanted.values(), loaded, strict=True):
        if stored:
            found[owner].append(stored.review)
    return {trial.key: sorted(found[trial.key], key=lambda r: r.id) for trial in trials}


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
