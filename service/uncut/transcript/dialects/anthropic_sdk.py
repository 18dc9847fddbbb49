"""The spans that Anthropic's SDK makes of its own accord, beside any instrumentation.

They have no content. In a trace of their own they only repeat what a framework reports in another.
"""

from collections.abc import Iterator

from uncut.transcript.dialect import Dialect
from uncut.transcript.dialects import genai
from uncut.transcript.events import Chore, Conversing, Event
from uncut.transcript.reader import RecordReader


def read(record: RecordReader) -> Iterator[Event]:
    events = list(genai.read(record))
    yield from events
    if not any(isinstance(e, Conversing) and (e.input or e.output) for e in events):
        yield Chore(origin=record.origin)


DIALECT = Dialect(
    "anthropic_sdk",
    lambda record: record.origin.scope.startswith("com.anthropic.sdk."),
    read,
    replaces=("genai",),
)
