"""Finds an erased trial's streams that got no tombstone, because they had not reached the store."""

import itertools
from collections.abc import Iterable, Iterator

from uncut.artifacts import controls, layout
from uncut.artifacts.archive import PASSING_OUTCOMES
from uncut.artifacts.chains import Chain
from uncut.artifacts.erasure import trial_erased_ms
from uncut.artifacts.identity import label_of_tie
from uncut.artifacts.layout import Label, Pointer, SegmentName, Trace
from uncut.artifacts.segments import Segment
from uncut.errors import OutcomeError
from uncut.ingest.outbox.queues import Outbox
from uncut.otlp.signals import TRACES
from uncut.store import Store

# Erasures that overlap may finish out of order, so the latest alone would not show each new one.
_TIMES_COMPARED = 100


class LateStreams:
    """Of one tenant. Pointers name the suspects, and the ids in all their segments decide.

    While nothing in the outbox is older than the latest erasure, a look is one LIST.
    """

    def __init__(self, store: Store, outbox: Outbox, tenant: str) -> None:
        self._store, self._outbox, self._tenant = store, outbox, tenant
        self._times: list[int] = []
        # By tie, and only erasures that came after something in the outbox.
        self._erased_ms: dict[str, int] = {}
        self._wanted: set[Label] = set()
        self._suspects: set[Trace] = set()
        self._scanned_id = 0

    def notice(self, keys: Iterable[str]) -> None:
        """Takes the keys of uploads, which may be gone by the next look. Any thread may call it."""
        for key in keys if self._wanted else ():
            if (pointer := Pointer.from_key(key)) and layout.hashed_label(key) in self._wanted:
                self._suspects.add(pointer.trace)

    def look(self) -> Iterator[Trace]:
        """The late streams that were not given before. Raises `OutcomeError`, and can go on."""
        oldest_ms = self._outbox.first_received_ms()
        if oldest_ms is None:
            return
        times = list(
            itertools.islice(controls.erasure_times(self._store, self._tenant), _TIMES_COMPARED)
        )
        if not times or times[0] <= oldest_ms:
            self._erased_ms, self._wanted = {}, set()
            self._suspects.clear()
            return
        if times != self._times:
            self._learn(oldest_ms)
            self._times = times
        self._scan_outbox()
        for stream in self._suspects.copy():
            self._suspects.remove(stream)  # first, so that a pointer that comes meanwhile counts
            try:
                if self._settle(stream):
                    yield stream
            except OutcomeError:
                self._suspects.add(stream)
                raise

    def _learn(self, oldest_ms: int) -> None:
        erased = controls.trials_erased(self._store, self._tenant)
        recent = {tie: at_ms for tie, at_ms in erased.items() if at_ms > oldest_ms}
        self._wanted, self._scanned_id = set(map(label_of_tie, recent)), 0
        # The outbox first: a pointer that leaves it meanwhile is then in the store.
        self._scan_outbox()
        new = {label_of_tie(tie) for tie, at in recent.items() if at != self._erased_ms.get(tie)}
        for kind, value in new:
            prefix = f"{layout.pointers_prefix(self._tenant)}{kind}/{value}/"
            self.notice(item.key for item in self._store.list(prefix))
        self._erased_ms = recent

    def _scan_outbox(self) -> None:
        keys, self._scanned_id = self._outbox.upload_keys(self._tenant, self._scanned_id)
        self.notice(keys)

    def _settle(self, stream: Trace) -> bool:
        """Whether the stream is late. Its stored part counts, since that may show other trials."""
        waiting = self._outbox.segment_rows(stream)
        if waiting is None:
            return False
        keys = [item.key for item in self._store.list(stream.segments_prefix)]
        stored = [n for n in map(SegmentName.from_key, keys) if n and not n.is_expiry_mark]
        began_ms = min((name.written_ms for name in (*waiting, *stored)), default=None)
        if began_ms is None or began_ms >= max(self._erased_ms.values(), default=0):
            return False
        in_store = [label for name in stored for label in self._labels(name)]
        only_here = [
            label
            for name, row_id in waiting.items()
            if name not in stored
            for label in self._labels(name, self._outbox.upload_bytes(row_id))
        ]
        labels = [*in_store, *only_here]
        hashed = [label.hashed() for label in labels]
        if trial_erased_ms(stream, hashed, self._erased_ms) <= began_ms:
            return False
        if stored and only_here:
            # Readers and gc know the stored part for erased only by these ids.
            ids_alone = Chain(began_ms, None).append(stream, TRACES, [], labels, began_ms)
            self._outbox.commit_past_erasure(ids_alone.objects)
        return True

    def _labels(self, name: SegmentName, data: bytes | None = None) -> list[Label]:
        """Like a reader, it goes on without a segment that is damaged or gone."""
        data = data or self._store.get(name.key)
        try:
            return Segment(name, data).labels if data else []
        except OutcomeError as error:
            if error.outcome in PASSING_OUTCOMES:
                raise
            return []
