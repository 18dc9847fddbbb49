"""Verified reads from a store: the exact bytes, or an `OutcomeError` that says why not."""

import hashlib
import itertools
import operator
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cachetools import TTLCache

from uncut.artifacts import controls, layout
from uncut.artifacts.controls import HOLDS, TOMBSTONES, Mark
from uncut.artifacts.layout import Label, Pointer, SegmentName, Trace, has_expired
from uncut.artifacts.refs import Kind, Ref
from uncut.artifacts.segments import SIGNAL_OF_STORED, Segment
from uncut.clock import iso_time, now_ms
from uncut.errors import Outcome, OutcomeError
from uncut.otlp.signals import TRACES, Signal
from uncut.store import Store
from uncut.store.base import or_raise

# Well inside the five seconds within which every server must answer "erased".
_MARK_CACHE_SECONDS = 2
_SEGMENT_CACHE_SECONDS = 30
_SEGMENT_CACHE_BYTES = 64 << 20


def record_kind(signal: Signal) -> Kind:
    return Kind.TRACES if signal is TRACES else Kind.LOGS


@dataclass(frozen=True)
class StoredRecord:
    """A record of a loaded trace. Its bytes are put together only when it is read."""

    segment: Segment
    index: int
    signal: Signal
    length: int
    sha256: bytes
    _loaded: dict[SegmentName, Segment | OutcomeError] = field(repr=False)

    @property
    def ref(self) -> Ref:
        kind = record_kind(self.signal)
        return Ref(self.segment.name, kind, self.index, 0, self.length, self.sha256[:16])

    def read(self) -> bytes:
        """The complete record, verified. Raises `OutcomeError`."""
        return self.segment.assemble(self.index, self._segment_named)

    def _segment_named(self, name: SegmentName) -> Segment:
        segment = self._loaded[name]
        if isinstance(segment, OutcomeError):
            raise segment
        return segment


@dataclass(frozen=True)
class StoredTrace:
    """All that a store holds of one trace. It takes the memory of the distinct content."""

    trace: Trace
    segments: list[Segment]
    records: list[StoredRecord]  # in order of arrival, exact duplicates dropped
    # Segments that are listed, or that a later one names, and cannot be read.
    failures: dict[SegmentName, OutcomeError]

    @property
    def is_absent(self) -> bool:
        return not (self.segments or self.failures)

    def errors(self) -> list[OutcomeError]:
        """Why all or part of it cannot be read."""
        if not self.is_absent:
            return list(self.failures.values())
        detail = (
            f"The store holds no records of trace {self.trace.id.hex()}. Unless its first upload "
            "is under way, data was lost: run `uncut verify`."
        )
        return [OutcomeError(Outcome.MISSING, "not_in_store", detail)]


