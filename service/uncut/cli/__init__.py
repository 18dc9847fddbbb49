"""The `uncut` command.

Command modules import only click and light helpers at the top, and the rest inside the command,
so that `uncut --help` stays quick.
"""

import os
import sys

import click

from uncut.cli import backend, demo, fetch, lifecycle, review, serve, sweeps, tokens, trials
from uncut.cli.output import printable
from uncut.errors import UncutError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="uncut", prog_name="uncut")
def uncut() -> None:
    """Keeps every payload of an AI agent's trace whole, and serves it back verified."""


for module in (serve, demo, fetch, trials, sweeps, review, tokens, lifecycle, backend):
    for command in module.COMMANDS:
        uncut.add_command(command)


def main() -> None:
    # gRPC's own log lines are not JSON, and say nothing that Uncut does not report itself.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        uncut(prog_name="uncut")
    except UncutError as error:
        click.echo(f"uncut: {printable(str(error))}", err=True)
        sys.exit(error.exit_code)
