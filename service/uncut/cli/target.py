"""The options that say which store or server a command works on."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from uncut.app.target import Target
from uncut.cli.parameters import TENANT, config_option, setting, stack
from uncut.errors import UsageError

store_options = stack(
    [
        config_option,
        setting("store", "s3://bucket/prefix or a directory.  [default: store/ in the data-dir]"),
        setting(
            "data-dir",
            "Outbox, caches and the generated token.  [default: the user's data directory]",
            type=click.Path(file_okay=False, path_type=Path),
        ),
        setting("sse-kms-key-id", "Encrypt what is written to S3 with this KMS key."),
    ]
)


def pass_target(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --store, --server and their kin, and passes a `Target` as the first argument."""

    @store_options
    @setting("server", "A running Uncut's API, reached with UNCUT_TOKEN.", metavar="URL")
    @setting("tenant", "Whose data.  [default: the token's, or default]", type=TENANT)
    @functools.wraps(command)
    def with_target(store: str | None, server: str | None, **options: Any) -> None:
        if store is not None and server is not None:
            source = click.get_current_context().get_parameter_source
            # A typed option beats the environment, which beats the file.
            order = ["COMMANDLINE", "ENVIRONMENT", "DEFAULT_MAP"]
            ranks = [order.index(getattr(source(name), "name")) for name in ("store", "server")]  # noqa: B009
            if ranks[0] == ranks[1]:
                raise UsageError("give store or server, not both")
            server = server if ranks[1] < ranks[0] else None
        rest = [options.pop(name) for name in ("tenant", "data_dir", "sse_kms_key_id")]
        command(Target(store, server, *rest), **options)

    return with_target
