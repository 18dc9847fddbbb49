"""The outbox's SQLite file: its schema, and how it is checked, scrubbed and replaced."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from uncut.errors import UsageError
from uncut.files import sync_directory, write_durably
from uncut.ingest.outbox import pages
from uncut.ingest.outbox.rows import Row
from uncut.logs import log

# A new version must also change the schema, which is what tells it from a flipped bit.
VERSION = 2
# `by_stream` repeats what names a row, in other pages, so that a destroyed row can be reported.
_SCHEMA = f"""
    PRAGMA page_size = {pages.PAGE_BYTES};
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA secure_delete = ON;
    CREATE TABLE waiting (
        id INTEGER PRIMARY KEY, checksum INTEGER, lane TEXT, kind TEXT, tenant TEXT,
        stream_id BLOB, received_ms INTEGER, size INTEGER, key TEXT, file TEXT,
        records INTEGER, suspect INTEGER, data BLOB
    );
    CREATE INDEX by_lane ON waiting (kind, lane);
    CREATE INDEX by_stream ON waiting (stream_id, tenant, kind, id, key, file, records);
    PRAGMA user_version = {VERSION};
"""
_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA secure_delete = ON;
"""
INSERT = f"INSERT OR REPLACE INTO waiting VALUES ({', '.join('?' * len(Row._fields))})"
_SPARE_PAGES = 1024
_NOT_DAMAGE = ("FULL", "IOERR", "CANTOPEN", "BUSY", "LOCKED", "NOMEM", "PERM")


def is_damage(error: sqlite3.Error) -> bool:
    """A flipped bit can also show as a missing column, undecodable text or a read-only file."""
    return getattr(error, "sqlite_errorname", "_").split("_")[1] not in _NOT_DAMAGE


class Database:
    """Not safe to share between threads without a lock."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / "outbox.sqlite"
        self._log = directory / "outbox.sqlite-wal"
        self._kept_log = directory / "outbox.sqlite-kept"  # a damaged log, until it is salvaged
        self._successor = directory / "outbox.next"
        self._connection: sqlite3.Connection | None = None

    @property
    def connection(self) -> sqlite3.Connection:
        if self._connection is None:
            self._finish_replacing()
            self._connection = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
            try:
                self._connection.executescript(_SETTINGS)
            except sqlite3.Error:
                self.close()
                raise
            except UnicodeDecodeError:  # of an error message that quotes the schema
                self.close()
                raise sqlite3.DatabaseError("the schema is malformed") from None
        return self._connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def value(self, query: str, *arguments: object) -> Any:
        found = self.connection.execute(query, arguments).fetchall()
        return found[0][0] if found else None

    def rows(self, where: str, *arguments: object) -> Iterator[Row]:
        query = f"SELECT * FROM waiting {where}"
        with contextlib.closing(self.connection.execute(query, arguments)) as cursor:
            for values in cursor:
                if len(values) != len(Row._fields) or not (row := Row._make(values)).is_intact:
                    raise sqlite3.DatabaseError("a row fails its checksum")
                yield row

    def read_log(self) -> bytes:
        """Call it before `close`, which deletes the log even if a part of it was unreadable."""
        self._finish_replacing()
        for path in (self._kept_log, self._log):
            with contextlib.suppress(FileNotFoundError):
                return path.read_bytes()
        return b""

    def version(self) -> int:
        """Raises `sqlite3.Error` if the number is damaged, and `UsageError` if it is too new."""
        version: int = self.value("PRAGMA user_version")
        if version <= VERSION:
            return version
        query = "SELECT sql FROM sqlite_master ORDER BY name"
        with contextlib.closing(sqlite3.connect(":memory:")) as ours:
            schema = ours.executescript(_SCHEMA).execute(query).fetchall()
        if self.connection.execute(query).fetchall() == schema:
            raise sqlite3.DatabaseError("the format number is not that of the schema")
        raise UsageError(f"{self.path} was written by a later release of Uncut; run that one")

    def check_log(self, written: bytes) -> None:
        """Raises `sqlite3.Error` on damage. `written` is the log before the database was opened."""
        _, recovered, _ = self.connection.execute("PRAGMA wal_checkpoint").fetchone()
        commits = [frame.position for frame in pages.committed_frames(written) if frame.is_commit]
        # A crash can tear the last commit, which was then never acknowledged, but no other.
        if len(commits) > 1 and recovered < commits[-2]:
            write_durably(self._kept_log, written)
        elif commits and recovered < commits[-1] and not self._kept_log.exists():
            detail = "harmless if a crash tore it; if the disk damaged it, one request may be lost"
            log.warning("outbox_commit_dropped", detail=detail)
        if self._kept_log.exists():
            raise sqlite3.DatabaseError("the write-ahead log has commits past a damaged frame")

    def check(self) -> None:
        """Finds the damage that no query trips over, such as a row that an index has lost."""
        if self.value("PRAGMA integrity_check(1)") != "ok":
            raise sqlite3.DatabaseError("the integrity check failed")

    def scrub(self) -> None:
        """Leaves no byte of a deleted row in the database or its log."""
        is_empty = not self.value("SELECT max(id) FROM waiting")
        if is_empty and self.value("PRAGMA freelist_count") > _SPARE_PAGES:
            self.connection.executescript("PRAGMA incremental_vacuum")
        if self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise OSError("another program is reading the outbox")
        self.close()  # or its cache would write the wiped bytes back
        pages.wipe_unused_space(self.path)

    @contextlib.contextmanager
    def replacement(self, rows: Iterable[Row]) -> Iterator["Database"]:
        """A new database of these rows, which takes this one's place when the block ends."""
        draft = Database(self.path.parent)
        draft.path = self.path.with_suffix(".draft")
        try:
            for leftover in self.path.parent.glob(draft.path.name + "*"):
                leftover.unlink()
            draft._connection = sqlite3.connect(draft.path)
            draft.connection.executescript(_SCHEMA)
            with draft.connection:
                draft.connection.executemany(INSERT, rows)
                yield draft
            draft.close()
            self.close()
            draft.path.replace(self._successor)
        finally:
            draft.close()
            draft.path.unlink(missing_ok=True)
        self._finish_replacing()

    def _finish_replacing(self) -> None:
        """The old log must never meet the new file, nor go before the new file is safe."""
        if self._successor.exists():
            sync_directory(self.path.parent)
            for companion in self.path.parent.glob(self.path.name + "-*"):
                companion.unlink()
            sync_directory(self.path.parent)
            self._successor.replace(self.path)
            sync_directory(self.path.parent)
