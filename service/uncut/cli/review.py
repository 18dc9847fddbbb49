"""Commands for sampling, verdicts and the viewer."""

import click

COMMANDS: list[click.Command] = []
