"""`uncut.trial(...)`: makes a run provable at its source, on top of opentelemetry-sdk."""

import concurrent.futures
import contextlib
import json
import signal
import subprocess
import threading
import traceback
import uuid
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from opentelemetry import logs, trace
from opentelemetry.context import Context
from opentelemetry.sdk.logs import LoggerProvider, LogRecordProcessor, ReadWriteLogRecord
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider

from uncut.artifacts.labels import MAX_LABEL_BYTES

_PREFIX = "uncut.source."
_lock = threading.Lock()
_current: ContextVar["RunningTrial | None"] = ContextVar("uncut_trial", default=None)
_by_trace: dict[int, "RunningTrial"] = {}
_prepared: weakref.WeakSet[TracerProvider | LoggerProvider] = weakref.WeakSet()


class RunningTrial:
    """What `with uncut.trial(...) as trial` gives."""

    span: trace.Span

    def __init__(self, stamp: dict[str, str]) -> None:
        self._stamp = stamp
        self._span_count = self._log_count = 0
        self._trace_ids: set[int] = set()
        self._is_open = True

    @property
    def trace_id(self) -> str:
        """Names this trial to `uncut show` and `Reader.trial`."""
        return trace.format_trace_id(self.span.get_span_context().trace_id)

    def record_final_state(self, state: object) -> None:
        """Records how the run left its environment: text, such as a diff, or any JSON value."""
        if not self._is_open:
            raise RuntimeError("record the final state inside the `with` block")
        self.span.set_attribute(_PREFIX + "final_state", _as_text(state))


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    # The exporter would leave out a value that holds a lone surrogate, and not say so.
    return text.encode(errors="backslashreplace").decode()


class _SpanCounter(SpanProcessor):
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        with _lock:
            running = _by_trace.get(span.context.trace_id) or _current.get()
            if running is None or not running._is_open:
                return
            # A span of some other trace that was already under way is not this trial's.
            if span.parent is not None and span.context.trace_id not in running._trace_ids:
                return
            running._trace_ids.add(span.context.trace_id)
            _by_trace[span.context.trace_id] = running
            running._span_count += 1
        span.set_attributes(running._stamp)


class _LogCounter(LogRecordProcessor):
    def on_emit(self, log_record: ReadWriteLogRecord) -> None:
        with _lock:
            if running := _by_trace.get(log_record.log_record.trace_id or 0):
                running._log_count += 1

    def enabled(self, **_: Any) -> bool:
        """Counting is no reason to make a record that no exporter wants."""
        return False

    def shutdown(self, timeout_millis: float = 30_000, **_: Any) -> None:
        pass

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


@contextlib.contextmanager
def trial(
    trial_id: str | int,
    run: str | None = None,
    *,
    commit: str | None = None,
    data_version: str | None = None,
    environment: Mapping[str, object] | None = None,
    tracer_provider: TracerProvider | None = None,
    logger_provider: LoggerProvider | None = None,
    flush: bool = True,
) -> Iterator[RunningTrial]:
    """Runs the block as one trial, in a trace of its own.

    Lifts the SDK's limits, puts the ids on every span, and ends with a span that counts the
    trial's spans and log records. `commit` defaults to the HEAD of the working directory's Git
    repository. The providers default to the global ones; if there is no tracer provider, both are
    set up to export over OTLP/HTTP. `flush` waits at the end until all is exported.
    """
    attempt_id = uuid.uuid4().hex
    given = {
        _PREFIX + "trial_id": _checked_id("trial_id", trial_id),
        _PREFIX + "attempt_id": attempt_id,
        _PREFIX + "data_version": data_version,
        "vcs.ref.head.revision": commit or _head_commit(),
    }
    if run is None:  # a trial id alone would not join the traces that the block starts
        given[_PREFIX + "conversation_id"] = attempt_id
    else:
        given[_PREFIX + "run_id"] = _checked_id("run", run)
    running = RunningTrial({key: _as_text(v) for key, v in given.items() if v is not None})
    providers = _prepare(tracer_provider, logger_provider)
    described = {
        f"{_PREFIX}environment.{key}": v if isinstance(v, int | float) else _as_text(v)
        for key, v in (environment or {}).items()
    }
    outer = trace.get_current_span().get_span_context()
    token = _current.set(running)
    running.span = span = (
        providers[0]
        .get_tracer("uncut")
        .start_span(
            "trial", Context(), attributes=described, links=[trace.Link(outer)] * outer.is_valid
        )
    )
    if not span.get_span_context().trace_flags.sampled:
        message = "the SDK is disabled or its sampler left this trial out, so it is not recorded"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    try:
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            yield running
    except BaseException as error:
        span.record_exception(error)
        span.set_status(trace.StatusCode.ERROR, type(error).__name__)
        if _is_interruption(error):
            span.set_attribute(_PREFIX + "interrupted", type(error).__name__)
        raise
    finally:
        _current.reset(token)
        _close(running)
        for provider in providers if flush else ():
            if provider:
                provider.force_flush()


def _is_interruption(error: BaseException) -> bool:
    """Whether the run was stopped from outside. One that crashed has come to its own end."""
    if isinstance(error, SystemExit) and error.code in (None, 0):
        handlers = {getattr(signal.getsignal(s), "__code__", None) for s in signal.valid_signals()}
        return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, concurrent.futures.CancelledError) or not isinstance(error, Exception)


def _close(running: RunningTrial) -> None:
    with _lock:
        running._is_open = False
        for trace_id in running._trace_ids:
            _by_trace.pop(trace_id, None)
    running.span.set_attribute(_PREFIX + "span_count", running._span_count)
    running.span.set_attribute(_PREFIX + "log_count", running._log_count)
    running.span.end()


def _checked_id(name: str, value: str | int) -> str:
    text = _as_text(str(value))
    if value is None or not 0 < len(text.encode()) <= MAX_LABEL_BYTES:
        raise ValueError(f"{name} must be 1 to {MAX_LABEL_BYTES} bytes of text")
    return text


def _head_commit() -> str | None:
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        found = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return found.stdout.strip()


def _prepare(
    tracers: TracerProvider | None, loggers: LoggerProvider | None
) -> tuple[TracerProvider, LoggerProvider | None]:
    with _lock:
        if tracers is None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            _set_up_export(loggers is None)
        found, logging = (
            tracers or trace.get_tracer_provider(),
            loggers or logs.get_logger_provider(),
        )
        if not isinstance(found, TracerProvider):
            raise TypeError("uncut.trial() needs opentelemetry-sdk's TracerProvider")
        if found not in _prepared:
            _prepared.add(found)
            _lift(found._span_limits)
            found.add_span_processor(_SpanCounter())
        if not isinstance(logging, LoggerProvider):
            return found, None
        if logging not in _prepared:
            _prepared.add(logging)
            _lift(logging._log_record_limits)
            logging.add_log_record_processor(_LogCounter())
        return found, logging


def _lift(limits: object) -> None:
    """The SDK takes limits only at construction, but its tracers all share this one object."""
    for name in vars(limits):
        if name.startswith("max_"):
            setattr(limits, name, None)


def _set_up_export(with_logs: bool) -> None:
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # Small batches, since each span holds a whole history and the exporter drops one over 64 MiB.
    batching: dict[str, Any] = {"max_export_batch_size": 8, "schedule_delay_millis": 1000}
    tracers = TracerProvider()
    tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), **batching))
    trace.set_tracer_provider(tracers)
    if with_logs and not isinstance(logs.get_logger_provider(), LoggerProvider):
        loggers = LoggerProvider()
        loggers.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(), **batching))
        logs.set_logger_provider(loggers)
