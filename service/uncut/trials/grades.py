"""Grades as they are stored: one JSON object each, among the notes of the trial's first trace.

    control/notes/<tenant>/<trace>/grades/<grader hash>-<digest>-<Unix ms>-<random>.json

Nothing is overwritten. Of the grades that one grader gave one digest, the newest counts.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import msgspec

from uncut.artifacts import controls
from uncut.artifacts.archive import Archive
from uncut.artifacts.layout import Trace
from uncut.clock import now_ms
from uncut.errors import NotFoundError, Outcome, OutcomeError
from uncut.store import Store

FORMAT_VERSION = 1
MAX_NAME_CHARACTERS = 200
GradeStatus = Literal["scored", "coverage_incomplete", "error"]
_ID = re.compile(r"([0-9a-f]{64})-([0-9a-f]{64})-(\d{13})-[0-9a-f]{8}")


@dataclass(frozen=True)
class GraderIdentity:
    """`sha256` covers the grader's name and code."""

    name: str
    sha256: str


@dataclass
class Grade:
    """What one grader made of one version of a trial. Only a `scored` one has a score."""

    grader: GraderIdentity
    key: str
    digest: str
    status: GradeStatus
    score: float | None = None
    label: str | None = None
    explanation: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    gap_reasons: list[str] = field(default_factory=list)
    trial_id: str | None = None
    run_id: str | None = None
    # The last model call in the trace `key`, to which a backend attaches the grade.
    span_id: str | None = None
    response_id: str | None = None
    id: str = ""
    graded_at: str = ""
    graded_by: str = ""
    # True when it was written with the store's own credentials, so no server checked it.
    self_attested: bool = False
    # Whether `digest` is still the trial's. It is worked out on reading, and never stored.
    current: bool = True


class TrialVersion(Protocol):
    """A `Trial` or a `TrialSummary`."""

    @property
    def trace_ids(self) -> Sequence[str]: ...

    @property
    def digest(self) -> str: ...


def grades_of(
    archive: Archive, tenant: str, trial: TrialVersion, grader_sha256: str | None = None
) -> list[Grade]:
    """The grade that counts for each grader and digest, newest first. Raises `OutcomeError`."""
    found: list[tuple[int, re.Match[str], Trace]] = []
    for trace in _traces(tenant, trial.trace_ids):
        folder = _folder(trace)
        for key, _ in archive.store.list(folder):
            match = _ID.fullmatch(key.removeprefix(folder).removesuffix(".json"))
            if match and grader_sha256 in (None, match[1]):
                archive.check_not_erased(trace)
                found.append((int(match[3]), match, trace))
    newest: dict[tuple[str, str], tuple[Trace, str]] = {}
    for _, match, trace in sorted(found, key=lambda entry: entry[0], reverse=True):
        newest.setdefault((match[1], match[2]), (trace, match[0]))
    grades = [read_grade(archive.store, *place) for place in newest.values()]
    for grade in grades:
        grade.current = grade.digest == trial.digest
    return grades


def read_grade(store: Store, trace: Trace, grade_id: str) -> Grade:
    key = f"{_folder(trace)}{grade_id}.json"
    if not _ID.fullmatch(grade_id) or (stored := store.get(key)) is None:
        raise NotFoundError(f"trace {trace.id.hex()} has no such grade")
    try:
        tree = msgspec.json.decode(stored, type=dict[str, Any])
        if msgspec.convert(tree.get("version"), int) > FORMAT_VERSION:
            detail = f"{key} has format version {tree['version']}. Upgrade Uncut to read it."
            raise OutcomeError(Outcome.UNAVAILABLE, "newer_format", detail)
        return msgspec.convert(tree | {"id": grade_id}, Grade)
    except (msgspec.DecodeError, UnicodeDecodeError):
        detail = f"The grade {key} cannot be read. Delete it, and grade the trial again."
        raise OutcomeError(Outcome.CORRUPT, "bad_format", detail) from None


def write_grade(archive: Archive, tenant: str, trace_ids: Sequence[str], grade: Grade) -> str:
    """Returns the grade's id. Raises `erased`, and leaves nothing, if any of the traces is."""
    store, traces = archive.store, _traces(tenant, trace_ids)
    grade_id = f"{grade.grader.sha256}-{grade.digest}-{now_ms():013d}-{os.urandom(4).hex()}"
    key = f"{_folder(Trace(tenant, bytes.fromhex(grade.key)))}{grade_id}.json"
    tree = {"version": FORMAT_VERSION, **msgspec.to_builtins(grade)}
    del tree["current"], tree["id"]
    for trace in traces:
        archive.check_not_erased(trace)
    store.put(key, msgspec.json.encode(tree))
    # An erasure writes its tombstone and then sweeps, so it either sees this grade or is seen here.
    for trace in traces:
        if tombstone := controls.read_mark(store, trace.control_key(controls.TOMBSTONES)):
            store.purge(key)
            raise controls.erased(tombstone)
    return grade_id


def _traces(tenant: str, trace_ids: Sequence[str]) -> list[Trace]:
    return [Trace(tenant, bytes.fromhex(trace_id)) for trace_id in trace_ids]


def _folder(trace: Trace) -> str:
    return trace.notes_prefix + "grades/"
