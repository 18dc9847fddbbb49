"""Archives and bounds one OTLP request, then hands both results to one commit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from uncut.artifacts.chains import Chains
from uncut.artifacts.layout import Trace
from uncut.clock import now_ms
from uncut.errors import BusyError
from uncut.ingest.emitter import Batch, Emission, Emitter, Pending
from uncut.ingest.streams import Share, sort_into_streams
from uncut.otlp import envelope
from uncut.otlp.envelope import Record
from uncut.otlp.outline import Allowance
from uncut.otlp.signals import METRICS, Signal

# Takes the store's new objects and the backend's requests. It keeps all of them, or raises.
Commit = Callable[[Sequence[tuple[str, bytes]], Sequence[Batch]], None]


class BrokenChainError(BusyError):
    """From a commit: an earlier segment of one of these chains is lost, so they must end."""


class Accepted(NamedTuple):
    records: int
    truncated: int
    traces: list[Trace]
    redacted: int = 0
    erased: int = 0  # records that were dropped, because their stream is erased


class Pipeline:
    """Safe to call from several threads. Without an emitter it only archives."""

    def __init__(
        self,
        retention_ms: int | None,
        emitter: Emitter | None,
        commit: Commit,
        is_erased: Callable[[Trace], bool] = lambda _: False,
    ) -> None:
        self._chains = Chains(retention_ms)
        self._emitter, self._commit, self._is_erased = emitter, commit, is_erased

    def accept(self, tenant: str, signal: Signal, body: bytes) -> Accepted:
        """`body` is a protobuf export request. Raises `RefusedError`."""
        records = envelope.split(body)
        if signal is METRICS:
            if records and self._emitter:
                self._commit((), self._pass_on(self._emitter, body, records))
            return Accepted(len(records), 0, [])
        del body  # the records are copies, and a request may be huge
        if not records:
            return Accepted(0, 0, [])

        allowance = Allowance()
        emission = Emission(self._emitter, signal, tenant, allowance) if self._emitter else None
        if emission:
            emission.screen(records)
        by_id = sort_into_streams(signal, records, allowance, emission.bound if emission else None)
        shares = {Trace(tenant, stream_id): share for stream_id, share in by_id.items()}
        erased = sum(
            len(shares.pop(trace).parts) for trace in list(filter(self._is_erased, shares))
        )
        if shares:
            try:
                self._archive(signal, shares, emission)
            except BrokenChainError:
                self._archive(signal, shares, emission)  # a failed commit has ended its chains
        truncated = emission.truncated_count if emission else 0
        redacted = emission.redacted_count if emission else 0
        return Accepted(len(records), truncated, list(shares), redacted, erased)

    def _archive(
        self, signal: Signal, shares: dict[Trace, Share[Pending]], emission: Emission | None
    ) -> None:
        objects: list[tuple[str, bytes]] = []
        with self._chains.borrow(shares.keys()) as borrowed:
            received_ms = now_ms()
            for trace, share in shares.items():
                chain = self._chains.current(borrowed, trace, received_ms)
                sealed = chain.append(trace, signal, share.parts, share.labels, received_ms)
                objects += sealed.objects
                if emission:
                    indexes = range(len(share.prepared))
                    emission.stamp(
                        sealed.name, zip(indexes, share.prepared, sealed.sha256s, strict=True)
                    )
            self._commit(objects, emission.batches() if emission else ())

    @staticmethod
    def _pass_on(emitter: Emitter, body: bytes, metrics: list[Record]) -> list[Batch]:
        if (masked := emitter.bounder.mask_metrics(body)) is not body:
            body, metrics = masked, envelope.split(masked)
        if len(body) <= emitter.bounder.limits.max_forward_bytes:
            return [Batch(METRICS, body, len(metrics))]
        return list(emitter.pack(METRICS, metrics))
