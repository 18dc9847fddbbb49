"""`uncut token`."""

from pathlib import Path
from typing import Any

import click

from uncut.access.tokens import Scope
from uncut.app.target import Target
from uncut.cli.output import echo, echo_json, echo_table, json_option
from uncut.cli.parameters import FILE, FUTURE_TIME, Parsed
from uncut.cli.target import pass_target

_file_option = click.option(
    "--tokens-file", type=FILE, help="Work on this file, for write-only receivers, not the store."
)


def _parse_scopes(text: str) -> list[Scope]:
    names = [name.strip() for name in text.split(",")]
    if unknown := set(names) - set(Scope):
        raise ValueError(f"{min(unknown)!r} is not one of {', '.join(Scope)}")
    return [Scope(name) for name in names]


@click.group()
def token() -> None:
    """Create, list and revoke tokens."""


@token.command()
@click.option(
    "--scope",
    "--scopes",
    "scopes",
    type=Parsed("scope", _parse_scopes),
    multiple=True,
    required=True,
    help="ingest, read, review (which includes read) or admin (all). Repeat it for more.",
)
@click.option("--name", default="", help="Who holds it, as the audit log and reviews will say.")
@click.option("--expires", type=FUTURE_TIME, help="A date (2027-06-30) or a duration (90d).")
@_file_option
@json_option
@pass_target
def create(
    target: Target,
    scopes: tuple[list[Scope], ...],
    name: str,
    expires: int | None,
    tokens_file: Path | None,
    as_json: bool,
) -> None:
    """Make a token. It is printed once; only its hash is kept."""
    from uncut.access.registries import FileTokens
    from uncut.app.admin.tokens import create_in, create_token
    from uncut.artifacts.layout import DEFAULT_TENANT

    wanted = [scope for group in scopes for scope in group]
    if tokens_file:
        tenant = target.tenant or DEFAULT_TENANT
        made = create_in(FileTokens(tokens_file), tenant, wanted, name, expires)
    elif target.server:
        made = target.call(create_token, wanted, name, expires)
    else:
        made = create_token(target.open(create=True), wanted, name, expires)
    if as_json:
        echo_json(made)
        return
    click.echo(f"Token {made.id} of tenant {made.tenant}. It is not shown again:", err=True)
    click.echo(made.token)


@token.command("list")
@_file_option
@json_option
@pass_target
def list_command(target: Target, tokens_file: Path | None, as_json: bool) -> None:
    """List tokens."""
    from uncut.access.registries import FileTokens
    from uncut.app.admin.tokens import list_in, list_tokens

    if tokens_file:
        found = list_in(FileTokens(tokens_file), target.tenant)
    else:
        found = target.call(list_tokens)
    if as_json:
        echo_json(found)
        return
    rows: list[list[Any]] = [
        [item.id, item.name, item.tenant, ",".join(item.scopes), item.expires_at or "never"]
        for item in found
    ]
    echo_table(["ID", "NAME", "TENANT", "SCOPES", "ENDS"], rows)


@token.command()
@click.argument("token_id", metavar="ID")
@_file_option
@json_option
@pass_target
def revoke(target: Target, token_id: str, tokens_file: Path | None, as_json: bool) -> None:
    """Revoke a token. Every server refuses it within five seconds."""
    from uncut.access.registries import FileTokens
    from uncut.access.tokens import TOKEN_ID
    from uncut.app.admin.tokens import revoke_in, revoke_token

    if not TOKEN_ID.fullmatch(token_id):  # it may be the token itself, which must reach no log
        raise click.BadParameter(
            "expected the 12 characters that `token list` shows", param_hint="ID"
        )
    if tokens_file:
        revoked = revoke_in(FileTokens(tokens_file), target.tenant, token_id)
    else:
        revoked = target.call(revoke_token, token_id)
    if as_json:
        echo_json(revoked)
    else:
        echo(f"Revoked {revoked.id} ({revoked.name}).")


COMMANDS = [token]
