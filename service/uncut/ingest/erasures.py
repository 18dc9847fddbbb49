"""Carries erasures into the outbox, on a server that may read tombstones."""

import itertools
import math
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from uncut.artifacts.controls import TOMBSTONES, parse_trace_id
from uncut.artifacts.layout import Trace, control_prefix
from uncut.errors import Outcome, OutcomeError
from uncut.ingest.late import LateStreams
from uncut.ingest.outbox.queues import Outbox
from uncut.ingest.outbox.rows import Row
from uncut.logs import log, warn_sparingly
from uncut.store import Store
from uncut.store.base import or_raise

# The watch asks again after the first time. A worker waits for an answer older than the second.
# Both leave room for the store's reply within the five seconds that an erasure may take.
_WATCH_SECONDS, _FRESH_SECONDS = 2.0, 3.0
_ASK_AGAIN_IF_DENIED_SECONDS = 60
# After this long without an answer, forwarding goes on: this server cannot read tombstones now.
_PATIENCE_SECONDS = 30
_KEYS_IN_A_PAGE = 1000
_GETS_FOR_THE_PRICE_OF_A_LIST = 12
# Deleted rows are scrubbed this often in any case, which ends the watch on their streams. A large
# database is scrubbed less often, so that it takes about a hundredth of the time.
_SCRUB_SECONDS, _SCRUB_REST_FACTOR = 5, 100


@dataclass
class _Tombstones:
    """What is known of one tenant's tombstones."""

    late: LateStreams
    late_seen_at: float = -math.inf
    lock: threading.Lock = field(default_factory=threading.Lock)
    erased: set[bytes] = field(default_factory=set)
    # How many a listing gave before it ended or was cut short.
    at_least: int = 0
    # Until then, the store is not asked: it refused, or failed.
    quiet_until: float = 0
    failing_since: float | None = None
    listed_at: float = -math.inf
    read_at: dict[bytes, float] = field(default_factory=dict)

    @property
    def is_left_to_the_watch(self) -> bool:
        """The store is failing and the watch keeps asking, so no worker need hang on it too."""
        is_watched = self.lock.locked() or time.monotonic() < self.quiet_until + _WATCH_SECONDS
        return self.failing_since is not None and is_watched


