"""The way in: a trial's verified records go to a transcript and its coverage."""

import dataclasses
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from uncut.errors import RefusedError
from uncut.otlp.signals import TRACES, Signal
from uncut.transcript import assembly, completion, cuts, dialects, groups, manifest, records, tree
from uncut.transcript.dialects.common import Reading
from uncut.transcript.entries import ModelCall
from uncut.transcript.gaps import gap
from uncut.transcript.histories import Histories
from uncut.transcript.jsontext import decode, fingerprint, plain
from uncut.transcript.messages import Flaw
from uncut.transcript.observations import Observation
from uncut.transcript.turns import Publisher
from uncut.trials.model import Background, Coverage, Gap, Manifest, Note, Source, Step, Turn


class VerifiedRecord(NamedTuple):
    """`data` is an export request that holds one span or log record."""

    signal: Signal
    data: bytes
    ref: str
    stream_id: str
    # False in a stream of records that have no trace id.
    is_traced: bool


@dataclass(frozen=True)
class Transcript:
    turns: list[Turn]
    steps: list[Step]
    background: list[Background]
    manifest: Manifest
    # As far as the records show. `coverage_with` adds what only the store does.
    coverage: Coverage
    dialects: list[str]
    service: str | None
    # From the first time in any record to the last.
    duration_ms: int | None
    # Nothing in it resembles a call or a message. Whether it has ids is the caller's to weigh.
    is_housekeeping: bool
    calls: list[ModelCall] = dataclasses.field(repr=False)
    tools_that_ran: list[dict[str, Any]] = dataclasses.field(repr=False)

    def coverage_with(self, store_gaps: list[Gap]) -> Coverage:
        own = [g for g in self.coverage.gaps if not (store_gaps and g.reason == "no_content")]
        gaps = store_gaps + own
        status = "coverage_incomplete" if gaps else "complete"
        return dataclasses.replace(self.coverage, status=status, gaps=gaps)  # type: ignore[arg-type]


def read_transcript(verified: Iterable[VerifiedRecord]) -> Transcript:
    """Holds one record's bytes at a time."""
    collector = _Collector()
    found = [seen for record in verified if (seen := collector.observe(record))]
    shape = tree.build(found)
    script = assembly.assemble(shape)
    cuts.mark_cuts(shape.observations, script.entries)
    publisher = Publisher(script)
    turns = publisher.turns()
    basis, gaps, notes = completion.check(
        found, collector.streams, len(turns) - 1 if turns else None
    )
    has_ended = not any(item.reason in completion.UNFINISHED for item in gaps)
    found_gaps, found_notes = publisher.findings(shape.observations)
    gaps += found_gaps
    notes += found_notes
    if basis == "inferred":
        gaps += publisher.lost_calls()
    if not gaps and all(turn.role in ("environment", "error") for turn in turns):
        gaps.append(
            gap("no_content", "No record holds a model call, a tool call or other content.")
        )
    if basis == "inferred" and has_ended:
        notes += _unread_results(turns)
    services = (seen.resource.get("service.name") for seen in shape.observations)
    main = [call for call in script.calls if call.reply.place.tool is None]
    made = manifest.build(shape.observations, script.calls, main, has_ended)
    ran = {s.tool_name: s.facts.tools[0] for s in found if s.kind == "tool" and s.facts.tools}
    times = [time for seen in found for time in (seen.start_ns, seen.end_ns) if time]
    status = "coverage_incomplete" if gaps else "complete"
    return Transcript(
        turns,
        publisher.steps(),
        [],
        made,
        Coverage(status, basis, made.final_state_sha256 is not None, gaps, notes),  # type: ignore[arg-type]
        [],
        next((name for name in services if isinstance(name, str)), None),
        (max(times) - min(times)) // 1_000_000 if times else None,
        all(seen.kind == "other" for seen in found),
        script.calls,
        list(ran.values()),
    )


def _unread_results(turns: list[Turn]) -> list[Note]:
    detail = "No model call follows this result. Only a count could show that one was lost."
    spoken = [turn for turn in turns if turn.role in ("user", "assistant", "tool")]
    return [
        Note("ends_on_result", detail, turn.index)
        for turn, following in itertools.zip_longest(spoken, spoken[1:])
        if turn.role == "tool" and turn.step and (following is None or following.depth < turn.depth)
    ]


class _Collector:
    def __init__(self) -> None:
        self._histories = Histories()
        self._resources: dict[bytes, dict[str, Any]] = {}
        self._spans: set[int] = set()
        self.streams: dict[str, bool] = {}

    def observe(self, stored: VerifiedRecord) -> Observation | None:
        complete, source = stored.data, Source(stored.ref, stored.stream_id, "", "")
        self.streams[stored.stream_id] = stored.is_traced
        if stored.signal is TRACES:
            try:
                span = Span.FromString(complete[slice(*records.locate(complete)[1:])])
            except (DecodeError, RefusedError):
                pass
            else:
                if (mark := fingerprint(span.SerializeToString())) in self._spans:
                    return None
                self._spans.add(mark)
        try:
            parts = records.locate(complete)
            taken = stored.signal is TRACES and groups.take(self._histories, complete, *parts[1:])
            place = (taken[0], 0, len(taken[0])) if taken else (complete, parts.start, parts.end)
            record = records.read_record(stored.signal, *place)
            if parts.resource not in self._resources:
                found = records.read_resource(parts.resource)
                self._resources[parts.resource] = {k: plain(v) for k, v in found.items()}
        except RefusedError:
            seen = Observation([source], False, b"", b"", 0, 0, {})
            return _unreadable(seen, complete)
        source.span_id, source.name = record.span_id.hex(), record.name

        def blank() -> Observation:
            times, resource = (record.start_ns, record.end_ns), self._resources[parts.resource]
            return Observation(
                [source], record.is_span, record.span_id, record.parent_id, *times, resource
            )

        seen = blank()
        try:
            dialects.read(Reading(record, seen, self._histories, taken[1] if taken else {}))
        except (RecursionError, RefusedError):  # nested too deeply, or too many fields
            return _unreadable(blank(), complete)
        if not record.is_whole:
            seen.flaws.append(Flaw("unreadable_record", "A record's encoding breaks off."))
        return seen


def _unreadable(seen: Observation, complete: bytes) -> Observation:
    seen.extra["record"] = decode(complete)
    seen.flaws.append(Flaw("unreadable_record", "A record is intact but cannot be taken apart."))
    return seen
