"""`uncut serve`."""

import difflib
import os
import re
from typing import Any

import click

from uncut.app.target import resolve_store
from uncut.cli.output import printable
from uncut.cli.output_options import output_options, take_output_config, tls_config
from uncut.cli.parameters import ADDRESS, EXISTING_FILE, FILE, TENANT, duration_ms, setting, size
from uncut.cli.target import store_options
from uncut.config import ServeConfig
from uncut.errors import UncutError, UsageError


@click.command()
@store_options
@setting("otlp-grpc", "The gRPC receiver, or off.", type=ADDRESS, default="127.0.0.1:4317")
@setting("otlp-http", "The HTTP receiver, or off.", type=ADDRESS, default="127.0.0.1:4318")
@setting(
    "api", "Fetch, the trial API and the viewer, or off.", type=ADDRESS, default="127.0.0.1:4380"
)
@setting(
    "metrics", "/metrics, /healthz and /readyz, or off.", type=ADDRESS, default="127.0.0.1:9464"
)
@output_options
@setting(
    "retention",
    "How long records are kept after receipt, such as 30d.",
    type=duration_ms("1s", "forever"),
    default="forever",
)
@setting("max-request-bytes", "Largest request, decompressed.", type=size("1KiB"), default="256MiB")
@setting(
    "max-outbox-bytes",
    "Disk for what is not yet stored or forwarded.",
    type=size("1KiB", "100TiB"),
    default="1GiB",
)
@setting(
    "max-memory-bytes",
    "Request bytes in memory at once, beside one large request. Fetches get as much again.",
    type=size("1KiB", "1TiB"),
    default="64MiB",
)
@setting(
    "drain-timeout", "Time to empty the outbox on SIGTERM.", type=duration_ms("0s"), default="20s"
)
@setting(
    "gc-interval",
    "How often a directory store is rid of expired data, or off.",
    type=duration_ms("1s", "off"),
    default="10m",
)
@setting("tenant", "The tenant of senders without a token.", type=TENANT, default="default")
@setting(
    "tokens-file", "Token hashes, for a receiver that cannot read the store.", type=EXISTING_FILE
)
@setting("allow-anonymous-ingest", "Accept senders without a token off loopback.", is_flag=True)
@setting("require-ingest-token", "Demand a token of senders on loopback too.", is_flag=True)
@setting("tls-cert", "A certificate for the receivers and the API.", type=EXISTING_FILE)
@setting("tls-key", "That certificate's key.", type=EXISTING_FILE)
@setting("tls-client-ca", "Demand client certificates signed by this CA.", type=EXISTING_FILE)
@setting("audit-log", "A file that also gets the audit lines.", type=FILE)
@setting(
    "log-level",
    "The least severe level logged.",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
)
def serve(**options: Any) -> None:
    """Run the service.

    Each option is also UNCUT_<NAME> in the environment, and a key in the --config file.
    """
    _refuse_mistyped_variables()
    config = _config(options)
    from uncut.server import service

    try:
        code = service.serve(config)
    except UncutError as error:
        click.echo(f"uncut: {printable(str(error))}", err=True)
        code = error.exit_code
    os._exit(code)  # a thread stuck on a dead store or backend must not hold the process


def _refuse_mistyped_variables() -> None:
    """Other UNCUT_ names pass: Kubernetes sets some for any Service whose name starts so."""
    known = [*(str(p.envvar) for p in serve.params), "UNCUT_TOKEN", "UNCUT_SERVER"]
    for name in os.environ.keys() - known:
        if name.startswith("UNCUT_") and not re.search(r"_(PORT|SERVICE_HOST)(_|$)", name):
            endings = [item.removeprefix("UNCUT_") for item in known]
            if close := difflib.get_close_matches(name.removeprefix("UNCUT_"), endings, 1, 0.8):
                raise UsageError(f"unknown setting {name}; did you mean UNCUT_{close[0]}?")


def _config(options: dict[str, Any]) -> ServeConfig:
    output = take_output_config(options)
    store, data_dir = resolve_store(options.pop("store"), options.pop("data_dir"))
    tls = tls_config("tls", *(options.pop(f"tls_{part}") for part in ("cert", "key", "client_ca")))
    if tls.ca and not tls.cert:
        raise UsageError("tls-client-ca needs tls-cert and tls-key")
    if options["allow_anonymous_ingest"] and options["require_ingest_token"]:
        raise UsageError("allow-anonymous-ingest and require-ingest-token contradict each other")
    gc_interval_ms = options.pop("gc_interval")
    return ServeConfig(
        store=store,
        data_dir=data_dir,
        output=output,
        tls=tls,
        retention_ms=options.pop("retention"),
        drain_seconds=options.pop("drain_timeout") / 1000,
        gc_interval_seconds=gc_interval_ms and gc_interval_ms / 1000,
        **options,
    )


COMMANDS = [serve]
