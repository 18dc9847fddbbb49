"""`uncut grade` and `uncut grades`."""

import contextlib
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from uncut.app.target import Target
from uncut.cli.backend import direct_session
from uncut.cli.output import echo, echo_json, echo_table, json_option
from uncut.cli.output_options import output_options
from uncut.cli.parameters import EXISTING_FILE, duration_ms
from uncut.cli.sweep_options import (
    INCOMPLETE_EXIT_CODE,
    progress,
    say,
    say_left_out,
    selection_options,
    take_selection,
    trial_name,
)
from uncut.cli.target import pass_target
from uncut.cli.trial_options import run_option
from uncut.units import counted

if TYPE_CHECKING:
    from uncut.grading.sweep import GradeReport
    from uncut.trials.grades import Grade

_LISTED_GRADES = 30
_DETAIL_CHARACTERS = 100
_FORWARDED_AT_ONCE = 1000


@click.command()
@click.argument("grader")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 1024),
    help="Trials to grade at once.  [default: one for each core, at least 4]",
)
@click.option(
    "--timeout", type=duration_ms("10ms"), default="10m", show_default=True, help="For one trial."
)
@click.option("--regrade", is_flag=True, help="Grade again what this grader has already scored.")
@click.option(
    "--depends-on",
    type=EXISTING_FILE,
    multiple=True,
    help="A file that is part of the grader, such as its prompt. Repeat it for more.",
)
@click.option(
    "--send",
    is_flag=True,
    help="Send the grades to the backend as gen_ai.evaluation.result. Typing --forward implies it.",
)
@selection_options
@json_option
@pass_target
@output_options
def grade(
    target: Target,
    grader: str,
    jobs: int | None,
    timeout: int,
    regrade: bool,
    depends_on: tuple[Path, ...],
    send: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Grade trials and store the grades. Run it again to resume.

    GRADER is module:function, file.py:function, a command in quotes that reads a trial's JSON on
    standard input, or test-config-edits. It runs here, also with --server. It gives a number, a
    bool, or an object with score, label and explanation.

    The exit code is 1 if the grader failed on a trial, or else 3 if a trial was incomplete.
    """
    from uncut.grading.forwarding import GradeName, forward_grades
    from uncut.grading.sweep import grade

    selection = take_selection(options)
    send |= (
        click.get_current_context().get_parameter_source("forward") is ParameterSource.COMMANDLINE
    )
    if session := direct_session(target, options, create=False):
        target.session = session
    if send:
        target.call(forward_grades, [])  # fails now if there is no backend
    with _stopping_gently() as stop, progress() as advance:
        report = grade(
            target,
            grader,
            selection,
            jobs=jobs,
            timeout_seconds=timeout / 1000,
            regrade=regrade,
            depends_on=depends_on,
            stop=stop,
            on_progress=advance,
            on_output=lambda text: say(text.rstrip("\n")),
        )
    echo_json(report) if as_json else _print_report(report)
    say_left_out(report.housekeeping)
    if report.remaining:
        say(f"Stopped with {counted(report.remaining, 'trial')} to go. Run it again to resume.")
        sys.exit(128 + signal.SIGINT)
    rejected = 0
    if send:
        names = [GradeName(item.key, item.id) for item in report.grades if item.id]
        starts = range(0, len(names), _FORWARDED_AT_ONCE)
        parts = [target.call(forward_grades, names[at : at + _FORWARDED_AT_ONCE]) for at in starts]
        sent, rejected = sum(part.sent for part in parts), sum(part.rejected for part in parts)
        say(f"Sent {counted(sent, 'grade')}. The backend rejected {rejected:,}.")
    if report.errors or rejected:
        sys.exit(1)
    sys.exit(INCOMPLETE_EXIT_CODE if report.coverage_incomplete else 0)


@contextlib.contextmanager
def _stopping_gently() -> Iterator[threading.Event]:
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        # Not through sys.stderr, whose lock the interrupted code may hold.
        os.write(2, b"\nFinishing the trials under way. Ctrl-C again abandons them.\n")

    before = {
        number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _print_report(report: "GradeReport") -> None:
    # Failures first, and then the rarest results, which are the ones worth a look.
    results = Counter((item.status, item.label or item.score) for item in report.grades)
    ordered = sorted(
        report.grades,
        key=lambda item: (item.status != "error", results[item.status, item.label or item.score]),
    )
    if ordered:
        rows = [[trial_name(item), *_result(item)] for item in ordered[:_LISTED_GRADES]]
        echo_table(["TRIAL", "STATUS", "SCORE", "LABEL", "DETAIL"], rows)
        if len(ordered) > _LISTED_GRADES:
            echo(f"and {len(ordered) - _LISTED_GRADES:,} more, which --json lists")
        echo()
    identity = report.grader
    echo(f"{identity.name} ({identity.sha256[:12]}) on {counted(report.trials, 'trial')}:")
    labels = Counter(item.label for item in report.grades if item.label).most_common(8)
    details = [f"mean {report.mean:.4g}"] if report.mean is not None else []
    details += [f"{count:,} {label}" for label, count in labels]
    reused = f" ({report.reused:,} by an earlier sweep)" if report.reused else ""
    echo(f"  {report.scored:,} scored{reused}{': ' * bool(details)}{', '.join(details)}")
    echo(f"  {report.coverage_incomplete:,} coverage_incomplete, not scored")
    echo(f"  {counted(report.errors, 'error')} of the grader, not scored")
    if report.erased:
        echo(f"  {report.erased:,} erased meanwhile")


def _result(item: "Grade") -> list[str]:
    whole = (item.error or item.explanation or ", ".join(item.gap_reasons)).strip()
    if item.withheld:
        whole = "(the grader's words expired with the trial)"
    detail = whole.partition("\n")[0][:_DETAIL_CHARACTERS]
    score = "" if item.score is None else f"{item.score:g}"
    return [item.status, score, item.label or "", detail + " …" * (detail != whole)]


@click.command()
@click.argument("trial")
@run_option
@json_option
@pass_target
def grades(target: Target, trial: str, run: str | None, as_json: bool) -> None:
    """List a trial's grades. A stale one judged another version of its transcript."""
    from uncut.grading.recording import list_grades

    found = target.call(list_grades, trial, run)
    if as_json:
        echo_json(found)
        return
    rows = [
        [
            f"{item.grader.name} ({item.grader.sha256[:12]})",
            item.graded_at,
            "current" if item.current else "stale",
            *_result(item),
        ]
        for item in found
    ]
    echo_table(["GRADER", "GRADED", "DIGEST", "STATUS", "SCORE", "LABEL", "DETAIL"], rows)
