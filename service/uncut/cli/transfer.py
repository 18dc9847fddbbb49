"""`uncut export` and `uncut import`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from uncut.app.target import Target
from uncut.cli.output import echo, echo_json, json_option
from uncut.cli.parameters import setting
from uncut.cli.sweep_options import (
    INCOMPLETE_EXIT_CODE,
    list_incomplete,
    one_line,
    progress,
    say,
    say_left_out,
    selection_options,
    take_selection,
)
from uncut.cli.target import pass_target
from uncut.errors import MalformedError, UsageError
from uncut.units import counted

_LISTED_PROBLEMS = 50


@click.command()
@click.option(
    "-o",
    "--output",
    default="-",
    metavar="FILE",
    help="Ending in .jsonl, .parquet, .otlp or .eval.  [default: standard output]",
)
@click.option(
    "--format",
    type=click.Choice(["jsonl", "parquet", "otlp", "inspect"]),
    help="What to write.  [default: by the file's name, or jsonl]",
)
@selection_options
@json_option
@pass_target
def export(target: Target, output: str, format: Any, as_json: bool, **options: Any) -> None:
    """Write trials as JSON Lines, Parquet, the original OTLP, or an Inspect AI log.

    Incomplete trials are written too, and marked. If there are any, it exits 3.
    """
    from uncut.formats.export import export

    is_piped = output == "-"
    if is_piped and format not in (None, "jsonl") and sys.stdout.isatty():
        raise UsageError(f"{format} is binary: give --output, or redirect standard output")
    with progress() as advance:
        destination = sys.stdout.buffer if is_piped else Path(output).expanduser()
        report = export(target, destination, take_selection(options), format, advance)
    if as_json and not is_piped:
        echo_json(report)
    say(f"Exported {counted(report.trials, 'trial')}{'' if is_piped else f' to {output}'}.")
    say_left_out(report.housekeeping)
    if report.incomplete:
        say(f"{len(report.incomplete):,} of them coverage_incomplete:")
        list_incomplete(report.incomplete)
        sys.exit(INCOMPLETE_EXIT_CODE)


@click.command("import")
@click.argument(
    "files",
    nargs=-1,
    required=True,
    metavar="FILE...",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@setting(
    "retention",
    "How long to keep the records from now, such as 30d.  [default: forever, or the server's]",
    metavar="DURATION",
)
@json_option
@pass_target
def import_command(
    target: Target, files: tuple[str, ...], retention: str | None, as_json: bool
) -> None:
    """Archive OTLP files: protobuf, JSON or JSON Lines, plain, gzip or zstd.

    All that can be read is imported. It names what cannot, and then exits 2.
    """
    from uncut.formats.importing import import_files, parse_retention

    total, done = sum(os.path.getsize(name) for name in files if name != "-"), 0  # noqa: PTH202
    with progress("B", unit_scale=True) as advance:

        def on_read(count: int) -> None:
            nonlocal done
            done += count
            advance(done, max(done, total))

        report = import_files(target, files, parse_retention(retention), on_read)
    if as_json:
        echo_json(report)
    else:
        records = f"{counted(report.spans, 'span')} and {counted(report.log_records, 'log record')}"
        echo(f"Imported {records} of {counted(report.traces, 'trace')}.")
        if report.skipped_metrics:
            echo(f"Skipped {counted(report.skipped_metrics, 'metric')}: Uncut stores none.")
        if report.skipped_erased_traces:
            echo(f"Skipped {counted(report.skipped_erased_traces, 'erased trace')}.")
    for problem in report.problems[:_LISTED_PROBLEMS]:
        say(one_line(f"uncut: {problem.file}, {problem.place}: {problem.detail}"))
    if unlisted := report.problems[_LISTED_PROBLEMS:]:
        say(f"uncut: and {counted(len(unlisted), 'more problem')}, which --json lists")
    sys.exit(MalformedError.exit_code if report.problems else 0)
