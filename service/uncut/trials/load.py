"""Reads one trial from a store."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from uncut.artifacts.archive import Archive, StoredTrace
from uncut.artifacts.controls import parse_trace_id
from uncut.artifacts.grouping import Identity
from uncut.artifacts.layout import Trace
from uncut.clock import iso_time, now_ms
from uncut.errors import NotFoundError, Outcome, OutcomeError, UsageError
from uncut.trials import completion, cuts, manifest, transcript, tree
from uncut.trials.collect import collect
from uncut.trials.entries import ModelCall
from uncut.trials.gaps import fetch_gap, gap
from uncut.trials.model import Coverage, Gap, Note, Trial, Turn
from uncut.trials.resolve import Resolver, first_written_ms, labels_of
from uncut.trials.turns import Publisher

# Of several failures that leave nothing to read, the one to report.
_BY_URGENCY = (Outcome.DENIED, Outcome.UNAVAILABLE, Outcome.CORRUPT, Outcome.MISSING)
Traces = Mapping[Trace, StoredTrace | OutcomeError]


@dataclass
class Loaded:
    trial: Trial
    calls: list[ModelCall]
    # The definitions that tool spans carry, for a dialect whose model calls have none.
    tools_that_ran: list[dict[str, Any]]
    failures: list[OutcomeError]
    is_unreadable: bool
    # When its coverage will change by age alone.
    at_risk_from_ms: int | None

    def readable(self) -> "Loaded":
        if self.is_unreadable and self.failures:
            ranks = {outcome: rank for rank, outcome in enumerate(_BY_URGENCY)}
            raise min(self.failures, key=lambda error: ranks.get(error.outcome, len(ranks)))
        return self


def load_trial(archive: Archive, tenant: str, trial: str, run: str | None = None) -> Trial:
    """Raises `OutcomeError` if none of it can be read. A part that cannot is a gap."""
    return load(archive, tenant, trial, run).trial


def load(archive: Archive, tenant: str, trial: str, run: str | None = None) -> Loaded:
    resolver = Resolver(archive, tenant)
    return _load(archive, resolver, resolver.resolve(trial, run))


def load_traces(archive: Archive, tenant: str, trace_ids: Iterable[str]) -> Trial:
    """The trial that a listing gave these `trace_ids`, without looking for its traces again."""
    ids = [parse_trace_id(text) for text in trace_ids]
    if not ids or None in ids:
        raise UsageError("a trace id is 32 hex digits")
    traces = [Trace(tenant, trace_id) for trace_id in ids if trace_id]
    return _load(archive, Resolver(archive, tenant), traces).trial


def _load(archive: Archive, resolver: Resolver, traces: list[Trace]) -> Loaded:
    loaded = build(archive, {trace: resolver.read(trace) for trace in traces}).readable()
    if loaded.is_unreadable:
        raise NotFoundError(f"the store holds no records of trace {traces[0].id.hex()}")
    return loaded


def build(archive: Archive, traces: Traces) -> Loaded:
    """`traces` are in the order that `resolve` gives."""
    stored = [item for item in traces.values() if isinstance(item, StoredTrace)]
    collected = collect(stored)
    records = collected.observations
    unread: dict[str, tuple[OutcomeError, str | None]] = {}
    for item in traces.values():
        for error in item.errors() if isinstance(item, StoredTrace) else [item]:
            unread[error.detail] = (error, None)
    for ref, error in collected.failures.items():
        unread[error.detail] = (error, unread.get(error.detail, (error, None))[1] or ref)

    shape = tree.build(records)
    script = transcript.assemble(shape)
    cuts.mark_cuts(shape.observations, script.entries)
    publisher = Publisher(script)
    turns = publisher.turns()
    basis, gaps, notes = completion.check(records, stored, len(turns) - 1 if turns else None)
    has_ended = not any(found.reason in completion.UNFINISHED for found in gaps)
    gaps[:0] = [fetch_gap(error, ref) for error, ref in unread.values()]
    found_gaps, found_notes = publisher.findings(shape.observations)
    gaps += found_gaps
    notes += found_notes
    if basis == "inferred":  # a count shows a lost record by itself, and clears a scripted reply
        gaps += publisher.lost_calls()
    if not gaps and all(turn.role in ("environment", "error") for turn in turns):
        gaps.append(
            gap("no_content", "No record holds a model call, a tool call or other content.")
        )
    if basis == "inferred" and has_ended:
        notes += _unread_results(turns)
    at_risk_ms = completion.at_risk_from_ms(stored, records) if basis == "inferred" else None
    gaps += _age_gaps(archive, stored, at_risk_ms)

    hashes = sorted({record.sha256 for item in stored for record in item.records})
    identity = Identity.of(label for item in stored for label in labels_of(item))
    services = (seen.resource.get("service.name") for seen in shape.observations)
    main = [call for call in script.calls if call.reply.place.tool is None]
    found = manifest.build(shape.observations, script.calls, main, has_ended)
    status = "coverage_incomplete" if gaps else "complete"
    trace_ids = [trace.id.hex() for trace in traces]
    trial = Trial(
        trace_ids[0],
        trace_ids,
        identity.trial,
        identity.run,
        next(iter(identity.conversations), None),
        next((name for name in services if isinstance(name, str)), None),
        iso_time(min(filter(None, map(first_written_ms, stored)), default=0)),
        hashlib.sha256(b"".join(hashes)).hexdigest(),
        len(hashes),
        Coverage(status, basis, found.final_state_sha256 is not None, gaps, notes),  # type: ignore[arg-type]
        found,
        publisher.steps(),
        turns,
    )
    failures = [error for error, _ in unread.values()]
    ran = {s.tool_name: s.facts.tools[0] for s in records if s.kind == "tool" and s.facts.tools}
    return Loaded(trial, script.calls, list(ran.values()), failures, not records, at_risk_ms)


def _unread_results(turns: list[Turn]) -> list[Note]:
    """Where an agent or a sub-agent stops on the result of a call that its model made."""
    detail = "No model call follows this result. Only a count could show that one was lost."
    spoken = [turn for turn in turns if turn.role in ("user", "assistant", "tool")]
    return [
        Note("ends_on_result", detail, turn.index)
        for turn, following in itertools.zip_longest(spoken, spoken[1:])
        if turn.role == "tool" and turn.step and (following is None or following.depth < turn.depth)
    ]


def _age_gaps(archive: Archive, stored: list[StoredTrace], at_risk_ms: int | None) -> list[Gap]:
    if at_risk_ms is None or now_ms() < at_risk_ms:
        return []
    holds = [archive.hold_on(item.trace) for item in stored]
    if all(hold and hold.at_ms < at_risk_ms for hold in holds):
        return []
    detail = "The trial began longer ago than its retention, so its first records may be gone."
    return [gap("may_have_expired", detail)]
