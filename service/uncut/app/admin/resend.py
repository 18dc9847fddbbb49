"""Refills a backend from the store, with the refs that the records had the first time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from uncut.access.tokens import Scope
from uncut.artifacts.archive import StoredRecord
from uncut.errors import Outcome, OutcomeError, RefusedError, UsageError
from uncut.ingest.backends import open_backend
from uncut.ingest.delivery import Courier
from uncut.ingest.emitter import Batch, Emission, Emitter
from uncut.metrics import Metrics
from uncut.operations import Session, operation
from uncut.otlp import envelope
from uncut.otlp.outline import Allowance
from uncut.otlp.signals import Signal
from uncut.otlp.views import RecordView

_PATIENCE_SECONDS = 30


@dataclass
class Resent:
    sent: int = 0
    rejected: int = 0
    # Segments and records that could not be read, by outcome. Expired and erased ones are not.
    unreadable: dict[str, int] = field(default_factory=dict)

    def note(self, error: OutcomeError) -> None:
        if error.outcome not in (Outcome.EXPIRED, Outcome.ERASED):
            self.unreadable[error.outcome] = self.unreadable.get(error.outcome, 0) + 1


@operation("POST", "/v1/resend", Scope.ADMIN)
def resend(session: Session, since_ms: int, until_ms: int | None = None) -> Resent:
    """Bounds and forwards again the spans and log records that arrived in a span of time."""
    output = session.output
    if not (output and output.forward):
        raise UsageError("there is no backend to resend to: set forward")
    emitter, report = Emitter(output), Resent()
    courier = Courier(open_backend(output.forward), Metrics(), _PATIENCE_SECONDS)
    waiting: dict[tuple[Signal, bool], list[Batch]] = {}
    sizes: dict[tuple[Signal, bool], int] = {}

    def flush(lane: tuple[Signal, bool]) -> None:
        batches, _ = waiting.pop(lane), sizes.pop(lane)
        rejected = courier.deliver(batches)
        report.sent += len(batches) - rejected
        report.rejected += rejected

    for record in _received(session, range(since_ms, until_ms or 2**62), report):
        try:
            batch = _bound_again(emitter, record)
        except OutcomeError as error:
            report.note(error)
            continue
        except RefusedError:
            report.rejected += 1
            continue
        lane = (batch.signal, batch.suspect)
        if sizes.get(lane, 0) + len(batch.data) > output.limits.max_forward_bytes:
            flush(lane)
        waiting.setdefault(lane, []).append(batch)
        sizes[lane] = sizes.get(lane, 0) + len(batch.data)
    for lane in list(waiting):
        flush(lane)
    return report


def _received(session: Session, period: range, report: Resent) -> Iterator[StoredRecord]:
    archive = session.archive
    for trace, names in (entry for t in session.tenants() for entry in archive.traces(t)):
        if not (wanted := [name for name in names if name.written_ms in period]):
            continue
        try:
            stored = archive.read_trace(trace, wanted)
        except OutcomeError as error:
            report.note(error)
            continue
        for name, failure in stored.failures.items():
            if name.written_ms in period:
                report.note(failure)
        yield from (item for item in stored.records if item.segment.name.written_ms in period)


def _bound_again(emitter: Emitter, stored: StoredRecord) -> Batch:
    name, allowance = stored.segment.name, Allowance()
    records = envelope.split(stored.read())
    if len(records) != 1:
        raise OutcomeError(Outcome.CORRUPT, "bad_format", "A stored record is not one record.")
    emission = Emission(emitter, stored.signal, name.trace.tenant, allowance)
    pending = emission.bound(RecordView(stored.signal, records[0], allowance))
    emission.stamp(name, [(stored.index, pending, stored.sha256)])
    return emission.batches()[0]
