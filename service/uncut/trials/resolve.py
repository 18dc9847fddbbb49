"""From what a user calls a trial to its traces, by pointers and listings alone."""

import re
from collections.abc import Callable, Iterable

from uncut.artifacts import layout
from uncut.artifacts.archive import Archive, StoredTrace
from uncut.artifacts.controls import TOMBSTONES, parse_trace_id
from uncut.artifacts.identity import Identity, agree, group
from uncut.artifacts.layout import Label, Pointer, Trace
from uncut.errors import NotFoundError, Outcome, OutcomeError, UsageError

_LISTED_CANDIDATES = 10
_HEX = re.compile("[0-9a-f]{1,32}")
# Anything shorter is more likely a trial id that is not there, such as 8, than part of a trace id.
_TRACE_PREFIX = re.compile("(?![0-9]{0,7}$)[0-9a-f]{6,32}")
PASSING_OUTCOMES = (Outcome.UNAVAILABLE, Outcome.DENIED)


def resolve(archive: Archive, tenant: str, trial: str, run: str | None = None) -> list[Trace]:
    """The traces of the trial, erased, expired and damaged ones included, first written first.

    Raises `NotFoundError`, `UsageError` if several trials fit, or the store's `OutcomeError`:
    it never answers with a part because the store was down.
    """
    resolver = Resolver(archive, tenant)
    traces = resolver.resolve(trial, run)
    resolver.require_reachable(traces)
    return traces


def locate(
    archive: Archive, tenant: str, trial: str, run: str | None = None
) -> tuple[str, list[str]]:
    """The trial's key and stream ids, even if it is erased or cannot be read."""
    ids = [trace.id.hex() for trace in Resolver(archive, tenant).resolve(trial, run)]
    return ids[0], ids


def labels_of(stored: StoredTrace) -> list[Label]:
    return [label for segment in stored.segments for label in segment.labels]


def first_written_ms(stored: StoredTrace) -> int:
    names = (*(segment.name for segment in stored.segments), *stored.failures)
    return min((name.written_ms for name in names), default=0)


