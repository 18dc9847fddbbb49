"""A framework's state, which each of its steps records again with the whole history inside."""

import functools
import re

from uncut.transcript import jsontext
from uncut.transcript.events import Wrapper
from uncut.transcript.reader import RecordReader

_SMALLEST_SPLIT_BYTES = 1024


def keep_for_search(
    record: RecordReader, key: str, separator: re.Pattern[str] | None = None
) -> None:
    """Keeps each text of a JSON value once in a trial, as whole copies would grow quadratically.

    `separator` parts the messages, where one text holds several.
    """
    if (document := record.document(key)) is None:
        return
    value = jsontext.parse(document)
    if len(document) < _SMALLEST_SPLIT_BYTES or value is jsontext.NOT_JSON:
        record.details[key] = jsontext.decode(document)
        return
    pieces = jsontext.strings_in(value)
    if separator:
        pieces = [piece for text in pieces for piece in separator.split(text)]
    new: list[str] = []
    for piece in pieces:
        record.histories.once("state", piece.encode(), functools.partial(new.append, piece))
    record.details[key] = "\n".join(new)


def function_span(
    record: RecordReader, input_key: str, output_key: str, agent: str | None
) -> Wrapper:
    """A traced function or chain. Its arguments are no turn unless they are messages."""
    if "messages" in (jsontext.members(record.document(input_key) or b"") or {}):
        return record.wrapper(input_key, output_key, agent)
    keep_for_search(record, input_key)
    return Wrapper(origin=record.origin, output=record.state(output_key), agent=agent)
