"""Options that choose trials."""

import click

from uncut.cli.parameters import stack

run_option = click.option("--run", help="The run, where several use this trial id.")

filter_options = stack(
    [
        click.option("--run", help="Only this run."),
        click.option("--trial-id", help="Only this trial id."),
        click.option("--service", help="Only this service.name."),
        click.option(
            "--model", help="Only trials that asked for, or were answered by, this model."
        ),
        click.option("--since", metavar="TIME", help="Started at or after: 12h, or 2027-01-31."),
        click.option("--until", metavar="TIME", help="Started before this time."),
        click.option(
            "--coverage",
            type=click.Choice(["complete", "coverage_incomplete"]),
            help="Only trials with this coverage.",
        ),
    ]
)