class Erasures:
    """Lists a tenant's tombstones, or reads those of the streams at hand if that is cheaper.

    So the requests never outnumber the streams, however many tombstones there are.
    """

    def __init__(self, store: Store, outbox: Outbox, damage_kept_seconds: float) -> None:
        self._store, self._outbox, self._damage_kept_seconds = store, outbox, damage_kept_seconds
        self._tenants: dict[str, _Tombstones] = {}
        self._pool = ThreadPoolExecutor(16, "tombstones")
        self._scrub_at = 0.0

    def is_erased(self, stream: Trace) -> bool:
        """By what is known already. It never waits."""
        known = self._tenants.get(stream.tenant)
        return known is not None and stream.id in known.erased

    def enforce(self, streams: Iterable[Trace]) -> bool:
        """Drops the erased ones from the outbox. False means: the store failed, so wait a while."""
        by_tenant: defaultdict[str, set[bytes]] = defaultdict(set)
        for tenant, stream_id in streams:
            if tenant:  # metrics belong to no stream
                by_tenant[tenant].add(stream_id)
        knowns = {tenant: self._known(tenant) for tenant in by_tenant}
        asked = [tenant for tenant, known in knowns.items() if not known.is_left_to_the_watch]
        each = self._pool.map if len(asked) > 1 else map
        list(each(lambda t: self._refresh(t, by_tenant[t], _FRESH_SECONDS), asked))
        if erased := self._erased_among(by_tenant):
            self._outbox.erase(erased)
        since = [known.failing_since for known in knowns.values() if known.failing_since]
        return all(time.monotonic() - start > _PATIENCE_SECONDS for start in since)

    def notice(self, uploads: Iterable[Row]) -> None:
        """Call it after `enforce`, with the rows that are about to leave for the store."""
        for row in uploads:
            self._known(row.tenant).late.notice([row.key])

    def watch(self) -> None:
        """Call it twice a second. An outbox that is empty and scrubbed costs no request."""
        present = self._outbox.streams()
        list(self._pool.map(lambda t: self._refresh(t, present[t], _WATCH_SECONDS), present))
        if erased := self._erased_among(present):
            self._outbox.erase(erased)
        if erased or time.monotonic() >= self._scrub_at:
            started = time.thread_time()
            self._outbox.expire_damage(self._damage_kept_seconds)
            self._outbox.scrub()
            rest = _SCRUB_REST_FACTOR * (time.thread_time() - started)
            self._scrub_at = time.monotonic() + max(_SCRUB_SECONDS, rest)
        if erased:
            log.info("outbox_erased", streams=len(erased))

    def _known(self, tenant: str) -> _Tombstones:
        return self._tenants.get(tenant) or self._tenants.setdefault(
            tenant, _Tombstones(LateStreams(self._store, self._outbox, tenant))
        )

    def _erased_among(self, ids: dict[str, set[bytes]]) -> list[Trace]:
        return [Trace(t, found) for t in ids for found in ids[t] & self._known(t).erased]

    def _refresh(self, tenant: str, ids: Collection[bytes], max_age: float) -> None:
        known = self._known(tenant)
        if time.monotonic() - known.listed_at < max_age:
            return
        with known.lock:
            now = time.monotonic()
            if now < known.quiet_until or now - known.listed_at < max_age:
                return
            known.read_at = {i: at for i, at in known.read_at.items() if now - at < _FRESH_SECONDS}
            stale = [i for i in ids if now - known.read_at.get(i, -math.inf) >= max_age]
            try:
                if not (is_listed := self._list(tenant, known, len(stale))):
                    self._read(tenant, known, stale)
                    known.read_at.update(dict.fromkeys(stale, now))
                # Every erasure leaves a tombstone.
                if known.at_least and now - known.late_seen_at >= max_age:
                    self._find_late(known, now)
                if is_listed:  # only now, because workers that see it do not wait for the lock
                    known.listed_at = now
                known.failing_since = None
            except OutcomeError as error:
                if error.outcome is Outcome.DENIED:  # as it is for a sidecar that only writes
                    known.quiet_until = now + _ASK_AGAIN_IF_DENIED_SECONDS
                    known.failing_since = None
                    return
                warn_sparingly("tombstones_not_read", error.reason, tenant=tenant)
                known.quiet_until = time.monotonic() + _WATCH_SECONDS / 2
                known.failing_since = known.failing_since or now

    def _find_late(self, known: _Tombstones, now: float) -> None:
        try:
            for stream in known.late.look():
                known.erased.add(stream.id)
            known.late_seen_at = now
        except OutcomeError as error:
            if error.outcome is not Outcome.DENIED:
                raise
            known.late_seen_at = now + _ASK_AGAIN_IF_DENIED_SECONDS  # tombstones are still read

    def _list(self, tenant: str, known: _Tombstones, stream_count: int) -> bool:
        """Whether all tombstones were listed, for no more than reading each stream's would cost."""
        limit = _KEYS_IN_A_PAGE * max(stream_count // _GETS_FOR_THE_PRICE_OF_A_LIST, 1)
        if known.at_least >= limit:
            return False
        prefix = control_prefix(TOMBSTONES, tenant)
        keys = [item.key for item in itertools.islice(self._store.list(prefix), limit)]
        known.erased.update(filter(None, [parse_trace_id(key[len(prefix) :]) for key in keys]))
        known.at_least = len(keys)
        return len(keys) < limit

    def _read(self, tenant: str, known: _Tombstones, ids: list[bytes]) -> None:
        keys = [Trace(tenant, stream_id).control_key(TOMBSTONES) for stream_id in ids]
        marks = or_raise(self._store.in_parallel(self._store.get, keys))
        known.erased.update([i for i, mark in zip(ids, marks, strict=True) if mark is not None])
