"""Which trials a sweep covers, and how it reads them a few at a time."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from uncut.access.tokens import Scope
from uncut.artifacts.controls import parse_trace_id
from uncut.artifacts.layout import Trace
from uncut.errors import NotFoundError, OutcomeError, UsageError
from uncut.operations import Operation, P, R, Session, operation
from uncut.trials.model import Coverage, Gap, Manifest, Status, Trial
from uncut.trials.operations import list_trials
from uncut.trials.resolve import resolve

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
class Selection:
    """Trials by name, or else all that pass the filters. `shard` is i/n, with i from 0."""

    trials: list[str] = field(default_factory=list)
    run: str | None = None
    trial_id: str | None = None
    service: str | None = None
    model: str | None = None
    since: str | None = None
    until: str | None = None
    coverage: Status | None = None
    shard: str | None = None


@dataclass
class Chosen:
    """A selected trial. `digest` and `status` are null unless it came from a listing."""

    key: str
    trace_ids: list[str]
    digest: str | None = None
    status: Status | None = None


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


@operation("POST", "/v1/selections", Scope.READ)
def select_trials(session: Session, selection: Selection) -> list[Chosen]:
    """The trials of a sweep, newest first. It is an error if none match before sharding."""
    index, count = parse_shard(selection.shard or "0/1")
    given = {name: value for name, value in vars(selection).items() if value is not None}
    filters = {name: value for name, value in given.items() if name not in ("trials", "shard")}
    if not selection.trials:
        listed = list_trials(session, **filters).trials
        chosen = [Chosen(item.key, item.trace_ids, item.digest, item.status) for item in listed]
    elif others := filters.keys() - {"run"}:
        raise UsageError(f"name trials or filter by {min(others).replace('_', '-')}, not both")
    else:
        named = (_named(session, trial, selection.run) for trial in selection.trials)
        chosen = list({item.key: item for item in named}.values())
    if not chosen:
        raise NotFoundError(
            f"no trial of tenant {session.tenant} matches; `uncut trials` lists all"
        )
    return [item for item in chosen if shard_of(item.key, count) == index]


def _named(session: Session, trial: str, run: str | None) -> Chosen:
    traces = resolve(session.archive, session.tenant, trial, run)
    session.archive.check_not_erased(traces[0])
    return Chosen(traces[0].id.hex(), [trace.id.hex() for trace in traces])


def checked_traces(session: Session, trace_ids: list[str]) -> list[Trace]:
    ids = [found for text in trace_ids if (found := parse_trace_id(text))]
    if not ids or [found.hex() for found in ids] != trace_ids:
        raise UsageError("trace_ids must hold one or more ids of 32 lower-case hex digits")
    return [Trace(session.tenant, found) for found in ids]


def is_store_fault(error: OutcomeError) -> bool:
    return error.reason in _STORE_FAULTS


@operation("POST", "/v1/transcripts", Scope.READ)
def read_transcript(session: Session, trace_ids: list[str]) -> Trial:
    """The trial that these traces make. An unreadable one has no turns and a gap that says why."""
    from uncut.trials.load import load_traces  # the readers would slow a server's start

    checked_traces(session, trace_ids)
    try:
        return load_traces(session.archive, session.tenant, trace_ids)
    except OutcomeError as error:
        if is_store_fault(error):
            raise
        gap = Gap(error.outcome.value, "Nothing of this trial can be read.", error.detail)
    except NotFoundError:
        gap = Gap("missing", "The store holds no records of this trial.", "Run `uncut verify`.")
    coverage = Coverage("coverage_incomplete", "inferred", False, [gap])
    digest = hashlib.sha256().hexdigest()
    return Trial(
        trace_ids[0], trace_ids, None, None, None, None, "", digest, 0, coverage, Manifest(), [], []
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
