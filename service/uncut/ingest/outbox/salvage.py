"""Finds what a damaged database still holds, and names what it has lost."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uncut.artifacts.layout import Pointer, SegmentName
from uncut.clock import now_ms
from uncut.ingest.outbox import format_1, pages
from uncut.ingest.outbox.rows import FREE, HELD, UPLOAD, Row
from uncut.otlp.signals import METRICS, SIGNALS

_BY_LANE = [str, str, int]
_BY_STREAM = [bytes, str, str, int, str, str, int, int]


class Salvage:
    """Take all of `rows` first: the other members describe what that found."""

    def __init__(self, path: Path, log: bytes, spool_sizes: dict[str, int]) -> None:
        self._path, self._log, self._spool_sizes = path, log, spool_sizes
        self._intact: set[int] = set()
        self._in_lanes: set[int] = set()
        self._named: set[int] = set()
        self.lost: list[Row] = []
        # Format 1 cannot show which uploads are gone, so none of its requests is safe to send.
        self.requests_of_format_1 = 0

    def rows(self) -> Iterator[Row]:
        remains: dict[int, Any] = {}
        for row_id, values in pages.surviving_cells(self._path, self._log):
            if row_id is None:
                continue
            if row := self._decode(row_id, values):
                self._intact.add(row_id)
                yield row
            elif values:
                remains[row_id] = values[-1]
        for row_id, values in pages.surviving_cells(self._path, self._log):
            types = list(map(type, values)) if row_id is None else []
            if types == _BY_LANE:
                self._in_lanes.add(values[-1])
            elif types == _BY_STREAM and values[3] == values[-1] and values[3] not in self._named:
                self._named.add(values[3])
                if values[3] not in self._intact:
                    yield from self._restore(values, remains.get(values[3]))

    @property
    def knows_every_loss(self) -> bool:
        """Whether one of the two indexes is whole enough to vouch for that."""
        if not (self._intact or self._named):
            return False
        names_all = self._named >= self._intact and len(self._named) >= len(self._in_lanes)
        return names_all or self._in_lanes == self._intact

    def _decode(self, row_id: int, values: list[Any]) -> Row | None:
        if len(values) == format_1.UPLOAD_COLUMNS:
            upload = format_1.upload_row(values)
            return upload and upload.numbered(row_id)
        self.requests_of_format_1 += len(values) == format_1.FORWARD_COLUMNS
        if len(values) != len(Row._fields) or not (row := Row(row_id, *values[1:])).is_intact:
            return None
        if row.kind == UPLOAD:  # the checksum does not cover the lane
            return row._replace(lane=row.tenant)
        return row._replace(lane=FREE if row.lane == FREE or row.kind == METRICS.name else HELD)

    def _restore(self, named: list[Any], remains: object) -> Iterator[Row]:
        """A pointer is empty and a spooled segment is in its file, so their names are enough."""
        stream_id, tenant, kind, row_id, key, file, records, _ = named
        if kind == UPLOAD and (
            Pointer.from_key(key) or (file in self._spool_sizes and SegmentName.from_key(key))
        ):
            row = Row.of_object(key, b"", now_ms())
            size = row.size + self._spool_sizes.get(file, 0)
            yield row._replace(size=size, file=file).numbered(row_id)
        else:
            kind, data = kind if kind in SIGNALS else UPLOAD, remains
            row = Row(row_id, 0, "", kind, tenant, stream_id, 0, 0, key, "", records, 0, b"")
            self.lost.append(row._replace(data=data) if isinstance(data, bytes) else row)
