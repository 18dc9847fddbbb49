"""The data directory: its lock, and the administrator token kept in it."""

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
