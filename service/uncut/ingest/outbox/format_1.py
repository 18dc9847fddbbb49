"""Reads an outbox of format 1, which had a table for each queue and no checksums."""

import itertools
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from uncut.artifacts.layout import TENANT_PATTERN, Pointer, SegmentName
from uncut.artifacts.refs import Ref
from uncut.errors import UncutError
from uncut.ingest.emitter import Batch
from uncut.ingest.outbox.rows import Row
from uncut.otlp import envelope
from uncut.otlp.signals import METRICS, SIGNALS

UPLOAD_COLUMNS, FORWARD_COLUMNS = 6, 7
_REF = re.compile(rf"uncut1\.{TENANT_PATTERN}\.[\w-]{{104}}".encode())


def migrated_rows(connection: sqlite3.Connection) -> Iterator[Row]:
    """Uploads come first, so each request waits for all that its stream has queued."""
    uploads = map(upload_row, connection.execute("SELECT * FROM upload ORDER BY id"))
    requests = map(_request_rows, connection.execute("SELECT * FROM forward ORDER BY id"))
    rows = itertools.chain(uploads, itertools.chain.from_iterable(requests))
    for row_id, row in enumerate(rows, 1):
        if row is None:
            raise sqlite3.DatabaseError("a row of format 1 cannot be read")
        yield row.numbered(row_id)


def upload_row(values: Sequence[Any]) -> Row | None:
    _, received_ms, size, key, file, data = values
    if not (SegmentName.from_key(str(key)) or Pointer.from_key(str(key))):
        return None
    return Row.of_object(key, data or b"", received_ms)._replace(size=size, file=file or "")


def _request_rows(values: Sequence[Any]) -> Sequence[Row | None]:
    """A request of format 1 mixed streams. The last ref in each record names its segment."""
    _, received_ms, _, name, count, suspect, data = values
    by_segment = defaultdict(list)
    try:
        if (signal := SIGNALS[name]) is METRICS:
            return [Row.of_batch(Batch(signal, data, count), received_ms)]
        for record in envelope.split(data):
            by_segment[Ref.parse(_REF.findall(record.data)[-1].decode()).segment].append(record)
    except (LookupError, UncutError):
        return [None]
    return [
        Row.of_batch(Batch(signal, envelope.join(some), len(some), suspect, segment), received_ms)
        for segment, some in by_segment.items()
    ]