class Resolver:
    """Serves one request. It keeps the traces that it read, so that loading need not."""

    def __init__(self, archive: Archive, tenant: str) -> None:
        self._archive, self._tenant = archive, tenant
        self._read: dict[Trace, StoredTrace | OutcomeError] = {}
        self._found: dict[Label, list[Trace]] = {}
        # What pointers told of each trace, which is all there is to know of an unreadable one.
        self._pointed: dict[Trace, list[Label]] = {}

    def read(self, trace: Trace) -> StoredTrace | OutcomeError:
        if trace not in self._read:
            try:
                self._read[trace] = self._archive.read_trace(trace)
            except OutcomeError as error:
                if error.outcome is not Outcome.ERASED:
                    raise
                self._read[trace] = error
        return self._read[trace]

    def require_reachable(self, traces: Iterable[Trace]) -> None:
        for stored in map(self.read, traces):
            for error in stored.failures.values() if isinstance(stored, StoredTrace) else ():
                if error.outcome in PASSING_OUTCOMES:
                    raise error

    def resolve(self, trial: str, run: str | None) -> list[Trace]:
        trials: list[list[Trace]] = []
        placed: set[Trace] = set()
        candidates = self._candidates(trial, run)
        for trace in candidates:
            if trace not in placed and len(trials) <= _LISTED_CANDIDATES:
                found = self._trial_of(trace)
                # An unreadable trace shows no run, so it stands alone until a sibling claims it.
                trials = [*(other for other in trials if not set(other) <= set(found)), found]
                placed.update(found)
        # An id that was used again after an erasure names the trial that is still there.
        live = [traces for traces in trials if not self._is_erased(traces)]
        if len(live) > 1:
            raise UsageError(self._ambiguity(trial, live))
        if not trials:
            place = f" in run {run!r}" if run is not None else ""
            message = f"no trial {trial!r}{place} for tenant {self._tenant}; "
            message += "`uncut trials` lists them"
            if _HEX.fullmatch(digits := trial.strip().lower()) and len(digits) < 8:
                message += ". A prefix of a trace id needs 6 hex digits, or 8 if all are decimal"
            raise NotFoundError(message)
        return sorted(live[0] if live else placed, key=self._age)

    def _candidates(self, trial: str, run: str | None) -> list[Trace]:
        """A whole trace id wins over a trial id, and that over a prefix or a conversation id."""
        digits = trial.strip().lower()
        is_hex = _TRACE_PREFIX.fullmatch(digits)
        searches: list[Callable[[], list[Trace]]] = [
            lambda: self._with_prefix(digits) if is_hex and len(digits) == 32 else [],
            lambda: self._find(Label("trial", trial)),
            lambda: self._with_prefix(digits) if is_hex else [],
            lambda: self._find(Label("conversation", trial)),
            lambda: self._lost(digits) if is_hex else [],
        ]
        for search in searches:
            if found := [trace for trace in search() if run is None or self._is_in(run, trace)]:
                return found
            if run is not None and search is searches[1] and search():
                break  # it is a trial id, of other runs
        return []

    def _with_prefix(self, digits: str) -> list[Trace]:
        if len(digits) == 32:
            trace = Trace(self._tenant, bytes.fromhex(digits))
            stored = self.read(trace)
            exists = not (isinstance(stored, StoredTrace) and stored.is_absent)
            return [trace] if exists else []
        found = {trace for trace, _ in self._archive.traces(self._tenant, digits)}
        tombstones = layout.control_prefix(TOMBSTONES, self._tenant)
        for item in self._archive.store.list(tombstones + digits):
            if trace_id := parse_trace_id(item.key.removeprefix(tombstones)):
                found.add(Trace(self._tenant, trace_id))
        return sorted(found)

    def _lost(self, digits: str) -> list[Trace]:
        """A trace of which only pointers are left. Finding one takes a listing of them all."""
        listed = self._archive.store.list(layout.pointers_prefix(self._tenant))
        pointers = filter(None, (Pointer.from_key(key) for key, _ in listed if digits in key))
        return sorted({trace for trace, _ in pointers if trace.id.hex().startswith(digits)})

    def _find(self, label: Label, only: Trace | None = None) -> list[Trace]:
        if only is None and label in self._found:
            return self._found[label]
        prefix = label.pointers_prefix(self._tenant) + (only.id.hex() if only else "")
        found = set()
        for start in (prefix, layout.erased_pointer_key(prefix)):
            for item in self._archive.store.list(start):
                if pointer := Pointer.from_key(prefix + item.key.removeprefix(start)):
                    found.add(pointer.trace)
        for trace in found:
            self._pointed.setdefault(trace, []).append(label)
        if only is None:
            self._found[label] = sorted(found)
        return sorted(found)

    def _is_in(self, run: str, trace: Trace) -> bool:
        return bool(self._find(Label("run", run), trace))

    def _identity(self, trace: Trace) -> Identity:
        stored = self.read(trace)
        labels = labels_of(stored) if isinstance(stored, StoredTrace) else []
        if not isinstance(stored, StoredTrace) or stored.failures or not stored.segments:
            labels += self._pointed.get(trace, [])
        return Identity.of(labels)

    def _trial_of(self, first: Trace) -> list[Trace]:
        own = self._identity(first)
        known, queue = {first: own}, [first]
        followed: set[object] = set()
        names = {own[:2]: own}
        for trace in queue:  # which grows
            identity = known[trace]
            neighbours = []
            if identity.run and identity.trial and identity[:2] not in followed:
                followed.add(identity[:2])
                sharing = self._find(Label("trial", identity.trial))
                run = identity.run
                neighbours += [t for t in sharing if t != trace and self._is_in(run, t)]
            for conversation in set(identity.conversations) - followed:
                followed.add(conversation)
                neighbours += self._find(Label("conversation", conversation))
            for other in neighbours:
                # One session id may cover a whole sweep, which there is no need to read.
                if own.is_named and not agree(names.values()):
                    return self._named(own)
                if other not in known:
                    known[other] = self._identity(other)
                    names[known[other][:2]] = known[other]
                    queue.append(other)
        return next(traces for traces in group(known) if first in traces)

    def _named(self, own: Identity) -> list[Trace]:
        sharing = self._find(Label("trial", own.trial or ""))
        in_run = (trace for trace in sharing if self._is_in(own.run or "", trace))
        return [trace for trace in in_run if self._identity(trace)[:2] == own[:2]]

    def _is_erased(self, traces: list[Trace]) -> bool:
        return all(isinstance(self.read(trace), OutcomeError) for trace in traces)

    def _age(self, trace: Trace) -> tuple[bool, int, bytes]:
        stored = self.read(trace)
        written_ms = first_written_ms(stored) if isinstance(stored, StoredTrace) else 0
        return not written_ms or trace.is_stand_in, written_ms, trace.id

    def _ambiguity(self, trial: str, trials: list[list[Trace]]) -> str:
        lines = [f"{trial!r} fits several trials. Give --run, or one of these trace ids:"]
        for traces in trials[:_LISTED_CANDIDATES]:
            first = min(traces, key=self._age)
            run, trial_id, _ = self._identity(first)
            ids = "".join(f"  {k} {v!r}" for k, v in (("run", run), ("trial", trial_id)) if v)
            lines.append(f"  {first.id.hex()}{ids}")
        if len(trials) > _LISTED_CANDIDATES:
            lines.append("  and more, which `uncut trials` lists")
        return "\n".join(lines)
