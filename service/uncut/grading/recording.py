"""The operations on stored grades."""

import dataclasses
import re

import msgspec

from uncut.access.tokens import Scope
from uncut.clock import iso_time, now_ms
from uncut.errors import ConflictError, UsageError
from uncut.grading.results import result_of
from uncut.operations import Session, operation
from uncut.sweeps.selection import checked_traces, read_transcript
from uncut.trials.grades import MAX_NAME_CHARACTERS, Grade, grades_of, write_grade
from uncut.trials.operations import get_trial

_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclasses.dataclass
class _Version:
    trace_ids: list[str]
    digest: str


@operation("GET", "/v1/grades/{trial:text}", Scope.READ)
def list_grades(session: Session, trial: str, run: str | None = None) -> list[Grade]:
    """A trial's grades, newest first: the one that counts for each grader and digest."""
    return grades_of(session.archive, session.tenant, get_trial(session, trial, run))


@operation("GET", "/v1/grades", Scope.READ)
def find_grades(
    session: Session, trace_ids: list[str], digest: str, grader_sha256: str | None = None
) -> list[Grade]:
    """The grades of exactly this digest of a selected trial. It reads no transcript."""
    checked_traces(session, trace_ids)
    if grader_sha256 is not None and not _SHA256.fullmatch(grader_sha256):
        raise UsageError("grader_sha256 must be 64 lower-case hex digits")
    found = grades_of(session.archive, session.tenant, _Version(trace_ids, digest), grader_sha256)
    return [grade for grade in found if grade.current]


@operation("POST", "/v1/grade-permissions", Scope.REVIEW)
def check_may_grade(session: Session) -> str:
    """The name under which grades would be stored. Ask before running a costly grader."""
    return session.principal.name


@operation("POST", "/v1/grades", Scope.REVIEW)
def record_grade(session: Session, trace_ids: list[str], grade: Grade) -> Grade:
    """Stores a grade that the caller made. A server refuses a score for an incomplete trial."""
    checked_traces(session, trace_ids)
    _check_form(trace_ids, grade)
    current = True
    if not session.direct:
        trial = read_transcript(session, trace_ids)
        current = trial.digest == grade.digest
        if current and grade.status == "scored" and not trial.is_complete:
            raise ConflictError(f"trial {trial.key} is coverage_incomplete, so it takes no score")
    grade = dataclasses.replace(
        grade,
        graded_at=iso_time(now_ms()),
        graded_by=session.principal.name,
        self_attested=session.direct,
        current=current,
    )
    grade.id = write_grade(session.archive, session.tenant, trace_ids, grade)
    return grade


def _check_form(trace_ids: list[str], grade: Grade) -> None:
    if not (_SHA256.fullmatch(grade.digest) and _SHA256.fullmatch(grade.grader.sha256)):
        raise UsageError("digest and the grader's sha256 must be 64 lower-case hex digits")
    if grade.key != trace_ids[0] or not re.fullmatch("([0-9a-f]{16})?", grade.span_id or ""):
        raise UsageError("key must be the first of trace_ids, and span_id 16 hex digits")
    if not 0 < len(grade.grader.name) <= MAX_NAME_CHARACTERS:
        raise UsageError(f"a grader's name must have 1 to {MAX_NAME_CHARACTERS} characters")
    if (grade.status == "scored") == (grade.score is None):
        raise UsageError("a grade has a score if its status is scored, and only then")
    given = {"label": grade.label, "explanation": grade.explanation, "metadata": grade.metadata}
    if problem := result_of({"score": grade.score or 0, **given}).error:
        raise UsageError(problem.rpartition(", but ")[2])
    try:
        msgspec.json.encode(grade)
    except UnicodeError:
        raise UsageError("a grade's text must be valid Unicode") from None
