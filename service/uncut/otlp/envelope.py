"""Takes an export request apart into records, and packs records into requests.

All three signals nest alike: request > resource group > scope group > record.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from uncut.errors import TooLargeError
from uncut.otlp.wire import Field, delimited, fields, header, tag

MAX_RECORDS = 100_000
MAX_ENVELOPE_FIELDS = 1_000_000
# Each record is hashed with its own copy of its resource and scope.
MAX_REPEATED_ORIGIN_BYTES = 1 << 30

GROUP = SUBJECT = tag(1)  # a request's groups; a group's resource or scope
MEMBER = tag(2)  # a resource group's scope groups; a scope group's records
SCHEMA_URL = tag(3)
# Two groups and a record, each with a tag and a length of up to five bytes.
FRAMING_BYTES = 18


class Shell(NamedTuple):
    """What a resource or scope group holds beside its members, as encoded fields."""

    before: bytes
    after: bytes

    @classmethod
    def of(cls, data: bytes, group_fields: list[Field]) -> "Shell":
        others = [field for field in group_fields if field[0] != MEMBER]
        return cls(
            b"".join([data[start:end] for kind, start, _, end in others if kind == SUBJECT]),
            b"".join([data[start:end] for kind, start, _, end in others if kind != SUBJECT]),
        )


class Origin:
    """The resource and scope of a record. Records of one scope group share one instance."""

    __slots__ = ("resource", "scope", "size", "tail")

    def __init__(self, resource: Shell, scope: Shell) -> None:
        self.resource, self.scope = resource, scope
        self.tail = scope.after + resource.after
        self.size = len(resource.before) + len(scope.before) + len(self.tail)

    def around(self, members_length: int) -> tuple[bytes, bytes, bytes, bytes, bytes]:
        """What makes encoded members a whole request: four parts before them and one after."""
        (resource, after_resource), (scope, after_scope) = self.resource, self.scope
        scope_length = len(scope) + members_length + len(after_scope)
        inner = header(MEMBER, scope_length)
        length = len(resource) + len(inner) + scope_length + len(after_resource)
        return header(GROUP, length), resource, inner, scope, self.tail


class Record(NamedTuple):
    origin: Origin
    data: bytes

    def complete_parts(self) -> tuple[bytes, ...]:
        """Joined, these are a request holding only this record, whose data is the last but one.

        They are not joined here because a large resource is shared by all of its records.
        """
        member = header(MEMBER, len(self.data))
        outer, resource, inner, scope, tail = self.origin.around(len(member) + len(self.data))
        return outer, resource, inner, scope, member, self.data, tail


def split(body: bytes) -> list[Record]:
    """Every record of a request, byte for byte."""
    records: list[Record] = []
    walked = repeated = 0

    def open_group(group: Field) -> tuple[Shell, list[Field]]:
        nonlocal walked
        found = fields(body, group[2], group[3])
        walked += len(found) + 1
        if walked > MAX_ENVELOPE_FIELDS:
            raise TooLargeError(f"a request may hold {MAX_ENVELOPE_FIELDS:,} groups and records")
        return Shell.of(body, found), [field for field in found if field[0] == MEMBER]

    for resource_group in fields(body, 0, len(body)):
        if resource_group[0] != GROUP:
            continue
        resource, scope_groups = open_group(resource_group)
        for scope_group in scope_groups:
            scope, members = open_group(scope_group)
            if len(records) + len(members) > MAX_RECORDS:
                raise TooLargeError(f"a request may hold {MAX_RECORDS:,} records")
            repeated += len(members) * sum(map(len, (*resource, *scope)))
            if repeated > MAX_REPEATED_ORIGIN_BYTES:
                raise TooLargeError("resource and scope bytes times records may come to 1 GiB")
            if members:
                origin = Origin(resource, scope)
                records += [Record(origin, body[start:end]) for _, _, start, end in members]
    return records


def join(records: Iterable[Record]) -> bytes:
    """One request holding the records in order."""
    parts: list[bytes] = []
    for origin, group in groupby(records, lambda record: record.origin):
        members = b"".join([delimited(MEMBER, record.data) for record in group])
        *head, tail = origin.around(len(members))
        parts += (*head, members, tail)
    return b"".join(parts)


def batches(records: Iterable[Record], max_bytes: int) -> Iterator[list[Record]]:
    """Runs of records that join to at most `max_bytes`. A larger record goes alone."""
    batch: list[Record] = []
    size = 0
    for record in records:
        cost = len(record.data) + FRAMING_BYTES // 3
        if not batch or batch[-1].origin is not record.origin:
            cost += record.origin.size + FRAMING_BYTES
        if batch and size + cost > max_bytes:
            yield batch
            batch, size = [], 0
            cost = len(record.data) + record.origin.size + FRAMING_BYTES
        batch.append(record)
        size += cost
    if batch:
        yield batch
