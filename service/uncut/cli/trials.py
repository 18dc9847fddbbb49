"""Commands that read trials."""

import click

COMMANDS: list[click.Command] = []
