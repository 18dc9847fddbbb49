"""CrewAI under OpenInference, which records its agents and tools. Model calls are another's."""

import dataclasses
import re
from collections.abc import Iterator

from uncut.transcript import jsontext
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.dialects import openinference
from uncut.transcript.events import Event, ToolRun, Wrapper
from uncut.transcript.messages import Call, Message, Side
from uncut.transcript.reader import RecordReader

# `tool.name` is a title, such as "Delegate work to coworker". This is what the model calls it.
_CALLED_NAME = re.compile(r"Tool Name: (\S+)\n")


def read(record: RecordReader) -> Iterator[Event]:
    attributes, kind = record.attributes, openinference.kind_of(record)
    if kind == "AGENT":
        yield _agent(record)
    elif kind == "CHAIN":  # a crew or a flow, whose output repeats those of its tasks
        attributes.skip("input.", "output.")
        yield Wrapper(origin=record.origin)
    else:
        named = _CALLED_NAME.match(attributes.peek("tool.description") or "")
        for event in openinference.read(record):
            if named and isinstance(event, ToolRun):
                event = dataclasses.replace(event, name=named[1])
            yield event


def _agent(record: RecordReader) -> Wrapper:
    """An agent's output has its whole history, which is all there is of untraced model calls."""
    attributes = record.attributes
    attributes.get("input.value")
    agent = attributes.text("graph.node.id") or record.name
    output = jsontext.members((attributes.text("output.value") or "").encode()) or {}
    if "messages" not in output:
        return Wrapper(origin=record.origin, agent=agent, output=record.state("output.value"))
    history = record.histories.of_json(output["messages"], "user", "output.value").messages
    start = next((n for n, m in enumerate(history) if m.role == "assistant"), len(history))
    sides = Side(history[:start]), Side(history[start:])
    return Wrapper(origin=record.origin, agent=agent, input=sides[0], output=sides[1])


def finish(events: list[Event]) -> Iterator[Event]:
    """A run that failed has no result on its span, so it takes the one in the history."""
    results = dict(item for event in events for item in _results_in(event))
    for event in events:
        if isinstance(event, ToolRun) and event.error and not event.result:
            asked = Call(None, event.name or "", event.arguments or "").meaning
            result = results.get((event.origin.parent_id, asked))
            yield dataclasses.replace(event, result=result, is_fallback=True)
        else:
            yield event


def _results_in(event: Event) -> Iterator[tuple[object, Message]]:
    history = event.output.messages if isinstance(event, Wrapper) and event.output else []
    calls: dict[str | None, Call] = {}
    for message in history:
        calls |= {call.id: call for call in message.calls}
        if message.role == "tool" and (call := calls.get(message.call_id)):
            yield (event.origin.span_id, call.meaning), dataclasses.replace(message, call_id=None)


DIALECT = Dialect(
    "crewai",
    lambda record: record.origin.scope == "openinference.instrumentation.crewai",
    read,
    Keys(metadata="crew_* task_* flow_* kickoff_* tool.*"),
    replaces=("genai", "openinference"),
    finish=finish,
)
