"""Files that survive a power cut."""

import os
import tempfile
from pathlib import Path
from typing import BinaryIO

TEMPORARY_PREFIX = ".tmp-"


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_directories(path: Path) -> None:
    """Like `mkdir -p`, but durable, and private to the user at every level that it makes."""
    if not path.is_dir():
        make_directories(path.parent)
        path.mkdir(0o700, exist_ok=True)
        sync_directory(path.parent)


def write_and_sync(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def write_durably(path: Path, data: bytes) -> None:
    """The file appears whole or not at all, readable by the user alone."""
    descriptor, temporary = tempfile.mkstemp(prefix=TEMPORARY_PREFIX, dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            write_and_sync(file, data)
        Path(temporary).replace(path)
    except OSError:
        Path(temporary).unlink(missing_ok=True)
        raise
    sync_directory(path.parent)
