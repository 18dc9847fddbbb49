"""`uncut resend` and `uncut doctor`: the commands that call the backend."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from uncut.app.target import Target
from uncut.bounding.limits import ExcerptStyle
from uncut.cli.output import echo, echo_json, json_option, printable
from uncut.cli.output_options import output_options, take_output_config
from uncut.cli.parameters import PAST_TIME
from uncut.cli.target import pass_target
from uncut.errors import OUTCOMES, Outcome, UsageError

if TYPE_CHECKING:
    from uncut.operations import Session

_NO_CONTENT_NOTICE = (
    "uncut: the server's settings are not known here, so the backend gets no content, "
    "ids or names. Use --server, or give a --config that sets the server's forward or excerpt."
)


def direct_session(
    target: Target, options: dict[str, Any], create: bool, sends_records: bool = True
) -> "Session | None":
    """None where a server does the work, with its own backend and limits."""
    if not target.server:
        output = take_output_config(options)
        if sends_records and output.forward and not _has_server_settings():
            click.echo(_NO_CONTENT_NOTICE, err=True)
            limits = dataclasses.replace(
                output.limits, excerpt=ExcerptStyle.NONE, allow_identifiers=False
            )
            output = dataclasses.replace(output, limits=limits)
        return dataclasses.replace(target.open(create), output=output)
    source = click.get_current_context().get_parameter_source
    if typed := [name for name in options if source(name) is ParameterSource.COMMANDLINE]:
        option = typed[0].replace("_", "-")
        raise UsageError(f"a server uses its own settings, so --{option} needs --store")
    return None


def _has_server_settings() -> bool:
    """The store does not say what its server withholds, so the defaults could send far more."""
    context = click.get_current_context()
    # A file that does not name the backend may be a reader's, or hold only some settings.
    is_servers_file = "forward" in (context.default_map or {})
    return is_servers_file or context.get_parameter_source("excerpt") is not ParameterSource.DEFAULT


@click.command()
@click.option("--since", type=PAST_TIME, required=True, help="A date, a time, or an age (2h).")
@click.option("--until", type=PAST_TIME, help="Likewise.  [default: now]")
@json_option
@pass_target
@output_options
def resend(target: Target, since: int, until: int | None, as_json: bool, **options: Any) -> None:
    """Send stored records to the backend again.

    With --server, that server's limits and masking apply. With --store, it sends no content,
    ids or names unless it has the server's settings: a --config that sets forward, or --excerpt.
    """
    from uncut.app.admin.resend import resend

    session = direct_session(target, options, create=False)
    report = resend(session, since, until) if session else target.call(resend, since, until)
    if as_json:
        echo_json(report)
    else:
        echo(f"Sent {report.sent} records. The backend rejected {report.rejected}.")
        for outcome, count in report.unreadable.items():
            echo(f"{count} pieces were {outcome}; `uncut verify` names them.")
    if report.unreadable:
        sys.exit(OUTCOMES[Outcome(next(iter(report.unreadable)))].exit_code)
    sys.exit(1 if report.rejected else 0)


@click.command()
@json_option
@pass_target
@output_options
def doctor(target: Target, as_json: bool, **options: Any) -> None:
    """Check a set-up, and print the fix for each fault.

    Run it with the server's settings, in the agent's environment. It exits 1 on a problem.
    """
    from uncut.app.admin.agent_environment import check_agent_environment
    from uncut.app.admin.doctor import check_setup
    from uncut.app.admin.findings import Level

    session = direct_session(target, options, create=target.is_default_store, sends_records=False)
    findings = check_setup(session) if session else target.call(check_setup)
    findings += check_agent_environment()
    if as_json:
        echo_json(findings)
    else:
        colours = {Level.OK: "green", Level.WARNING: "yellow", Level.PROBLEM: "red"}
        for item in findings:
            level = click.style(item.level.ljust(8), colours[item.level])
            click.echo(f"{level} {item.check:<12} {printable(item.detail)}")
            if item.fix:
                echo(f"{'fix:':>21} {item.fix}")
    sys.exit(1 if any(item.level is Level.PROBLEM for item in findings) else 0)


COMMANDS = [doctor, resend]
