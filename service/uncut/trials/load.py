"""Reads one trial from a store."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from uncut.artifacts.archive import Archive, StoredTrace
from uncut.artifacts.controls import parse_trace_id
from uncut.artifacts.identity import Identity
from uncut.artifacts.layout import NEVER, Trace
from uncut.clock import iso_time, now_ms
from uncut.errors import NotFoundError, Outcome, OutcomeError, UsageError
from uncut.transcript.gaps import fetch_gap, gap
from uncut.transcript.reading import Transcript, read_transcript
from uncut.trials.model import Gap, Trial
from uncut.trials.resolve import Resolver, first_written_ms, labels_of
from uncut.trials.verifying import verified_records

# Of several failures that leave nothing to read, the one to report.
_BY_URGENCY = (Outcome.DENIED, Outcome.UNAVAILABLE, Outcome.CORRUPT, Outcome.MISSING)
Traces = Mapping[Trace, StoredTrace | OutcomeError]


@dataclass
class Loaded:
    trial: Trial
    transcript: Transcript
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


def load_listed(archive: Archive, tenant: str, key: str, trace_ids: Iterable[str]) -> Trial:
    return load_traces(archive, tenant, trace_ids)


def read_share(archive: Archive, tenant: str, key: str, stream: Trace) -> StoredTrace:
    return archive.read_trace(stream)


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
    records = [record for item in stored for record in item.records]
    failed: dict[str, OutcomeError] = {}
    transcript = read_transcript(verified_records(records, failed))
    unread: dict[str, tuple[OutcomeError, str | None]] = {}
    for item in traces.values():
        for error in item.errors() if isinstance(item, StoredTrace) else [item]:
            unread[error.detail] = (error, None)
    for ref, error in failed.items():
        unread[error.detail] = (error, unread.get(error.detail, (error, None))[1] or ref)
    is_inferred = transcript.coverage.basis == "inferred"
    at_risk_ms = _at_risk_from_ms(stored, transcript.duration_ms) if is_inferred else None
    store_gaps = [fetch_gap(error, ref) for error, ref in unread.values()]
    store_gaps += _age_gaps(archive, stored, at_risk_ms)

    hashes = sorted({record.sha256 for record in records})
    identity = Identity.of(label for item in stored for label in labels_of(item))
    trace_ids = [trace.id.hex() for trace in traces]
    trial = Trial(
        trace_ids[0],
        trace_ids,
        identity.trial,
        identity.run,
        next(iter(identity.conversations), None),
        transcript.service,
        iso_time(min(filter(None, map(first_written_ms, stored)), default=0)),
        hashlib.sha256(b"".join(hashes)).hexdigest(),
        len(hashes),
        transcript.coverage_with(store_gaps),
        transcript.manifest,
        transcript.steps,
        transcript.turns,
        transcript.background,
        transcript.dialects,
    )
    failures = [error for error, _ in unread.values()]
    return Loaded(trial, transcript, failures, len(failed) == len(records), at_risk_ms)


def _at_risk_from_ms(traces: list[StoredTrace], duration_ms: int | None) -> int | None:
    """From when records of the trial's start may have expired and left no sign."""
    names = [segment.name for stored in traces for segment in stored.segments]
    names = [name for name in names if name.expires_ms != NEVER]
    if not names or duration_ms is None:
        return None
    # Only the length is taken from the sender's clock, so an old trial can be imported.
    began_ms = max(name.written_ms for name in names) - duration_ms
    first = min(names, key=lambda name: name.written_ms)
    # A chain stays open for a tenth of the retention at most, and all of it expires together.
    retention_ms = (first.expires_ms - first.written_ms) * 10 // 11
    return began_ms + retention_ms if began_ms < first.written_ms else None


def _age_gaps(archive: Archive, stored: list[StoredTrace], at_risk_ms: int | None) -> list[Gap]:
    if at_risk_ms is None or now_ms() < at_risk_ms:
        return []
    holds = [archive.hold_on(item.trace) for item in stored]
    if all(hold and hold.at_ms < at_risk_ms for hold in holds):
        return []
    detail = "The trial began longer ago than its retention, so its first records may be gone."
    return [gap("may_have_expired", detail)]
