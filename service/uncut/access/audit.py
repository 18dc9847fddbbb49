"""Who asked for what, and with what outcome: one JSON line each."""

import json
import sys
import threading
from pathlib import Path

from uncut.access.tokens import Principal
from uncut.clock import iso_time, now_ms
from uncut.errors import UsageError


class AuditLog:
    """Goes to the server's log whatever its level, and also to a file if one is named."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._lock = threading.Lock()
        try:
            if path:
                path.touch(0o600)
        except OSError as error:
            raise UsageError(f"audit-log {path} cannot be written: {error.strerror}") from None

    def record(
        self, action: str, principal: Principal | None, outcome: str, **details: object
    ) -> None:
        entry = {
            "event": "audit",
            "level": "info",
            "timestamp": iso_time(now_ms()),
            "action": action,
            "who": principal and principal.name,
            "token_id": principal and principal.token_id,
            "outcome": outcome,
            **details,
        }
        line = json.dumps(entry) + "\n"
        with self._lock:
            sys.stderr.write(line)
            if self._path:
                with self._path.open("a") as file:  # opened each time, so rotation needs no signal
                    file.write(line)
