"""Grades many trials side by side. Each grade is stored as soon as it is made."""

import dataclasses
import os
import statistics
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

from uncut.errors import Outcome, OutcomeError, UsageError
from uncut.grading.graders import Grader, GraderFunction, open_grader
from uncut.grading.recording import check_may_grade, find_grades, record_grade
from uncut.grading.results import GraderResult
from uncut.sweeps.selection import Caller, Chosen, Selection, plan_sweep, read_transcript
from uncut.trials.grades import Grade, GraderIdentity, GradeStatus
from uncut.trials.model import Trial

DEFAULT_TIMEOUT_SECONDS = 600.0


@dataclass
class GradeReport:
    """`mean` is over the scored trials alone. `reused` counts scores of an earlier sweep."""

    grader: GraderIdentity
    trials: int
    scored: int = 0
    coverage_incomplete: int = 0
    errors: int = 0
    erased: int = 0
    reused: int = 0
    # Not reached, because the sweep was stopped.
    remaining: int = 0
    mean: float | None = None
    grades: list[Grade] = field(default_factory=list)
    # Streams that match the selection and are no trials, so were left out.
    housekeeping: int = 0


def grade(
    source: Caller,
    grader: str | GraderFunction,
    selection: Selection | None = None,
    *,
    jobs: int | None = None,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    regrade: bool = False,
    version: str | None = None,
    depends_on: Sequence[str | os.PathLike[str]] = (),
    stop: threading.Event | None = None,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
    on_output: Callable[[str], object] = lambda text: None,
) -> GradeReport:
    """Grades each selected trial that this grader has not yet scored as it now is.

    `grader` is a function of a `Trial`, or text as `uncut grade` takes it. A function's
    scores are reused only under a `version`. Setting `stop` ends the sweep once the trials under
    way are stored.
    """
    if (jobs is not None and jobs < 1) or timeout_seconds <= 0:
        raise UsageError("jobs and the timeout must be above zero")
    opened = open_grader(grader, [Path(path) for path in depends_on], version)
    opened.on_output = on_output
    source.call(check_may_grade)
    plan = source.call(plan_sweep, selection or Selection())
    chosen = plan.trials
    sweep = _Sweep(source, opened, timeout_seconds, regrade, stop or threading.Event())
    on_progress(0, len(chosen))
    with ThreadPoolExecutor(jobs or max(4, os.cpu_count() or 1), "grade") as pool:
        try:
            futures = [pool.submit(sweep.visit, item) for item in chosen]
            done = 0
            for future in as_completed(futures):
                done += future.result() is not None
                on_progress(done, len(chosen))
        except Exception:
            pool.shutdown(cancel_futures=True)  # what is under way may have cost money
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            opened.close()
    return _report(opened.identity, [future.result() for future in futures], plan.housekeeping)


@dataclass
class _Visit:
    """`grade` is None for a trial that was erased meanwhile."""

    grade: Grade | None
    is_reused: bool = False


@dataclass
class _Sweep:
    source: Caller
    grader: Grader
    timeout_seconds: float
    regrade: bool
    stop: threading.Event

    def visit(self, chosen: Chosen) -> _Visit | None:
        if self.stop.is_set():
            return None
        try:
            return self._visit(chosen)
        except OutcomeError as error:
            if error.outcome is not Outcome.ERASED:
                raise
            return _Visit(None)

    def _visit(self, chosen: Chosen) -> _Visit | None:
        earlier = self._earlier(chosen)
        if earlier and earlier.status == "scored" and chosen.status == "complete":
            return _Visit(earlier, is_reused=True)
        trial = self.source.call(read_transcript, chosen.trace_ids, chosen.key)
        if (trial.digest, trial.content_digest) != (chosen.digest, chosen.content_digest):
            earlier = self._earlier(trial)
        if not trial.is_complete:
            made = self._grade(trial, "coverage_incomplete", GraderResult())
            if earlier and earlier.status == made.status:
                return _Visit(earlier)
            # What a store failed to give says nothing lasting about the trial.
            if not trial.record_count or {"denied", "unavailable"} & set(made.gap_reasons):
                return _Visit(None if "erased" in made.gap_reasons else made)
        elif earlier and earlier.status == "scored":
            return _Visit(earlier, is_reused=True)
        else:
            result = self.grader.judge(trial, self.timeout_seconds)
            self.grader.code.check_unchanged()
            if self.grader.is_closed and result.error:
                return None
            made = self._grade(trial, "error" if result.error else "scored", result)
        return _Visit(self.source.call(record_grade, chosen.trace_ids, made))

    def _earlier(self, trial: Chosen | Trial) -> Grade | None:
        if self.regrade or trial.digest is None:
            return None
        version = (trial.digest, self.grader.identity.sha256, trial.content_digest)
        found = self.source.call(find_grades, trial.trace_ids, *version, trial.key)
        return found[0] if found else None

    def _grade(self, trial: Trial, status: GradeStatus, result: GraderResult) -> Grade:
        made = Grade(self.grader.identity, trial.key, trial.digest, status, **vars(result))
        replies = (
            (source.span_id, step.response_id)
            for step in reversed(trial.steps)
            for source in trial.turns[step.turn].sources
            if source.trace_id == trial.trace_ids[0] and len(source.span_id) == 16
        )
        span_id, response_id = next(replies, (None, None))
        return dataclasses.replace(
            made,
            content_digest=trial.content_digest,
            gap_reasons=trial.summary().gap_reasons,
            trial_id=trial.trial_id,
            run_id=trial.run_id,
            span_id=span_id,
            response_id=response_id,
        )


def _report(
    identity: GraderIdentity, visits: list[_Visit | None], housekeeping: int
) -> GradeReport:
    made = [visit for visit in visits if visit]
    grades = [visit.grade for visit in made if visit.grade]
    scores = [item.score for item in grades if item.score is not None]
    return GradeReport(
        identity,
        trials=len(visits),
        scored=len(scores),
        coverage_incomplete=sum(item.status == "coverage_incomplete" for item in grades),
        errors=sum(item.status == "error" for item in grades),
        erased=len(made) - len(grades),
        reused=sum(visit.is_reused for visit in made),
        remaining=len(visits) - len(made),
        mean=statistics.mean(scores) if scores else None,
        grades=grades,
        housekeeping=housekeeping,
    )
