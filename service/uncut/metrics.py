"""The Prometheus metrics of one server. All series but a new tenant's exist from start-up."""

import itertools
from collections.abc import Iterable
from importlib.metadata import version
from typing import TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from uncut.errors import OUTCOMES

_SIGNALS = ("traces", "logs", "metrics")
_REQUEST_RESULTS = ("accepted", "busy", "too_large", "malformed", "unsupported", "denied", "error")
_FORWARD_RESULTS = (
    "accepted",
    "partial",
    "too_large",
    "rejected",
    "throttled",
    "unauthorized",
    "unavailable",
)
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
STORE_OPERATIONS = ("put", "get", "list", "delete")
_M = TypeVar("_M", Counter, Gauge, Histogram)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        release = version("uncut")
        self._gauge("build_info", "The running release.", version=[release]).labels(release).set(1)

        self.requests = self._counter(
            "requests", "OTLP requests.", signal=_SIGNALS, result=_REQUEST_RESULTS
        )
        self.request_seconds = self._histogram(
            "request_duration_seconds", "Time to answer an OTLP request.", signal=_SIGNALS
        )
        self.received_bytes = self._counter(
            "received_bytes", "Accepted OTLP, as uncompressed protobuf.", signal=_SIGNALS
        )
        self.records = self._counter(
            "records",
            "Spans, log records and metrics: accepted, and what became of them.",
            signal=_SIGNALS,
            result=("accepted", "forwarded", "rejected", "shed", "withheld", "erased"),
        )
        self.truncated_records = self._counter(
            "truncated_records", "Records that were cut to fit the limits.", signal=_SIGNALS[:2]
        )
        self.redacted_records = self._counter(
            "redacted_records", "Records in which a secret was masked.", signal=_SIGNALS[:2]
        )
        self.memory_bytes = self._gauge("request_memory_bytes", "Request bytes now in memory.")

        self.outbox_bytes = self._gauge(
            "outbox_bytes", "Bytes waiting in the outbox.", queue=("upload", "forward")
        )
        self.outbox_age = self._gauge(
            "outbox_oldest_age_seconds", "Age of the oldest entry.", queue=("upload", "forward")
        )
        self.outbox_limit = self._gauge("outbox_limit_bytes", "The value of --max-outbox-bytes.")
        self.outbox_damaged = self._counter(
            "outbox_damaged", "Entries that were lost to damage.", queue=("upload", "forward")
        )
        self.outbox_rebuilds = self._counter("outbox_rebuilds", "Repairs of a damaged database.")
        self.tenant_bytes = self._gauge(
            "tenant_upload_bytes", "Bytes of a tenant that wait for the store.", tenant=()
        )
        self.tenant_age = self._gauge(
            "tenant_upload_age_seconds", "Age of a tenant's oldest upload.", tenant=()
        )
        self.upload_failures = self._counter(
            "tenant_upload_failures", "Rounds in which an upload of a tenant failed.", tenant=()
        )

        self.store_calls = self._counter(
            "store_calls",
            "Calls to the store.",
            operation=STORE_OPERATIONS,
            result=("ok", "denied", "unavailable"),
        )
        self.store_seconds = self._histogram(
            "store_call_duration_seconds",
            "Time of one store call, or of one round of parallel uploads.",
            operation=STORE_OPERATIONS,
        )
        self.stored_bytes = self._counter("stored_bytes", "Bytes written to the store.")

        self.forward_requests = self._counter(
            "forward_requests",
            "Requests to the backend.",
            signal=_SIGNALS,
            result=_FORWARD_RESULTS,
        )
        self.forward_seconds = self._histogram(
            "forward_duration_seconds", "Time of one request to the backend.", signal=_SIGNALS
        )
        self.forwarded_bytes = self._counter(
            "forwarded_bytes", "Uncompressed bytes that the backend accepted.", signal=_SIGNALS
        )

        self.fetches = self._counter("artifact_fetch", "Fetches by outcome.", outcome=(), reason=())
        for outcome, codes in OUTCOMES.items():
            for reason in codes.reasons:
                self.fetches.labels(outcome, reason)
        self.fetch_memory_bytes = self._gauge("fetch_memory_bytes", "Bytes that fetches claim.")
        self.fetch_seconds = self._histogram("artifact_fetch_duration_seconds", "Time to fetch.")

    def _counter(self, name: str, text: str, **labels: Iterable[str]) -> Counter:
        return _with_series(Counter(name, text, labels, "uncut", registry=self.registry), labels)

    def _gauge(self, name: str, text: str, **labels: Iterable[str]) -> Gauge:
        return _with_series(Gauge(name, text, labels, "uncut", registry=self.registry), labels)

    def _histogram(self, name: str, text: str, **labels: Iterable[str]) -> Histogram:
        histogram = Histogram(name, text, labels, "uncut", registry=self.registry, buckets=_SECONDS)
        return _with_series(histogram, labels)


def _with_series(metric: _M, labels: dict[str, Iterable[str]]) -> _M:
    for values in itertools.product(*labels.values()) if labels else ():
        metric.labels(*values)
    return metric
