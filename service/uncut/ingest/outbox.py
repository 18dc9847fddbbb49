"""What was acknowledged and has not yet reached the store or the backend.

Objects and batches share one sequence of ids, and a request's objects come before its batches.
So a batch may leave exactly when no object with a lower id is still waiting.
"""

import contextlib
import sqlite3
import threading
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uncut.clock import now_ms
from uncut.errors import BusyError, UsageError
from uncut.files import make_directories, sync_directory, write_and_sync
from uncut.ingest.emitter import Batch
from uncut.logs import log, warn_sparingly
from uncut.metrics import Metrics
from uncut.otlp.signals import METRICS, SIGNALS, Signal

_VERSION = 1
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA secure_delete = FAST;
    CREATE TABLE IF NOT EXISTS upload (
        id INTEGER PRIMARY KEY, received_ms INTEGER, size INTEGER, key TEXT, file TEXT, data BLOB
    );
    CREATE TABLE IF NOT EXISTS forward (
        id INTEGER PRIMARY KEY, received_ms INTEGER, size INTEGER,
        signal TEXT, records INTEGER, suspect INTEGER, data BLOB
    );
    CREATE INDEX IF NOT EXISTS forward_by_signal ON forward (signal, id);
    PRAGMA user_version = {_VERSION};
"""
# SQLite would write a large object twice, a page at a time.
_LARGEST_INLINE_BYTES = 256 << 10
_ROW_OVERHEAD_BYTES = 200
_SPARE_PAGES = 4096
UPLOAD, FORWARD = "upload", "forward"


class Upload(NamedTuple):
    id: int
    key: str
    data: bytes


class Outbox:
    def __init__(self, directory: Path, max_bytes: int, metrics: Metrics) -> None:
        self._spool = directory / "spool"
        self._max_bytes, self._metrics = max_bytes, metrics
        self._lock = threading.RLock()
        self._refused_at_bytes = max_bytes
        self.has_uploads = threading.Event()
        self.has_batches = {signal: threading.Event() for signal in SIGNALS.values()}
        # Signals whose backend is failing or far behind. Only their batches may be shed.
        self.lagging: set[Signal] = set()
        make_directories(self._spool)
        path = directory / "outbox.sqlite"
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            if self._value("PRAGMA user_version") > _VERSION:
                raise UsageError(f"{path} was written by a later release of Uncut; run that one")
            self._db.executescript(_SCHEMA)
            queues = (UPLOAD, FORWARD)
            self._bytes = {q: self._value(f"SELECT total(size) FROM {q}") for q in queues}
            self._next_id = 1 + max(self._value(f"SELECT max(id) FROM {q}") or 0 for q in queues)
        except sqlite3.Error as error:
            raise UsageError(f"the outbox {path} cannot be opened: {error}") from None
        in_use = {name for (name,) in self._db.execute("SELECT file FROM upload")}
        self._unlink([file.name for file in self._spool.iterdir() if file.name not in in_use])

        metrics.outbox_limit.set(max_bytes)
        for queue in queues:
            self._publish(queue)

    def _publish(self, queue: str) -> None:
        self._metrics.outbox_bytes.labels(queue).set_function(lambda: self._bytes[queue])
        self._metrics.outbox_age.labels(queue).set_function(lambda: self._oldest_seconds(queue))

    def waiting_bytes(self, queue: str) -> int:
        return int(self._bytes[queue])

    def check_room(self) -> None:
        """Refuses before the work is done, when nothing has drained since the last refusal."""
        if sum(self._bytes.values()) >= self._refused_at_bytes and not self.lagging:
            raise BusyError("the outbox is full")

    def commit(self, objects: Sequence[tuple[str, bytes]], batches: Sequence[Batch]) -> None:
        """Returns once all of it is on disk. Raises `BusyError`, having kept none of it."""
        files: list[str] = []
        try:
            uploads = [self._upload_row(key, data, files) for key, data in objects]
            if files:
                sync_directory(self._spool)
            forwards = [
                (len(data) + _ROW_OVERHEAD_BYTES, signal.name, records, suspect, data)
                for signal, data, records, suspect in batches
            ]
            sizes = [sum(row[0] for row in rows) for rows in (uploads, forwards)]
            with self._lock:
                self._make_room(sum(sizes))
                with self._db:
                    self._insert("upload VALUES (?, ?, ?, ?, ?, ?)", uploads)
                    self._insert("forward VALUES (?, ?, ?, ?, ?, ?, ?)", forwards)
                self._bytes[UPLOAD] += sizes[0]
                self._bytes[FORWARD] += sizes[1]
        except (BusyError, OSError, sqlite3.Error) as error:
            self._unlink(files)
            if isinstance(error, BusyError):
                raise
            warn_sparingly("outbox_write_failed", type(error).__name__, detail=str(error))
            raise BusyError("the outbox cannot be written; its disk may be full") from None
        (self.has_uploads if objects else self.has_batches[METRICS]).set()

    def uploads(self, after_id: int, max_count: int, max_bytes: int) -> list[Upload]:
        query = "SELECT size, id, key, file, data FROM upload WHERE id > ? ORDER BY id LIMIT ?"
        uploads = []
        for _, row_id, key, file, data in self._rows(max_bytes, query, after_id, max_count):
            try:
                uploads.append(
                    Upload(row_id, key, (self._spool / file).read_bytes() if file else data)
                )
            except FileNotFoundError:
                # Waiting would stop all forwarding for ever. Its refs will answer "missing".
                log.error("data_lost", detail=f"{self._spool / file} was deleted", key=key)
                self.uploaded([row_id])
                self.has_uploads.set()
        return uploads

    def uploaded(self, ids: Sequence[int]) -> None:
        self._unlink([file for file in self._remove(UPLOAD, "file", ids) if file])
        for event in self.has_batches.values():
            event.set()

    def released(self, signal: Signal, max_bytes: int) -> list[tuple[int, Batch]]:
        """The oldest batches whose refs all resolve."""
        rows = self._released(signal, max_bytes, "records, suspect, data")
        return [(i, Batch(signal, data, count, bool(bad))) for _, i, count, bad, data in rows]

    def forwarded(self, ids: Sequence[int]) -> None:
        self._remove(FORWARD, "records", ids)

    def _upload_row(self, key: str, data: bytes, files: list[str]) -> tuple[Any, ...]:
        size = len(data) + _ROW_OVERHEAD_BYTES
        if len(data) <= _LARGEST_INLINE_BYTES:
            return size, key, None, data
        files.append(uuid.uuid4().hex)
        # No rename is needed: until its row is committed, a file is only litter.
        with (self._spool / files[-1]).open("wb") as file:
            write_and_sync(file, data)
        return size, key, files[-1], None

    def _insert(self, target: str, rows: Sequence[tuple[Any, ...]]) -> None:
        first, received_ms = self._next_id, now_ms()
        self._next_id += len(rows)
        numbered = [(row_id, received_ms, *row) for row_id, row in enumerate(rows, first)]
        self._db.executemany(f"INSERT INTO {target}", numbered)

    def _make_room(self, size: int) -> None:
        """An empty outbox takes any request, or one larger than the budget could never get in."""

        def excess() -> int:
            used = sum(self._bytes.values())
            return int(used and max(used + size - self._max_bytes, 0))

        for signal in [signal for signal in SIGNALS.values() if signal in self.lagging]:
            while excess() and (rows := self._released(signal, excess(), "records")):
                shed = sum(self._remove(FORWARD, "records", [row[1] for row in rows]))
                self._metrics.records.labels(signal.name, "shed").inc(shed)
                advice = "`uncut resend` sends spans and log records again from the store"
                warn_sparingly("forward_queue_shed", signal.name, records=shed, detail=advice)
        if excess():
            self._refused_at_bytes = sum(self._bytes.values())
            raise BusyError("the outbox is full")
        self._refused_at_bytes = self._max_bytes

    def _released(self, signal: Signal, max_bytes: int, columns: str) -> list[Any]:
        query = f"SELECT size, id, {columns} FROM forward WHERE signal = ? AND id < ? ORDER BY id"
        with self._lock:
            waiting = None if signal is METRICS else self._value("SELECT min(id) FROM upload")
            return self._rows(max_bytes, query, signal.name, waiting or self._next_id)

    def _rows(self, max_bytes: int, query: str, *arguments: object) -> list[Any]:
        """Leading rows, each starting with its size, up to `max_bytes` but at least one."""
        rows: list[Any] = []
        with self._lock, contextlib.closing(self._db.execute(query, arguments)) as cursor:
            for row in cursor:
                max_bytes -= row[0]
                if rows and max_bytes < 0:
                    break
                rows.append(row)
        return rows

    def _remove(self, queue: str, column: str, ids: Sequence[int]) -> list[Any]:
        """Deletes the rows that are still there, and returns `column` of each."""
        with self._lock:
            with self._db:
                rows = list(self._take(queue, column, ids))
            self._bytes[queue] -= sum(size for size, _ in rows)
            if (
                not any(self._bytes.values())
                and self._value("PRAGMA freelist_count") > _SPARE_PAGES
            ):
                self._db.executescript("PRAGMA incremental_vacuum")
        return [value for _, value in rows]

    def _take(self, queue: str, column: str, ids: Sequence[int]) -> Iterator[Any]:
        for start in range(0, len(ids), 500):
            some = ids[start : start + 500]
            where = f"FROM {queue} WHERE id IN ({','.join('?' * len(some))})"
            yield from self._db.execute(f"SELECT size, {column} {where}", some).fetchall()
            self._db.execute(f"DELETE {where}", some)

    def _oldest_seconds(self, queue: str) -> float:
        with self._lock:
            oldest_ms = self._value(f"SELECT received_ms FROM {queue} ORDER BY id LIMIT 1")
        return max(now_ms() - oldest_ms, 0) / 1000 if oldest_ms else 0.0

    def _value(self, query: str) -> Any:
        rows = self._db.execute(query).fetchall()
        return rows[0][0] if rows else None

    def _unlink(self, files: Sequence[str]) -> None:
        for file in files:
            (self._spool / file).unlink(missing_ok=True)
