"""The sweeps as methods of what `uncut.open` returns."""

import os
from collections.abc import Sequence
from datetime import datetime
from typing import IO, Any, TypedDict, Unpack

from uncut.errors import UsageError
from uncut.formats.export import Exported, Format, export
from uncut.formats.importing import Imported, import_files, parse_retention
from uncut.grading import sweep
from uncut.grading.graders import GraderFunction
from uncut.grading.grades import Grade
from uncut.grading.recording import list_grades
from uncut.sweeps import search
from uncut.sweeps.matching import Query
from uncut.sweeps.selection import Caller, Selection
from uncut.trials.model import Status, Trial, TrialSummary


class TrialFilters(TypedDict, total=False):
    run: str
    trial_id: str
    service: str
    model: str
    since: str | datetime
    until: str | datetime
    coverage: Status


class Choice(TrialFilters, total=False):
    """The fields of a `Selection`."""

    trials: Sequence[str | Trial | TrialSummary]
    shard: str


class Sweeps:
    def __init__(self, source: Caller) -> None:
        self._source = source

    def grep(self, query: str | Query, **choice: Unpack[Choice]) -> search.SearchResult:
        """No match proves absence only if the result's `incomplete` is empty."""
        return search.grep(self._source, query, _selection(choice))

    def grade(
        self,
        grader: str | GraderFunction,
        *,
        jobs: int | None = None,
        timeout_seconds: float = sweep.DEFAULT_TIMEOUT_SECONDS,
        regrade: bool = False,
        depends_on: Sequence[str | os.PathLike[str]] = (),
        **choice: Unpack[Choice],
    ) -> sweep.GradeReport:
        """`grader` is a function of a `Trial`, or text as `uncut grade` takes it."""
        return sweep.grade(
            self._source,
            grader,
            _selection(choice),
            jobs=jobs,
            timeout_seconds=timeout_seconds,
            regrade=regrade,
            depends_on=depends_on,
        )

    def grades(self, trial: str | Trial | TrialSummary, run: str | None = None) -> list[Grade]:
        """Newest first. One that is not `current` judged the trial before more records arrived."""
        return self._source.call(list_grades, trial_key(trial), run)

    def export(
        self,
        output: str | os.PathLike[str] | IO[bytes],
        format: Format | None = None,
        **choice: Unpack[Choice],
    ) -> Exported:
        """`format` follows the name of `output` unless given."""
        return export(self._source, output, _selection(choice), format)

    def import_files(
        self, *files: str | os.PathLike[str], retention: str | None = None
    ) -> Imported:
        """Imports all that can be read. Check the result's `problems` for the rest."""
        return import_files(self._source, files, parse_retention(retention))


def trial_key(trial: str | Trial | TrialSummary) -> str:
    return trial if isinstance(trial, str) else trial.key


def _selection(choice: Choice) -> Selection:
    trials = choice.pop("trials", None)
    if trials is not None and not trials:  # which must not come to mean every trial
        raise UsageError("trials is empty; leave it out to take all that match")
    plain: dict[str, Any] = {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in choice.items()
    }
    named = [trials] if isinstance(trials, str) else trials or ()
    return Selection([trial_key(trial) for trial in named], **plain)
