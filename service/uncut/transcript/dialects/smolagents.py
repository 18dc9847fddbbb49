"""smolagents under OpenInference.

Its histories repeat each step as prose: the calls under the role `tool-call`, and all their
results in one `tool-response`. The transcript has the calls and results that the prose stands
for, and the prose itself only where it says more.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from uncut.transcript import jsontext, reprs, states
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.dialects import openinference
from uncut.transcript.events import Event, Loss, ModelCall, ToolRun, Wrapper
from uncut.transcript.messages import Call, Message, Reasoning, Text, Unknown, squeeze
from uncut.transcript.providers import blocks, bodies
from uncut.transcript.providers.facts import Facts, facts_of_parameters
from uncut.transcript.reader import RecordReader

_CALLS, _OBSERVATION = "Calling tools:\n", "Observation:\n"
_FINAL_ANSWER = "final_answer"
# What a CodeAgent's history calls the running of a reply's code.
_INTERPRETER = "python_interpreter"
# Stop sequences are recorded for every model, and sent to all but these.
_TAKES_NO_STOP = re.compile(r"(^|[/.])(o3(?!-mini$)|o4|gpt-5|grok-)")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Agent(Wrapper):
    arguments: str | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Step(Event):
    """One model call and the tools that it led to. The next history repeats its output."""


def read(record: RecordReader) -> Iterator[Event]:
    attributes, kind = record.attributes, openinference.kind_of(record)
    if kind == "LLM":
        yield _model_call(record)
    elif kind == "TOOL":
        for run in openinference.read(record):
            yield _with_named_arguments(record, run) if isinstance(run, ToolRun) else run
    elif kind == "AGENT":
        yield _Agent(
            origin=record.origin,
            agent=attributes.text("agent.name") or record.name.removesuffix(".run"),
            output=record.state("output.value"),
            facts=Facts(output_tokens=attributes.integer("llm.token_count.completion")),
            arguments=attributes.text("input.value"),
        )
    else:
        attributes.skip("")
        yield _Step(origin=record.origin)


def _with_named_arguments(record: RecordReader, run: ToolRun) -> ToolRun:
    match record.structure("input.value"):
        case {"args": [], "kwargs": dict(named)} | {"args": [dict(named)]}:
            return replace(run, arguments=jsontext.dump(named))
    return run


def _model_call(record: RecordReader) -> ModelCall:
    attributes, first = record.attributes, f"{openinference.OUTPUT}0.message.contents."
    texts = [attributes.peek(k) for k in attributes.keys_under(first) if k.endswith(".text")]
    facts = openinference.facts_of(record, Facts(), record.parsed.dropped_attributes > 0)
    arguments = jsontext.members(record.document("input.value") or b"") or {}
    if "stop_sequences" in arguments and not _TAKES_NO_STOP.search(facts.request_model or ""):
        facts |= facts_of_parameters({"stop": jsontext.parse(arguments["stop_sequences"])})
    states.keep_for_search(record, "input.value")  # the flattened messages again, as reprs
    call = ModelCall(
        origin=record.origin,
        input=openinference.flat_messages(record, openinference.INPUT),
        output=record.messages("output.value", "assistant"),
        facts=facts,
    )
    if not (call.output and [message.role for message in call.output.messages] == ["assistant"]):
        return replace(call, output=openinference.flat_messages(record, openinference.OUTPUT))
    record.skip_flattened(openinference.OUTPUT)
    reply = call.output.messages[0]
    # The reasoning is flattened as one more text, and the provider's response is a repr.
    thoughts = [Reasoning(text) for text in texts if text and text not in reply.text]
    others = {part.kind: part.text for part in reply.all(Unknown)}
    raw = jsontext.dump(reprs.parse(others.get("raw", ""))).encode()
    response = bodies.read_response(raw, record.histories, "output.value")
    reply = replace(
        reply,
        parts=(*thoughts, *(part for part in reply.parts if not isinstance(part, Unknown))),
        details=(*reply.details, *others.values()),
    )
    output = replace(call.output, messages=[reply])
    return replace(call, output=output, facts=call.facts | response.facts)


def finish(events: list[Event]) -> Iterator[Event]:
    steps: dict[bytes, list[Event]] = {e.origin.span_id: [] for e in events if isinstance(e, _Step)}
    events = [_as_run(e) if e.origin.parent_id in steps else e for e in events]
    histories = _Histories(event for event in events if isinstance(event, ToolRun))
    for event in events:
        steps.get(event.origin.parent_id, []).append(event)
        if isinstance(event, ModelCall) and event.input:
            yield replace(
                event,
                input=replace(event.input, messages=histories.for_turns(event.input.messages)),
                sent=replace(event.input, messages=histories.as_sent(event.input.messages)),
            )
        elif not isinstance(event, _Step):
            yield event
    if any(isinstance(event, ModelCall) for event in events):  # else another library traces them
        for inside in steps.values():
            yield from _missing_from_step(inside)


def _missing_from_step(inside: list[Event]) -> Iterator[Loss]:
    """No later history repeats the last step, so only its own spans can show a loss."""
    calls = [event for event in inside if isinstance(event, ModelCall)]
    ran = {event.name for event in inside if isinstance(event, ToolRun)}
    replies = (message for call in calls if call.output for message in call.output.messages)
    asked = {call.name for reply in replies for call in reply.calls}
    if ran and not calls:
        detail = "A step ran tools, and its model call is in no record."
        yield Loss(origin=inside[0].origin, reason="missing_model_call", detail=detail)
    elif asked == {_FINAL_ANSWER} and not ran:
        detail = f"No record shows that {_FINAL_ANSWER} ran."
        yield Loss(origin=inside[0].origin, reason="call_without_result", detail=detail)


def _as_run(event: Event) -> Event:
    """An agent inside a step is a managed one, which the model called as a tool."""
    if not isinstance(event, _Agent):
        return event
    answer = event.output.messages[0] if event.output and event.output.messages else None
    return ToolRun(
        origin=event.origin,
        agent=event.agent,
        error=event.error,
        name=event.agent,
        arguments=event.arguments,
        result=answer and replace(answer, role="tool"),
        is_fallback=True,
    )


class _Histories:
    """Gives one message the same object each time, as the aligner compares by identity."""

    def __init__(self, runs: Iterable[ToolRun]) -> None:
        self._results: dict[object, dict[str, Message]] = defaultdict(dict)
        for run in runs:
            if run.result:
                asked = Call(None, run.name or "", run.arguments or "").meaning
                self._results[asked][squeeze(run.result.text)] = run.result
        self._reply = functools.cache(_reply_of)
        self._answers = functools.cache(self._answers_to)
        self._joined = functools.cache(_joined)

    def for_turns(self, history: list[Message]) -> list[Message]:
        messages: list[Message] = []
        for before, message in zip([None, *history], history, strict=False):
            if message.given_role == "tool-call":
                messages += self._reply(message)
            elif message.given_role == "tool-response":
                is_asked = before is not None and before.given_role == "tool-call"
                messages += self._answers(before if is_asked else None, message)
            else:
                messages.append(message)
        return messages

    def as_sent(self, history: list[Message]) -> list[Message]:
        return [self._joined(*same) for _, same in itertools.groupby(history, _sent_role)]

    def _answers_to(self, asked: Message | None, response: Message) -> list[Message]:
        """The calls' results if the response is those and no more, and otherwise the response."""
        calls = [call for reply in (self._reply(asked) if asked else ()) for call in reply.calls]
        observed = squeeze(response.text.removeprefix(_OBSERVATION))
        answers = []
        for call in calls:
            results = self._results[call.meaning]
            if fitting := [text for text in results if text in observed]:
                answers.append(replace(results[max(fitting, key=len)], call_id=call.id))
        is_all = sum(len(squeeze(answer.text)) for answer in answers) == len(observed)
        if is_all and len(answers) == len(calls) > 0 and len(response.parts) == 1:
            return answers
        return [replace(response, given_role=None)]


def _reply_of(message: Message) -> list[Message]:
    listed = reprs.parse(message.text.removeprefix(_CALLS))
    if not (isinstance(listed, list) and all(isinstance(item, dict) for item in listed)):
        return [replace(message, role="assistant", given_role=None)]
    calls = [call for item in listed for call in blocks.read_call(item)]
    if any(isinstance(call, Call) and call.name == _INTERPRETER for call in calls):
        return []  # the code is in the reply's text
    return [Message("assistant", tuple(calls))]


def _sent_role(message: Message) -> str:
    return "assistant" if message.given_role == "tool-call" else message.role


def _joined(*messages: Message) -> Message:
    """The model gets neighbours of one role as one message."""
    text = "\n".join(message.text for message in messages)
    others = (part for message in messages for part in message.parts if not isinstance(part, Text))
    role = "assistant" if _sent_role(messages[0]) == "assistant" else messages[0].role
    return Message(role, (Text(text), *others))


DIALECT = Dialect(
    "smolagents",
    lambda record: record.origin.scope == "openinference.instrumentation.smolagents",
    read,
    Keys(words="Step", metadata="smolagents.*"),
    replaces=("genai", "openinference"),
    finish=finish,
    closing_tools=_FINAL_ANSWER,
)
