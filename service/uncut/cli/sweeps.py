"""Commands over many trials."""

import click

COMMANDS: list[click.Command] = []
