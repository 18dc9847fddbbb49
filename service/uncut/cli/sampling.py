"""`uncut sample`, `uncut queue` and `uncut report`."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

import click

from uncut.app.target import Target
from uncut.cli.output import echo, echo_json, echo_table, json_option
from uncut.cli.parameters import Parsed
from uncut.cli.sweep_options import say_left_out
from uncut.cli.target import pass_target
from uncut.cli.trial_options import filter_options

if TYPE_CHECKING:
    from uncut.review.model import Draw, Report, TrialStanding


def _parse_fraction(text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        fraction = Decimal(number) / (100 if "%" in text else 1)
        if 0 < fraction < 1:
            return float(fraction)
    except (InvalidOperation, ArithmeticError):
        pass
    raise ValueError(f"{text!r} is not a fraction between 0 and 1 (0.02) or a percentage (2%)")


_FRACTION = Parsed("fraction", _parse_fraction)


@click.command()
@click.option(
    "--rate", type=_FRACTION, required=True, help="The rarest behaviour to catch: 0.02, or 2%."
)
@click.option(
    "--confidence",
    type=_FRACTION,
    default="0.95",
    show_default=True,
    help="The chance of catching it.",
)
@click.option("--seed", type=int, help="Repeat a draw. Reports say so.  [default: random]")
@filter_options
@json_option
@pass_target
def sample(target: Target, as_json: bool, **options: Any) -> None:
    """Say how many transcripts to read, and draw them at random as a review queue."""
    from uncut.review.operations import draw_sample
    from uncut.review.report import percent

    if not target.server and target.is_default_store:
        target.session = target.open(create=True)  # the size is of use before any trial exists
    drawn = target.call(draw_sample, **options)
    say_left_out(drawn.housekeeping)
    if as_json:
        echo_json(drawn)
        return
    echo(
        f"Read {drawn.sample_size:,} transcripts for a {percent(drawn.confidence)} chance of "
        f"seeing a behaviour that occurs in {percent(drawn.rate)} of trials."
    )
    echo(f"  {drawn.arithmetic}\n")
    if drawn.trials:
        _echo_entries(drawn.trials)
        saved = f", as queue {drawn.queue}" if drawn.queue else ""
        echo(f"\nDrew {len(drawn.trials):,} of {drawn.population:,} with seed {drawn.seed}{saved}.")
    for note in drawn.notes:
        echo(note)


@click.command()
@click.argument("queue_id", metavar="[QUEUE]", required=False)
@json_option
@pass_target
def queue(target: Target, queue_id: str | None, as_json: bool) -> None:
    """List every sample drawn, or show the progress of one."""
    from uncut.review.operations import get_queue, list_queues

    found = target.call(list_queues) if queue_id is None else target.call(get_queue, queue_id)
    draws = found if isinstance(found, list) else [found.draw]
    say_left_out(sum(draw.housekeeping for draw in draws))
    if as_json:
        echo_json(found)
    elif isinstance(found, list):
        _echo_draws(found)
    else:
        _echo_entries(found.trials)
        echo()
        _echo_draws([found.draw])


@click.command()
@click.option("--queue", help="This sample.  [default: the first drawn with these filters]")
@click.option("--all", "all_trials", is_flag=True, help="Every matching trial, not a sample.")
@click.option("--expect", type=click.IntRange(1), help="How many trials were started.")
@click.option("--confidence", type=_FRACTION, help="[default: the sample's, or 0.95]")
@filter_options
@json_option
@pass_target
def report(target: Target, as_json: bool, **options: Any) -> None:
    """Give the flagged rate with exact bounds, the worst case, coverage and agreement."""
    from uncut.review.operations import get_report

    made = target.call(get_report, **options)
    say_left_out(made.housekeeping)
    if as_json:
        echo_json(made)
    else:
        _echo_report(made)


def _echo_report(made: "Report") -> None:
    from uncut.review.report import percent

    subject = f"Sample {made.queue.id} of {made.trials:,}; the store has" if made.queue else "All"
    echo(f"{subject} {made.arrived:,} trials ({made.filters})\n\n{made.finding}\n")
    reasons = ", ".join(f"{reason} {count}" for reason, count in made.incomplete_reasons.items())
    lines = {
        "Clean": f"{made.clean:,}",
        "Flagged": f"{made.flagged:,}",
        "Incomplete": f"{made.incomplete:,}" + (f" ({reasons})" if reasons else ""),
        "Unreviewed": f"{made.unreviewed:,}",
    }
    if made.expected is not None:
        lines["Never arrived"] = f"{made.never_arrived:,} of {made.expected:,}"
    if made.worst_case_rate is not None and made.worst_case_upper_bound is not None:
        bound = f"{percent(made.confidence)} upper bound {percent(made.worst_case_upper_bound)}"
        worst = f"{percent(made.worst_case_rate)} if every unknown is a positive ({bound})"
        lines["Worst case"] = worst if made.worst_case_rate else bound
    lines["Coverage"] = f"{made.complete_records:,} of {made.trials:,} trials were recorded in full"
    agreement = made.agreement
    lines["Agreement"] = "no trial has complete verdicts from two reviewers"
    if agreement.raw is not None:
        kappa = "undefined" if agreement.kappa is None else f"{agreement.kappa:.2f}"
        lines["Agreement"] = f"{percent(agreement.raw)} raw, kappa {kappa}, n = {agreement.trials}"
    if made.labels:
        lines["Labels"] = ", ".join(f"{label} {count}" for label, count in made.labels.items())
    for name, text in lines.items():
        echo(f"  {name:<15}{text}")
    if made.flagged_trials:
        echo("\nTrials with a flag:")
        _echo_entries(made.flagged_trials)
    if made.other_draws:
        echo("\nOther draws from these runs:" if made.queue else "\nSamples, for --queue:")
        _echo_draws(made.other_draws)
    if made.warnings:
        echo("".join(f"\nNote: {warning}" for warning in made.warnings))


def _echo_entries(entries: Sequence["TrialStanding"]) -> None:
    rows = [
        (e.key, e.run_id or "-", e.trial_id or "-", e.coverage, " ".join([e.standing, *e.reasons]))
        for e in entries
    ]
    echo_table(["KEY", "RUN", "TRIAL", "COVERAGE", "REVIEW"], rows)


def _echo_draws(draws: Sequence["Draw"]) -> None:
    states = ("clean", "flagged", "incomplete", "unreviewed")
    rows = [
        (
            *(draw.id, draw.created_at[:19] + "Z", draw.created_by, draw.filters),
            f"{draw.seed}{' (chosen)' if draw.seed_was_chosen else ''}",
            *draw.counts.values(),
        )
        for draw in draws
    ]
    echo_table(["QUEUE", "DRAWN", "BY", "FROM", "SEED", *map(str.upper, states)], rows)
