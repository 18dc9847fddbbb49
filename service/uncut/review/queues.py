"""Draws a sample, and keeps it as a queue. Every draw stays on record."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from uncut import units
from uncut.clock import iso_time, now_ms
from uncut.errors import OutcomeError, UsageError
from uncut.operations import Session
from uncut.review import ledger, sampling
from uncut.review.model import Queue, Sample
from uncut.review.receipts import why_not_writable
from uncut.review.standings import Standings
from uncut.trials.filter import Filters
from uncut.trials.operations import list_trials

# JavaScript and jq read a JSON number of this size exactly.
MAX_SEED = 2**53 - 1


def sharing_a_run(known: Sequence[Queue], runs: Iterable[str | None]) -> list[Queue]:
    wanted = set(runs)
    return [queue for queue in known if not wanted.isdisjoint(queue.runs)]


def draw_sample(
    session: Session, filters: Filters, rate: float, confidence: float, seed: int | None
) -> Sample:
    size = sampling.sample_size(rate, confidence)
    if seed is not None and not 0 <= seed <= MAX_SEED:
        raise UsageError(f"seed must be from 0 to {MAX_SEED}")
    listed = list_trials(session, **filters.given())
    trials = listed.trials
    filters = replace(filters, since=_fixed(filters.since), until=_fixed(filters.until))
    keys = [trial.key for trial in trials]
    runs = sorted({trial.run_id for trial in trials}, key=lambda run: run or "")
    related = sharing_a_run(ledger.queues(session), runs)
    population_sha256 = sampling.fingerprint(keys)
    was_chosen = seed is not None
    if seed is None:
        # Asking again gives no second chance, and asking for more extends the first draw.
        same = (q for q in related if q.population_sha256 == population_sha256)
        first = next((queue for queue in same if not queue.seed_was_chosen), None)
        seed = first.seed if first else secrets.randbelow(10**9)
    identity = msgspec.json.encode([population_sha256, seed, rate, confidence])
    queue = Queue(
        id=hashlib.sha256(identity).hexdigest()[:12],
        created_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        created_by=session.principal.name,
        filters=filters,
        rate=rate,
        confidence=confidence,
        sample_size=size,
        seed=seed,
        seed_was_chosen=was_chosen,
        population=len(keys),
        population_sha256=population_sha256,
        runs=runs,
        keys=sampling.draw(keys, size, seed),
    )
    others = [other.id for other in related if other.id != queue.id]
    was_drawn_before = len(others) < len(related)
    refusal = None if was_drawn_before or not keys else _save(session, queue)
    notes = _notes_on_size(queue)
    if was_drawn_before:
        notes.append("This sample was drawn before, so it is the same queue.")
    if others:
        notes.append(
            f"Reports will also name the other draws from these runs: {', '.join(others)}."
        )
    if refusal:
        notes.append(f"The draw was not saved as a queue, because {refusal}.")
    standings = Standings(session, queue.keys, trials)
    return Sample(
        size,
        rate,
        confidence,
        sampling.arithmetic(rate, confidence),
        len(keys),
        seed,
        queue.id if keys and not refusal else None,
        notes,
        [standings.entry(key) for key in queue.keys],
        listed.housekeeping,
    )


def _fixed(time: str | None) -> str | None:
    """`12h` must mean the same trials tomorrow."""
    return time and iso_time(units.parse_time_ms(time, now_ms(), -1))


def _save(session: Session, queue: Queue) -> str | None:
    if refusal := why_not_writable(session):
        return refusal
    try:
        ledger.add_queue(session, queue)
    except OutcomeError as error:
        return why_not_writable(session, error)
    return None


def _notes_on_size(queue: Queue) -> list[str]:
    if not queue.population:
        return ["No stored trial matches, so nothing was drawn."]
    if queue.population >= queue.sample_size:
        return []
    reach = 1 - (1 - queue.confidence) ** (1 / queue.population)
    return [
        f"The run is smaller than that: all {queue.population:,} matching trials were drawn. "
        f"Finding nothing in them bounds the rate at {reach:.1%}, not at {queue.rate * 100:g}%."
    ]