class Archive:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._lock = threading.Lock()
        self._marks: TTLCache[str, Mark | None] = TTLCache(10_000, _MARK_CACHE_SECONDS)
        self._segments: TTLCache[SegmentName, Segment] = TTLCache(
            _SEGMENT_CACHE_BYTES, _SEGMENT_CACHE_SECONDS, getsizeof=lambda item: item.size + 1000
        )

    def fetch(self, ref: Ref) -> bytes:
        """The bytes that the ref names. The caller has already checked the tenant."""
        segment = self._load_unless_erased(ref.segment)
        if ref.record_index < len(segment.records):
            earlier = self._load_cached(segment.needs(ref.record_index))
            complete = segment.assemble(ref.record_index, earlier.__getitem__)
            content = complete[ref.offset : ref.offset + ref.length]
            if len(content) == len(complete):
                sha256 = segment.records[ref.record_index].sha256  # which `assemble` checked
            else:
                sha256 = hashlib.sha256(content).digest()
            if len(content) == ref.length and sha256.startswith(ref.sha256_prefix):
                return content
        detail = "The stored segment is intact, but it never held these bytes: the ref was altered."
        raise OutcomeError(Outcome.INVALID, "malformed_ref", detail)

    def check_not_erased(self, trace: Trace) -> None:
        if tombstone := self._mark(trace, TOMBSTONES):
            raise controls.erased(tombstone)

    def check_not_expired(self, trace: Trace) -> None:
        """Raises `expired` if any of the stream has expired and is not held, or all is gone."""
        names = list(self._list_segments(trace.segments_prefix))
        if not names:
            raise OutcomeError(Outcome.EXPIRED, "retention", "Its records are gone.")
        for name in names:
            self._check_retention(name)

    def hold_on(self, trace: Trace) -> Mark | None:
        return self._mark(trace, HOLDS)

    def tenants(self) -> list[str]:
        return list(self.store.folders("data/"))

    def segment_names(self, trace: Trace) -> list[SegmentName]:
        listed = self._list_segments(trace.segments_prefix)
        return [name for name in listed if not name.is_expiry_mark]

    def traces(self, tenant: str, id_prefix: str = "") -> Iterator[tuple[Trace, list[SegmentName]]]:
        """Every trace whose hex id starts with `id_prefix`, erased and expired ones included."""
        names = self._list_segments(layout.traces_prefix(tenant) + id_prefix)
        for trace, group in itertools.groupby(names, lambda name: name.trace):
            yield trace, list(group)

    def find(self, tenant: str, label: Label) -> list[Trace]:
        """The traces that showed this run, trial or conversation id."""
        listed = self.store.list(label.pointers_prefix(tenant))
        return sorted({found.trace for item in listed if (found := Pointer.from_key(item.key))})

    def read_trace(self, trace: Trace, names: Sequence[SegmentName] | None = None) -> StoredTrace:
        """Loads every segment; `names` saves the listing. Raises if erased or not listable."""
        self.check_not_erased(trace)
        loaded: dict[SegmentName, Segment | OutcomeError] = {}
        wanted = sorted(self._list_segments(trace.segments_prefix) if names is None else names)
        while wanted:
            results = self.store.in_parallel(self._load, wanted)
            loaded.update(zip(wanted, results, strict=True))
            named = {n for s in results if isinstance(s, Segment) for n in s.earlier.values()}
            wanted = sorted(named - loaded.keys())
        segments = [item for item in loaded.values() if isinstance(item, Segment)]
        segments.sort(key=lambda item: (item.name.written_ms, item.chain_id, item.position))
        failures = {name: item for name, item in loaded.items() if isinstance(item, OutcomeError)}
        records: dict[bytes, StoredRecord] = {}
        for segment in segments:
            for index, stored in enumerate(segment.records):
                signal, sha256 = SIGNAL_OF_STORED[stored.signal], stored.sha256
                if sha256 not in records or not _is_readable(records[sha256]):
                    records[sha256] = StoredRecord(
                        segment, index, signal, stored.length, sha256, loaded
                    )
        return StoredTrace(trace, segments, list(records.values()), failures)

    def _list_segments(self, prefix: str) -> Iterator[SegmentName]:
        return (
            name for item in self.store.list(prefix) if (name := SegmentName.from_key(item.key))
        )

    def _mark(self, trace: Trace, kind: str) -> Mark | None:
        key = trace.control_key(kind)
        with self._lock:
            try:
                return self._marks[key]
            except KeyError:
                asked_at = self._marks.timer()
        mark = controls.read_mark(self.store, key)
        with self._lock:
            # A slow answer is already old. An absent hold is not kept, so a new one acts at once.
            if self._marks.timer() - asked_at < 1 and (mark or kind == TOMBSTONES):
                self._marks[key] = mark
        return mark

    def _load_cached(self, names: list[SegmentName]) -> dict[SegmentName, Segment]:
        with self._lock:
            found = {name: item for name in names if (item := self._segments.get(name))}
        absent = [name for name in names if name not in found]
        fresh = or_raise(self.store.in_parallel(self._load, absent))
        with self._lock:
            self._segments.update(
                (item.name, item) for item in fresh if item.size < _SEGMENT_CACHE_BYTES // 4
            )
        return found | {item.name: item for item in fresh}

    def _load_unless_erased(self, name: SegmentName) -> Segment:
        """Never from the cache, so that a fetch's outcome is about the store as it is now."""
        with self._lock:
            is_known = name.trace.control_key(TOMBSTONES) in self._marks
        steps = (lambda: self.check_not_erased(name.trace), lambda: self._load(name))
        # Side by side saves a round trip. Either way the tombstone's failure comes first.
        results = (
            map(operator.call, steps) if is_known else self.store.in_parallel(operator.call, steps)
        )
        _, segment = or_raise(results)
        assert isinstance(segment, Segment)
        return segment

    def _check_retention(self, name: SegmentName) -> Mark | None:
        """Raises `expired`. Returns the hold, if only that keeps the segment."""
        if name.is_expiry_mark:
            raise _expired(name, "The retention of a part of this trial")
        hold = None
        if has_expired(name.expires_ms, now_ms()) and not (hold := self.hold_on(name.trace)):
            raise _expired(name)
        return hold

    def _load(self, name: SegmentName) -> Segment:
        hold = self._check_retention(name)
        stored = self.store.get(name.key)
        if stored is not None:
            return Segment(name, stored)
        # An erasure or gc may have run since the cached answers above.
        if tombstone := controls.read_mark(self.store, name.trace.control_key(TOMBSTONES)):
            raise controls.erased(tombstone)
        if has_expired(name.expires_ms, hold.at_ms if hold else now_ms()):
            raise _expired(name)
        raise self._explain_absence(name)

    def _explain_absence(self, name: SegmentName) -> OutcomeError:
        caveat = ""
        try:
            rules = self.store.expiry_rules()
        except OutcomeError as error:
            rules, caveat = (), f" Lifecycle rules could not be checked: {error.detail}"
        for rule in rules:
            due_ms = rule.due_ms(name.key, name.written_ms)
            if due_ms is not None and due_ms <= now_ms():
                detail = (
                    f"The bucket's lifecycle rule {rule.name!r} expired this at {iso_time(due_ms)}."
                    " Remove the rule and let `uncut gc` do the expiring."
                )
                return OutcomeError(Outcome.EXPIRED, "bucket_lifecycle", detail)
        detail = (
            f"{self.store.location} should hold {name.key} and does not. Check that this is the "
            f"store that the sidecar wrote to; if so, data was lost: run `uncut verify`.{caveat}"
        )
        return OutcomeError(Outcome.MISSING, "not_in_store", detail)


def _is_readable(record: StoredRecord) -> bool:
    try:
        record.read()
    except OutcomeError:
        return False
    return True


def _expired(name: SegmentName, what: str = "Its retention") -> OutcomeError:
    detail = (
        f"{what} ended at {iso_time(name.expires_ms)}. To keep trials longer, raise "
        "--retention, or use `uncut hold` before `uncut gc` removes them."
    )
    return OutcomeError(Outcome.EXPIRED, "retention", detail)
