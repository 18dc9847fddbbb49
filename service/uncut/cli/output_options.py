"""The options that say how records leave, shared by `serve`, `resend` and `doctor`."""

import dataclasses
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import click

from uncut.bounding.limits import MINIMUMS, ExcerptStyle, Limits
from uncut.bounding.profiles import PROFILES
from uncut.cli.parameters import EXISTING_FILE, URL, Parsed, duration_ms, setting, size, stack
from uncut.config import ForwardConfig, OutputConfig, TlsConfig
from uncut.errors import UsageError


class _CommaSeparated(Parsed):
    envvar_list_splitter = ","


def _parse_header(text: str) -> tuple[str, str]:
    name, equals, value = (unquote(part).strip() for part in text.partition("="))
    if not (equals and re.fullmatch(r"[\w.-]+", name, re.A) and re.fullmatch(r"[ -~]*", value)):
        raise ValueError("expected NAME=VALUE in printable ASCII")  # the value may be a secret
    return name.lower(), value


def _limit(name: str, help: str) -> Any:
    field = name.replace("-", "_")
    default = f"{getattr(Limits(), field)}, or the profile's"
    return setting(name, f"{help}  [default: {default}]", type=size(str(MINIMUMS[field])))


class _LineSeparated(Parsed):
    """For values that may hold commas and spaces."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return [line for line in rv.splitlines() if line]


def _parse_redact_pattern(text: str) -> str:
    from uncut.bounding.redaction import compile_pattern

    compile_pattern(text)
    return text


_PATTERNS = _CommaSeparated("pattern", str.strip)
output_options = stack(
    [
        setting("forward", "The backend's OTLP endpoint, such as http://tempo:4317.", type=URL),
        setting(
            "forward-protocol",
            "How to reach the backend.",
            type=click.Choice(["grpc", "http/protobuf"]),
            default="grpc",
        ),
        setting(
            "forward-headers",
            "A header for the backend. Repeat the option for more.",
            type=_CommaSeparated("name=value", _parse_header),
            multiple=True,
        ),
        setting(
            "forward-compression",
            "Compression towards the backend.",
            type=click.Choice(["none", "gzip"]),
            default="none",
        ),
        setting(
            "forward-timeout", "Time for one attempt.", type=duration_ms("10ms"), default="10s"
        ),
        setting("forward-tls-ca", "Who signed the backend's certificate.", type=EXISTING_FILE),
        setting("forward-tls-cert", "Our certificate, for mutual TLS.", type=EXISTING_FILE),
        setting("forward-tls-key", "That certificate's key.", type=EXISTING_FILE),
        setting("profile", "Preset limits for a backend.", type=click.Choice(["none", *PROFILES])),
        _limit("max-value-bytes", "Longest value, log body or status message."),
        setting(
            "max-attributes",
            "Most attributes on a record, ours included.  [default: 128, or the profile's]",
            type=click.IntRange(MINIMUMS["max_attributes"]),
        ),
        _limit("max-record-bytes", "Largest span or log record."),
        _limit("max-forward-bytes", "Largest request to the backend."),
        setting(
            "excerpt",
            "What stands for a long value: its ends, its start, or no content at all.",
            type=click.Choice([style.value for style in ExcerptStyle]),
            default="ends",
        ),
        setting(
            "allow-attribute",
            "With --excerpt none, a key that may leave too. * matches anything.",
            type=_PATTERNS,
            multiple=True,
        ),
        setting(
            "allow-name",
            "With --excerpt none, a span or event name that may leave too.",
            type=_PATTERNS,
            multiple=True,
        ),
        setting(
            "redact",
            "Mask keys, tokens and passwords in what is forwarded. The store keeps them.",
            type=click.Choice(["on", "off"]),
            default="on",
        ),
        setting(
            "redact-pattern",
            "A regular expression (RE2) whose matches are masked too. Repeat the option for more.",
            type=_LineSeparated("regex", _parse_redact_pattern),
            multiple=True,
        ),
        setting("public-url", "Where people reach the API; adds uncut.url to records.", type=URL),
    ]
)


def take_output_config(options: dict[str, Any]) -> OutputConfig:
    """Builds the config, and removes its options from `options`."""
    given = {name: value for name in MINIMUMS if (value := options.pop(name)) is not None}
    limits = dataclasses.replace(
        PROFILES.get(options.pop("profile"), Limits()),
        **given,
        excerpt=ExcerptStyle(options.pop("excerpt")),
        allow_attributes=options.pop("allow_attribute"),
        allow_names=options.pop("allow_name"),
        redact=options.pop("redact") == "on",
        redact_patterns=options.pop("redact_pattern"),
    )
    if limits.redact_patterns and not limits.redact:
        raise UsageError("redact-pattern has no effect with redact off")
    files = [options.pop(f"forward_tls_{part}") for part in ("cert", "key", "ca")]
    forward = ForwardConfig(
        options.pop("forward") or "",
        options.pop("forward_protocol"),
        dict(options.pop("forward_headers")),
        options.pop("forward_compression"),
        options.pop("forward_timeout") / 1000,
        tls_config("forward-tls", *files),
    )
    if any(files) and not forward.endpoint.startswith("https://"):
        raise UsageError("the forward-tls settings need an https:// URL in forward")
    if forward.protocol == "grpc" and forward.endpoint.rstrip("/").count("/") > 2:
        raise UsageError("forward has a path, so forward-protocol must be http/protobuf")
    return OutputConfig(limits, forward if forward.endpoint else None, options.pop("public_url"))


def tls_config(prefix: str, cert: Path | None, key: Path | None, ca: Path | None) -> TlsConfig:
    if bool(cert) != bool(key):
        raise UsageError(f"{prefix}-cert and {prefix}-key go together")
    if cert or ca:
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if cert:
                context.load_cert_chain(cert, key, password="")
            if ca:
                context.load_verify_locations(ca)
        except ssl.SSLError:
            problem = "must be PEM, with an unencrypted key that matches the certificate"
            raise UsageError(f"the {prefix} files {problem}") from None
    return TlsConfig(cert, key, ca)
