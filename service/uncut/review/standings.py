"""Joins the trials in a store with their reviews and with the queues that name them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from uncut.artifacts import controls
from uncut.operations import Session
from uncut.review import ledger, verdicts
from uncut.review.model import Draw, Filters, Queue, Review, Standing, TrialStanding
from uncut.trials.model import TrialSummary
from uncut.trials.operations import list_trials


def matching(session: Session, filters: Filters) -> list[TrialSummary]:
    return list_trials(session, **vars(filters)).trials


def count(entries: Iterable[TrialStanding]) -> dict[Standing, int]:
    counted = Counter(entry.standing for entry in entries)
    return {standing: counted[standing] for standing in get_args(Standing)}


class Standings:
    """How the trials with these keys count now."""

    def __init__(self, session: Session, keys: Iterable[str], known: Sequence[TrialSummary]):
        # Two trials can become one, so a key may by now be any trace of its trial.
        by_trace = {trace_id: trial for trial in known for trace_id in trial.trace_ids}
        wanted = set(keys)
        self.trials = {key: by_trace[key] for key in wanted if key in by_trace}
        self._reviews = ledger.reviews_of(session, list(self.trials.values()))
        self._erased: set[str] = set()
        if len(self.trials) < len(wanted):
            store = session.archive.store
            erased = controls.marked_traces(store, controls.TOMBSTONES, session.tenant)
            self._erased = {trace.id.hex() for trace in erased}

    def reviews(self, key: str) -> list[Review]:
        return self._reviews[self.trials[key].key] if key in self.trials else []

    def entry(self, key: str) -> TrialStanding:
        if key in self.trials:
            return verdicts.entry(self.trials[key], self.reviews(key))
        # It stays in the sample, or removing a trial would be a way to improve the rate.
        reason = "erased" if key in self._erased else "no_longer_stored"
        return TrialStanding(key, None, None, "coverage_incomplete", "incomplete", [reason])

    def draw(self, queue: Queue) -> Draw:
        return Draw(
            queue.id,
            queue.created_at,
            queue.created_by,
            queue.filters,
            queue.rate,
            queue.confidence,
            queue.seed,
            queue.seed_was_chosen,
            queue.population,
            queue.sample_size,
            len(queue.keys),
            count(map(self.entry, queue.keys)),
        )
