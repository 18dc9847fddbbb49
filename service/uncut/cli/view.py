"""`uncut view`."""

from pathlib import Path

import click

from uncut.app.target import Target
from uncut.cli.parameters import ADDRESS, FILE, TENANT, setting
from uncut.cli.reviewer import act_as, reviewer_option
from uncut.cli.target import store_options
from uncut.config import Address
from uncut.errors import UsageError


@click.command()
@store_options
@setting("tenant", "Whose data to show first.  [default: default]", type=TENANT)
@setting("api", "Where to listen.", type=ADDRESS, default="127.0.0.1:4380")
@setting("audit-log", "A file that also gets the audit lines.", type=FILE)
@reviewer_option
def view(
    store: str | None,
    data_dir: Path | None,
    sse_kms_key_id: str | None,
    tenant: str | None,
    api: Address | None,
    audit_log: Path | None,
    reviewer: str | None,
) -> None:
    """Read and review a store in the browser, with your own credentials."""
    from uncut.server.viewing import run

    if api is None:
        raise UsageError("the viewer needs an address: give --api HOST:PORT")
    target = Target(store, None, tenant, data_dir, sse_kms_key_id)
    act_as(target, reviewer)
    run(target.session, api, audit_log)
