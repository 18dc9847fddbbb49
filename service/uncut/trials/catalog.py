"""Lists trials. A file in the data directory remembers each one's summary between listings.

Every listing asks the store what it holds, and reads again whatever changed, so the file is only
a cache: it can be deleted at any time.
"""

import hashlib
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from uncut.artifacts import controls, layout
from uncut.artifacts.archive import Archive
from uncut.artifacts.controls import HOLDS, TOMBSTONES
from uncut.artifacts.identity import (
    Identity,
    Part,
    group,
    seniority,
    with_unread,
    without_earlier_erasures,
)
from uncut.artifacts.layout import Label, SegmentName, Trace, has_expired, hash_id
from uncut.artifacts.pointers import Pointers
from uncut.clock import now_ms
from uncut.errors import Outcome
from uncut.store import Listed, Store
from uncut.trials.catalog_file import CatalogFile, Reading, Row, recalled, stream_ids
from uncut.trials.model import TrialSummary

_READERS = 8
_SAVE_SECONDS = 20


class ListedTrial(NamedTuple):
    summary: TrialSummary
    is_housekeeping: bool


class Catalog:
    """One listing of one tenant's trials."""

    def __init__(self, store: Store, tenant: str, data_dir: Path) -> None:
        # An archive of its own: an answer that is a moment old would be kept here for good.
        self._archive, self._tenant = Archive(store), tenant
        self._file = CatalogFile(data_dir, store.location, tenant)
        self._pointers = Pointers(store, tenant)
        self._objects: dict[str, list[Listed]] = {}
        self._fingerprints: dict[str, bytes] = {}
        self._holds = b""
        self._conversations_only: set[Part] = set()
        self._cached: dict[str, Reading] = {}
        self._readings: dict[str, Reading] = {}
        # The last readings of streams that are lost, which alone still know their ids.
        self._remembered: dict[str, Reading] = {}

    def trials(self, refresh: bool = False, asked: Sequence[Label] = ()) -> list[ListedTrial]:
        """`refresh` reads and verifies every trial again. `asked` are the ids being looked for."""
        self._cached = self._file.read()
        # Pointers first, so that a stream which arrives meanwhile is not taken for a lost one.
        for kind in ("run", "conversation"):
            self._pointers.list_kind(kind)
        for label in asked:
            if label.kind == "trial":
                self._pointers.find(label.hashed())
        erased = self._survey()
        self._update(list(self._objects), refresh)
        self._add_lost(erased, refresh)

        rows, identities = self._parts(erased)
        trials = [found for parts in group(identities) if (found := self._order(parts, rows))]
        names = {
            parts[0]: " ".join(part.key for part in parts)
            for parts in trials
            if len(parts) > 1 or rows[parts[0]].summary.key != parts[0].key
        }
        self._update(sorted(names.values()), refresh)
        kept = self._worth_keeping()
        if len(kept) != len(self._cached) or any(
            self._cached.get(name) is not reading for name, reading in kept.items()
        ):
            self._save()

        listed = [
            (row, parts)
            for parts in trials
            for row in (
                self._readings[names[parts[0]]].rows if parts[0] in names else [rows[parts[0]]]
            )
        ]
        return self._with_unread_ids(listed, identities, asked)

    def _survey(self) -> set[str]:
        """Lists the store's streams, and returns those that have been erased."""
        erased, held = (self._marked(kind) for kind in (TOMBSTONES, HOLDS))
        self._holds = hashlib.sha256(" ".join(sorted(held)).encode()).digest()[:16]
        prefix = layout.traces_prefix(self._tenant)
        start = len(prefix)
        for item in self._archive.store.list(prefix):
            self._objects.setdefault(item.key[start : start + 32], []).append(item)
        for stream_id, objects in list(self._objects.items()):
            if stream_id in erased or not any(SegmentName.from_key(item.key) for item in objects):
                del self._objects[stream_id]
            else:
                state = msgspec.msgpack.encode((objects, stream_id in held))
                self._fingerprints[stream_id] = hashlib.sha256(state).digest()[:16]
        return erased

    def _add_lost(self, erased: set[str], refresh: bool) -> None:
        """Finds the streams that only pointers know of, on any sign of one or of damage."""
        present = self._objects.keys() | erased
        readings = self._readings.values()
        identities = (row.identity for item in readings for row in item.rows if row.identity)
        if (
            refresh
            or any(reading.is_damaged for reading in readings)
            or self._pointers.expected_beyond(present)
            or any(len(name) == 32 for name in self._cached.keys() - present)
            or self._pointers.has_trial_ids_beyond(identities)
        ):
            self._pointers.list_kind("trial")
            lost = self._pointers.expected_beyond(present)
            self._remembered = {name: self._cached[name] for name in lost if name in self._cached}
            self._update(lost, refresh)

    def _parts(self, erased: set[str]) -> tuple[dict[Part, Row], dict[Part, Identity]]:
        """A part that cannot be read has some row of its stream, and an erased one has none."""
        rows: dict[Part, Row] = {}
        identities: dict[Part, Identity] = {}
        for stream_id, reading in self._readings.items():
            stream = self._stream(stream_id)
            own = {Part(stream, row.summary.key[33:]): row for row in reading.rows}
            known = {part: row.identity for part, row in own.items() if row.identity is not None}
            if reading.is_damaged and own:
                known = with_unread(known, self._pointers.parts(stream))
            identities |= known
            for part in known:
                rows[part] = own.get(part) or msgspec.structs.replace(
                    reading.rows[0], first_written_ms=reading.first_unread_ms
                )
        if erased:
            self._pointers.list_erased()
            for stream in map(self._stream, erased):
                identities |= self._pointers.parts(stream)
        # Pointers cannot say which trial of a stream had a conversation. It is no further trial.
        with_trials = {part.stream for part in rows if part.name and identities[part].trial}
        self._conversations_only = {
            part
            for part, row in rows.items()
            if part.stream in with_trials
            and row.summary.key != part.key
            and not identities[part].trial
        }
        return rows, identities

    def _order(self, parts: list[Part], rows: Mapping[Part, Row]) -> list[Part]:
        """A trial's parts by seniority, or nothing if it is not to be listed."""
        live = {part: rows[part].first_written_ms for part in parts if part in rows}
        if live.keys() <= self._conversations_only:
            return []
        if len(parts) == 1:
            return parts
        parts = without_earlier_erasures(parts, live, self._archive.marks.erased_ms)
        return sorted(parts, key=lambda part: seniority(part, live.get(part, 0)))

    def _with_unread_ids(
        self,
        listed: list[tuple[Row, list[Part]]],
        identities: Mapping[Part, Identity],
        asked: Sequence[Label],
    ) -> list[ListedTrial]:
        """A trial whose ids cannot be read still has their hashes, and must stay in its run."""
        values: dict[str | None, str] | None = None
        trials = []
        for row, parts in listed:
            summary, is_housekeeping = row.summary, row.is_housekeeping
            readings = (self._readings.get(part.stream.id.hex()) for part in parts)
            if summary.gap_reasons and any(item and item.is_damaged for item in readings):
                if values is None:
                    values = _ids_by_hash((other.summary for other, _ in listed), asked)
                hashed = Identity.of(label for part in parts for label in identities[part].labels())
                summary = replace(
                    summary,
                    run_id=summary.run_id or values.get(hashed.run),
                    trial_id=summary.trial_id or values.get(hashed.trial),
                )
                # A request of plain log lines must not turn into a trial when it expires.
                is_housekeeping = (
                    hashed == Identity()
                    and parts[0].stream.is_stand_in
                    and row.identity is None
                    and summary.gap_reasons == [Outcome.EXPIRED]
                )
            trials.append(ListedTrial(summary, is_housekeeping))
        return trials

    def _stream(self, stream_id: str) -> Trace:
        return Trace(self._tenant, bytes.fromhex(stream_id))

    def _marked(self, kind: str) -> set[str]:
        marked = controls.marked_traces(self._archive.store, kind, self._tenant)
        return {stream.id.hex() for stream in marked}

    def _fingerprint(self, name: str) -> bytes:
        return b"".join([self._fingerprints.get(key, b"") for key in stream_ids(name)])

    def _update(self, names: list[str], refresh: bool) -> None:
        stale, now = [], now_ms()
        for name in names:
            cached = None if refresh else self._cached.get(name)
            if (
                cached
                and cached.fingerprint == self._fingerprint(name)
                and (cached.valid_until_ms is None or now < cached.valid_until_ms)
                and cached.holds in (None, self._holds)
            ):
                self._readings[name] = cached
            else:
                stale.append(name)
        if not stale:
            return
        saved = time.monotonic()
        pool = ThreadPoolExecutor(_READERS, "catalog")
        try:
            for name, reading in zip(stale, pool.map(self._summarize, stale), strict=True):
                if not reading.is_settled and name in self._cached:
                    reading.rows = recalled(reading.rows, self._cached[name].rows)
                self._readings[name] = reading
                if time.monotonic() - saved > _SAVE_SECONDS:  # an interrupted listing resumes
                    self._save()
                    saved = time.monotonic()
        finally:
            pool.shutdown(cancel_futures=True)

    def _summarize(self, name: str) -> Reading:
        from uncut.trials.summaries import summarize  # the readers are slow to import

        listed = {
            self._stream(stream_id): [
                found
                for item in self._objects.get(stream_id, ())
                if (found := SegmentName.from_key(item.key))
            ]
            for stream_id in stream_ids(name)
        }
        parts = [Part.from_key(self._tenant, key) for key in name.split()]
        began_ms = now_ms()
        reading = summarize(self._archive, listed, parts if len(name) > 32 else None, began_ms)
        reading.fingerprint = self._fingerprint(name)
        if any(has_expired(s.expires_ms, now_ms()) for own in listed.values() for s in own):
            reading.holds = self._holds
        return reading

    def _worth_keeping(self) -> dict[str, Reading]:
        settled = {name: item for name, item in self._readings.items() if item.is_settled}
        return self._remembered | settled

    def _save(self) -> None:
        # Tombstones are listed again, as one may have come since.
        self._file.write(self._worth_keeping(), lambda: self._marked(TOMBSTONES))


def _ids_by_hash(trials: Iterable[TrialSummary], asked: Sequence[Label]) -> dict[str | None, str]:
    values = {value for trial in trials for value in (trial.run_id, trial.trial_id) if value}
    return {hash_id(value): value for value in values.union(label.value for label in asked)}
