"""The data directory: its lock, the administrator token, and the store that it belongs with."""

import contextlib
import os
import re
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from uncut.access.tokens import new_secret
from uncut.errors import UsageError
from uncut.files import make_directories, write_durably


def claim_data_dir(path: Path) -> BaseFileLock:
    """The lock lasts as long as the process, however that ends, if the result is kept."""
    lock = FileLock(path / "lock", blocking=False, mode=0o600)
    try:
        make_directories(path)
        lock.acquire()
    except Timeout:
        raise UsageError(f"data-dir {path} is in use by another Uncut") from None
    except OSError as error:
        raise UsageError(f"data-dir {path} cannot be used: {error.strerror}") from None
    return lock


def admin_token(data_dir: Path) -> tuple[str, Path | None]:
    """The token, and the file that holds it if it was generated."""
    if token := os.environ.get("UNCUT_TOKEN", "").strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError("UNCUT_TOKEN may hold only printable ASCII, with no spaces")
        return token, None
    path = data_dir / "token"
    if not path.exists() or not path.read_text().strip():
        write_durably(path, new_secret().encode() + b"\n")
    return path.read_text().strip(), path


class StoreNote:
    """Which store the outbox's segments continue. They point into ones that it already has."""

    def __init__(self, data_dir: Path, location: str, has_uploads: bool) -> None:
        self._path, self._location = data_dir / "store-location", location
        noted = self._path.read_text() if self._path.exists() else None
        if has_uploads and noted not in (None, location):
            raise UsageError(
                f"the outbox holds uploads that belong in {noted}, and store is now {location}. "
                f"Start once with the old store, or delete {self._path} if its objects were moved"
            )
        self._is_noted = noted == location
        self._probed = data_dir / "store-probed"
        self._was_probed = self._probed.exists() and self._probed.read_text() == location

    @property
    def has_written(self) -> bool:
        """Whether this store has ever taken a write from this data directory."""
        return self._is_noted or self._was_probed

    def started(self) -> None:
        if not self._is_noted:
            self._path.unlink(missing_ok=True)

    def probed(self) -> None:
        if not self.has_written:
            with contextlib.suppress(OSError):  # a full disk must not look like a failing store
                write_durably(self._probed, self._location.encode())

    def uploaded(self) -> None:
        """Until something has reached a store, a mistyped one can still be corrected."""
        if not self._is_noted:
            write_durably(self._path, self._location.encode())
            self._is_noted = True
