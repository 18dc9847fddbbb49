"""Option types, and options that can also be set in the environment or a YAML file."""

import difflib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from uncut import units
from uncut.clock import now_ms
from uncut.config import Address
from uncut.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """Text that `parse` turns into a value, or that is `none_word` and means None."""

    def __init__(self, name: str, parse: Callable[[str], Any], none_word: str | None = None):
        self.name, self._parse, self._none_word = name, parse, none_word

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return None if value == self._none_word else self._parse(value)
        except (ValueError, UsageError) as error:
            self.fail(str(error), param, ctx)


def _within(
    name: str, parse: Callable[[str], int], low: str, high: str, word: str | None
) -> Parsed:
    def parse_within(text: str) -> int:
        if not parse(low) <= (value := parse(text)) <= parse(high):
            raise ValueError(f"{text!r} is not between {low} and {high}")
        return value

    return Parsed(name, parse_within, word)


def size(low: str, high: str = "1GiB") -> Parsed:
    return _within("size", units.parse_size, low, high, None)


def duration_ms(low: str, none_word: str | None = None) -> Parsed:
    return _within("duration", units.parse_duration_ms, low, "1000y", none_word)


def _parse_address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT or off")
    return Address(match[1] or match[2], int(match[3]))


def _parse_url(text: str) -> str:
    # The value is not repeated, in case it holds a password.
    match = re.fullmatch(
        r"https?://(\[[\da-fA-F:.]+\]|[\w.-]+)(?::(\d{1,5}))?(/[!-~]*)?", text, re.A
    )
    if not match or int(match[2] or 0) > 65535 or len(text) > 512 or {"?", "#"} & set(text):
        raise ValueError("expected http:// or https://, a host, and no user, password or query")
    return text


def _parse_tenant(text: str) -> str:
    from uncut.artifacts.layout import check_tenant

    return check_tenant(text)


ADDRESS = Parsed("host:port", _parse_address, "off")
URL = Parsed("url", _parse_url, "none")
TENANT = Parsed("name", _parse_tenant)
PAST_TIME = Parsed("time", lambda text: units.parse_time_ms(text, now_ms(), -1))
FUTURE_TIME = Parsed("time", lambda text: units.parse_time_ms(text, now_ms(), +1), "never")


def setting(name: str, help: str, **details: Any) -> Callable[[F], F]:
    """The option --NAME, which is also UNCUT_NAME in the environment."""
    variable = "UNCUT_" + name.upper().replace("-", "_")
    details.setdefault("show_default", "default" in details)
    return click.option(f"--{name}", envvar=variable, help=help, **details)


def stack(options: Sequence[Callable[[Any], Any]]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _load_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Every command may be given the server's file, and takes from it the keys that it knows."""
    if path is None:
        return
    from uncut.cli.config_file import read_config_file
    from uncut.cli.serve import serve

    known = {p.name: p for p in serve.params if p.name and p.name != "config"}
    context.default_map = {}
    for key, value in read_config_file(path).items():
        name = key.replace("-", "_")
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"; did you mean {close[0].replace('_', '-')}?" if close else ""
            raise UsageError(f"{path}: unknown setting {key!r}{hint}")
        if isinstance(value, dict) and name == "forward_headers":
            value = [f"{header}={content}" for header, content in value.items()]
        if known[name].multiple and isinstance(value, str):
            value = known[name].type.split_envvar_value(value)
        items = value if known[name].multiple and isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise UsageError(f"{path}: {key} takes plain text, not a list or a mapping")
        if value == "":  # as a template leaves it; the default store would then lose the data
            raise UsageError(f"{path}: {key} has no value; give one, or remove the line")
        if value not in ("null", "~"):
            context.default_map[name] = value


config_option: Callable[[Any], Any] = setting(
    "config",
    "A YAML file of settings. Options and the environment override it.",
    type=EXISTING_FILE,
    is_eager=True,
    expose_value=False,
    callback=_load_config,
)
