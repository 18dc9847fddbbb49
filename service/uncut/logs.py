"""JSON logs on standard error. They name sizes, ids and causes, never content or tokens."""

import contextlib
import logging
import sys
import threading
import time
import traceback
from collections import Counter
from typing import Any

import structlog
from structlog.typing import EventDict

log: Any = structlog.get_logger()

_REPEAT_SECONDS = 5.0
_lock, _write_lock = threading.Lock(), threading.Lock()
_last_logged: dict[tuple[object, ...], float] = {}
_suppressed: Counter[tuple[object, ...]] = Counter()


class _Lines:
    """A log that cannot be written, as on a full disk, must not fail the work that it describes."""

    def write_line(self, line: str) -> None:
        with _write_lock, contextlib.suppress(OSError):
            sys.stderr.write(line + "\n")

    debug = info = warning = error = critical = exception = write_line


write_line = _Lines().write_line


def configure(level: str = "info") -> None:
    shared: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _exception_without_message,
    ]
    renderer = structlog.processors.JSONRenderer()
    structlog.configure(
        [*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Lines(),
    )
    # Libraries log at WARNING and up only: below that, botocore prints bodies and signatures.
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("urllib3").setLevel(logging.ERROR)


def warn_sparingly(event: str, cause: str, **details: object) -> None:
    """Logs each event, cause and tenant once in a few seconds, with a count of the repeats."""
    key, now = (event, cause, details.get("tenant")), time.monotonic()
    with _lock:
        if now - _last_logged.get(key, -_REPEAT_SECONDS) < _REPEAT_SECONDS:
            _suppressed[key] += 1
            return
        _last_logged[key] = now
        repeats = _suppressed.pop(key, 0)
    log.warning(event, cause=cause, repeats=repeats, **details)


def _exception_without_message(_logger: Any, _method: str, event: EventDict) -> EventDict:
    """An unexpected exception's message may quote content, so only its type and place are kept."""
    info = event.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    if isinstance(error, BaseException):
        frames = traceback.extract_tb(error.__traceback__)
        event["exception"] = type(error).__name__
        event["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return event
