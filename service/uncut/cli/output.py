"""Printing. Stored text was written by untrusted agents, so none of it may steer a terminal."""

import re
from collections.abc import Sequence

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# Controls other than tab and newline, bidirectional overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with each control character spelled out, as in \\x1b."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def echo(text: str = "") -> None:
    click.echo(printable(text))


def echo_json(value: object) -> None:
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    click.echo(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def echo_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[" ".join(printable(str(cell)).split()) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
