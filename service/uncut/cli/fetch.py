"""`uncut fetch`."""

import sys

import click

from uncut.app.target import Target
from uncut.cli.output import echo_json, json_option, printable
from uncut.cli.target import pass_target


@click.command()
@click.argument("ref")
@json_option
@pass_target
def fetch(target: Target, ref: str, as_json: bool) -> None:
    """Write the verified bytes that a ref names.

    A pipe or file gets them exactly. A terminal gets a safe, readable form.

    \b
    Exit codes: 0 ok, 2 invalid, 4 denied, 5 expired, 6 erased, 7 missing, 8 corrupt,
    9 unavailable.
    """
    import msgspec

    from uncut.artifacts.refs import Kind, Ref
    from uncut.artifacts.rendering import as_json as render

    ref = ref.strip()
    if target.server and target.client:
        content = target.client.fetch(ref)
    else:
        parsed = Ref.parse(ref)
        content = target.session.archive.fetch(parsed)
    kind, on_terminal = Ref.parse(ref).kind, sys.stdout.isatty()
    if as_json or (on_terminal and kind is not Kind.TEXT):
        echo_json(msgspec.Raw(render(kind, content)))
    elif on_terminal:
        click.echo(printable(content.decode(errors="replace")))
    else:
        click.echo(content, nl=False)


COMMANDS = [fetch]
