"""Who asked for what, and with what outcome: one JSON line each."""

import json
import threading
from pathlib import Path

from uncut.access.tokens import Principal
from uncut.clock import iso_time, now_ms
from uncut.errors import UsageError
from uncut.logs import warn_sparingly, write_line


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
        line = json.dumps(entry)
        write_line(line)
        if self._path:
            try:
                # Opened each time, so that rotating it needs no signal.
                with self._lock, self._path.open("a") as file:
                    file.write(line + "\n")
            except OSError as error:
                warn_sparingly("audit_log_failed", str(error.strerror), path=str(self._path))
