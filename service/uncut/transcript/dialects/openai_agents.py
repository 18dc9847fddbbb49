"""The OpenAI Agents SDK under OpenInference, which reports a handoff as one more tool span."""

from collections.abc import Iterator

from uncut.transcript.dialect import Dialect
from uncut.transcript.events import Event
from uncut.transcript.reader import RecordReader


def owns(record: RecordReader) -> bool:
    is_own = record.origin.scope == "openinference.instrumentation.openai_agents"
    return is_own and record.name.startswith("handoff to ") and "tool.name" not in record.attributes


def read(record: RecordReader) -> Iterator[Event]:
    record.attributes.skip("")  # the model's own call and its result are in the history
    return iter(())


DIALECT = Dialect("openai_agents", owns, read, replaces=("genai", "openinference"))
