"""Which trials a sweep covers, and how it reads them a few at a time."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from uncut.access.tokens import Scope
from uncut.artifacts import notes
from uncut.artifacts.controls import parse_trace_id
from uncut.artifacts.identity import KEY_PATTERN
from uncut.artifacts.layout import Trace
from uncut.errors import NotFoundError, Outcome, OutcomeError, UsageError
from uncut.operations import Operation, P, R, Session, operation
from uncut.trials.filter import Filters
from uncut.trials.model import Coverage, Gap, Manifest, Status, Trial
from uncut.trials.operations import get_trial, list_trials
from uncut.trials.resolve import locate

# Enough to hide a bucket's latency. It is also how many trials are in memory at once.
_READ_AHEAD = 8
# These say nothing about one trial, and would fail the next thousand as slowly.
_STORE_FAULTS = ("store_down", "no_bucket", "credentials")
_T = TypeVar("_T")


class Caller(Protocol):
    """A store or a server, as the CLI and `uncut.open` reach one."""

    @property
    def server(self) -> str | None: ...

    def open(self, create: bool = False) -> Session:
        """Only without a server."""

    def call(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...


@dataclass
class Selection(Filters):
    """Trials by name, or else all that pass the filters. `shard` is i/n, with i from 0."""

    trials: list[str] = field(default_factory=list)
    shard: str | None = None


@dataclass
class Chosen:
    """A selected trial. The digests and `status` are null unless it came from a listing."""

    key: str
    trace_ids: list[str]
    digest: str | None = None
    status: Status | None = None
    content_digest: str | None = None


@dataclass
class Plan:
    """What a sweep covers. `housekeeping` counts the streams that match and are no trials."""

    trials: list[Chosen]
    housekeeping: int = 0


@dataclass
class IncompleteTrial:
    key: str
    trial_id: str | None
    run_id: str | None
    gap_reasons: list[str]

    @classmethod
    def of(cls, trial: Trial) -> "IncompleteTrial":
        return cls(trial.key, trial.trial_id, trial.run_id, trial.summary().gap_reasons)


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip(), re.ASCII)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError("shard must be i/n with i counted from 0, as in 0/4 to 3/4")
    return int(match[1]), int(match[2])


def shard_of(key: str, count: int) -> int:
    """Hashed, because some senders put a time or a counter in their trace ids."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) % count


@operation("POST", "/v1/sweep-plans", Scope.READ)
def plan_sweep(session: Session, selection: Selection) -> Plan:
    """The trials of a sweep, newest first. It is an error if none match before sharding."""
    index, count = parse_shard(selection.shard or "0/1")
    filters, housekeeping = selection.given(), 0
    if not selection.trials:
        listed = list_trials(session, **filters)
        chosen = [
            Chosen(item.key, item.trace_ids, item.digest, item.status, item.content_digest)
            for item in listed.trials
        ]
        housekeeping = listed.housekeeping
    elif others := filters.keys() - {"run"}:
        raise UsageError(f"name trials or filter by {min(others).replace('_', '-')}, not both")
    else:
        named = (_named(session, trial, selection.run) for trial in selection.trials)
        chosen = list({item.key: item for item in named}.values())
    if not chosen:
        left_out = f" ({housekeeping:,} left out as housekeeping)" if housekeeping else ""
        raise NotFoundError(
            f"no trial of tenant {session.tenant} matches{left_out}; `uncut trials` lists all"
        )
    return Plan([item for item in chosen if shard_of(item.key, count) == index], housekeeping)


@operation("POST", "/v1/selections", Scope.READ)
def select_trials(session: Session, selection: Selection) -> list[Chosen]:
    """Only the trials of a sweep's plan."""
    return plan_sweep(session, selection).trials


def _named(session: Session, trial: str, run: str | None) -> Chosen:
    key, trace_ids = locate(session.archive, session.tenant, trial, run)
    session.archive.check_not_erased(notes.stream_of(session.tenant, key))
    return Chosen(key, trace_ids)


def checked_traces(session: Session, trace_ids: list[str]) -> list[Trace]:
    ids = [found for text in trace_ids if (found := parse_trace_id(text))]
    if not ids or [found.hex() for found in ids] != trace_ids:
        raise UsageError("trace_ids must hold one or more ids of 32 lower-case hex digits")
    return [Trace(session.tenant, found) for found in ids]


def is_store_fault(error: OutcomeError) -> bool:
    return error.reason in _STORE_FAULTS


def checked_key(session: Session, trace_ids: list[str], key: str | None) -> str:
    """The key may be left out where the trial has its first stream to itself."""
    first, key = checked_traces(session, trace_ids)[0], key or trace_ids[0]
    if notes.stream_of(session.tenant, key) != first:
        raise UsageError("a trial's key must start with the first of its trace_ids")
    return key


@operation("POST", "/v1/transcripts", Scope.READ)
def read_transcript(session: Session, trace_ids: list[str], key: str | None = None) -> Trial:
    """A selected trial. An unreadable one has no turns and a gap that says why."""
    from uncut.trials.load import load_listed  # the readers would slow a server's start

    key = checked_key(session, trace_ids, key)
    try:
        return load_listed(session.archive, session.tenant, key, trace_ids)
    except OutcomeError as error:
        if is_store_fault(error):
            raise
        return _unreadable(key, trace_ids, error.outcome, error.detail)
    except NotFoundError:
        detail = "The store holds no records of this trial. Run `uncut verify`."
        return _unreadable(key, trace_ids, Outcome.MISSING, detail)


def trial_or_remains(
    session: Session, name: str, run: str | None, passed_over: Container[Outcome]
) -> Trial:
    """For listing grades and reviews, which outlast a trial's records.

    A trial that is unreadable for one of the reasons `passed_over` comes without turns. Once gc
    has taken the last record, only the trial's key still names it.
    """
    try:
        return get_trial(session, name, run)
    except OutcomeError as error:
        if error.outcome not in passed_over:
            raise
        key, trace_ids = locate(session.archive, session.tenant, name, run)
        return _unreadable(key, trace_ids, error.outcome, error.detail)
    except NotFoundError:
        if not re.fullmatch(KEY_PATTERN, name):
            raise
        stream = notes.stream_of(session.tenant, name)
        if session.archive.segment_names(stream) or not any(
            session.archive.store.list(stream.notes_prefix)
        ):
            raise
        return _unreadable(name, [stream.id.hex()], Outcome.EXPIRED, "Its records are gone.")


def _unreadable(key: str, trace_ids: list[str], outcome: Outcome, detail: str) -> Trial:
    gap = Gap(outcome.value, "Nothing of this trial can be read.", detail)
    coverage = Coverage("coverage_incomplete", "inferred", False, [gap])
    digest = hashlib.sha256().hexdigest()
    return Trial(
        key, trace_ids, None, None, None, None, "", digest, 0, coverage, Manifest(), [], []
    )


def read_ahead(read: Callable[[_T], R], items: Iterable[_T]) -> Iterator[R]:
    """`map` in threads. `Executor.map` would read the whole sweep ahead of a slow consumer."""
    waiting: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(_READ_AHEAD, "sweep")
    try:
        for item in items:
            waiting.append(pool.submit(read, item))
            if len(waiting) == _READ_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
