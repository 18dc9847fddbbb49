"""Searches the full content of many trials, and says which could not be searched in full."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from uncut.access.tokens import Scope
from uncut.errors import NotFoundError, UsageError
from uncut.operations import Session, operation
from uncut.sweeps.matching import Matcher, Query, TrialHits
from uncut.sweeps.selection import (
    Caller,
    Chosen,
    IncompleteTrial,
    Plan,
    Selection,
    plan_sweep,
    read_ahead,
    read_transcript,
)
from uncut.trials.operations import list_trials

_BATCH_TRIALS = 100
# Bounds one answer, and so a server's memory.
_MAX_ANSWER_HITS = 50_000


@dataclass
class SearchResult:
    """No match proves absence only if `incomplete` is empty and `not_searched` is 0."""

    matches: list[TrialHits] = field(default_factory=list)
    searched: int = 0
    # Searched as far as they were recorded and could be read.
    incomplete: list[IncompleteTrial] = field(default_factory=list)
    # Left when the limit on matching trials, or on hits in one answer, was reached.
    not_searched: int = 0
    # Streams that match the selection and are no trials, so were left out.
    housekeeping: int = 0

    def add(self, later: "SearchResult") -> None:
        self.matches += later.matches
        self.searched += later.searched
        self.incomplete += later.incomplete
        self.not_searched = later.not_searched


@operation("POST", "/v1/search", Scope.READ)
def search_trials(
    session: Session, query: Query, selection: Selection | None = None, limit: int | None = 100
) -> SearchResult:
    """Searches the selected trials, newest first, until `limit` of them have matched."""
    matcher, selection = Matcher(query), selection or Selection()
    try:
        plan = plan_sweep(session, selection)
    except NotFoundError:
        if selection.trials:
            raise
        plan = Plan([], list_trials(session, limit=0, **selection.given()).housekeeping)
    return replace(_search(session, matcher, plan.trials, limit), housekeeping=plan.housekeeping)


@operation("POST", "/v1/search/batch", Scope.READ)
def search_batch(
    session: Session, query: Query, trace_ids: list[list[str]], keys: list[str] | None = None
) -> SearchResult:
    """Searches selected trials, given as a list of their trace ids and a list of their keys."""
    if keys is not None and len(keys) != len(trace_ids):
        raise UsageError("keys and trace_ids must be of one length")
    chosen = list(map(Chosen, keys or [""] * len(trace_ids), trace_ids))
    return _search(session, Matcher(query), chosen, None)


def _search(
    session: Session, matcher: Matcher, trials: list[Chosen], limit: int | None
) -> SearchResult:
    result, hits = SearchResult(), 0
    for trial in read_ahead(lambda c: read_transcript(session, c.trace_ids, c.key), trials):
        if hits >= _MAX_ANSWER_HITS or (limit is not None and len(result.matches) >= limit):
            break
        result.searched += 1
        if (found := matcher.search(trial)).hits:
            result.matches.append(found)
            hits += len(found.hits)
        if not trial.is_complete:
            result.incomplete.append(IncompleteTrial.of(trial))
    result.not_searched = len(trials) - result.searched
    return result


def search_in_batches(source: Caller, query: Query, chosen: list[Chosen]) -> Iterator[SearchResult]:
    start = 0
    while start < len(chosen):
        batch = chosen[start : start + _BATCH_TRIALS]
        part = source.call(
            search_batch, query, [c.trace_ids for c in batch], [c.key for c in batch]
        )
        start += part.searched
        yield part


def grep(source: Caller, query: Query | str, selection: Selection | None = None) -> SearchResult:
    """Every hit in the selected trials."""
    query = Query(query) if isinstance(query, str) else query
    plan = source.call(plan_sweep, selection or Selection())
    result = SearchResult(housekeeping=plan.housekeeping)
    for part in search_in_batches(source, query, plan.trials):
        result.add(part)
    return result
