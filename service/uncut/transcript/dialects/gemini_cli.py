"""Gemini CLI, whose `api_request` and `api_response` logs hold each call in Gemini's own JSON.

Its GenAI logs and spans repeat them, with the wrong roles or cut short. They are read only for what
the two lack: the instructions, the settings and the tools.
"""

import bisect
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from uncut.transcript import jsontext
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.events import Event, Loss, ModelCall, Said, ToolRun
from uncut.transcript.logged import (
    Logged,
    ending,
    grouped,
    origins,
    set_aside_history,
    set_aside_summary,
)
from uncut.transcript.messages import Call, Flaw, Message, Side
from uncut.transcript.providers import bodies, shapes
from uncut.transcript.providers.bodies import Body
from uncut.transcript.providers.facts import Facts, facts_of_parameters, facts_of_usage
from uncut.transcript.reader import RecordReader

_PROMPT, _TOOL = "gemini_cli.user_prompt", "gemini_cli.tool_call"
_REQUEST, _RESPONSE, _ERROR = (f"gemini_cli.api_{end}" for end in ("request", "response", "error"))
_DETAILS = "gen_ai.client.inference.operation.details"
_AGENT_START, _AGENT_END = "gemini_cli.agent.start", "gemini_cli.agent.finish"
# It logs how long an approval mode lasted when it switches to another, and when it exits.
_MODE_END, _MODE_SWITCH = (f"gemini_cli.plan.approval_mode_{end}" for end in ("duration", "switch"))
_FINISHED = "gemini_cli.conversation_finished"
_CALL_SPAN, _TOOL_SPAN = "llm_call", "tool_call"
_WORK = (_PROMPT, _REQUEST, _RESPONSE, _ERROR, _TOOL, _CALL_SPAN)
_READ = (*_WORK, _DETAILS, _AGENT_START, _AGENT_END, _MODE_END, _MODE_SWITCH, _FINISHED, _TOOL_SPAN)
_AGENT_TOOL, _CLOSING_TOOL = "invoke_agent", "complete_task"
# How far a request's time may be from the start that its response's duration implies.
_SLACK_NS = 250_000_000


def read(record: RecordReader) -> Iterator[Event]:
    set_aside_summary(record)
    name, attributes, body = record.name, record.attributes, Body()
    if name == _REQUEST:
        body = Body(record.messages("request_text", "user"))
    elif name == _RESPONSE and (document := record.document("response_text")) is not None:
        body = bodies.read_response(document, record.histories, "response_text")
        record.details |= body.details
    elif name == _DETAILS:
        system = record.messages("gen_ai.system_instructions", "system")
        body = Body(system=system, facts=facts_of_parameters(attributes.under("gen_ai.request.")))
        for message in system.messages if system else ():
            record.details["gen_ai.system_instructions"] = message.text
    elif name == _CALL_SPAN:
        body = Body(facts=record.tools("gen_ai.tool.definitions"))
    if name != _TOOL_SPAN:
        set_aside_history(record, "gen_ai.input.messages")
        set_aside_history(record, "gen_ai.output.messages")
    if name in _READ:
        attributes.skip("")
        session = record.origin.resource.get("session.id")
        fields = {"session.id": attributes.get("gen_ai.conversation.id") or session}
        yield Logged(origin=record.origin, name=name, fields=fields | attributes.known, body=body)


@dataclass
class _Exchange:
    request: Logged | None = None
    outcome: Logged | None = None
    details: Logged | None = None
    span: Logged | None = None

    @property
    def records(self) -> list[Logged]:
        return list(filter(None, (self.request, self.outcome, self.details, self.span)))


def finish(events: list[Event]) -> Iterator[Event]:
    for logs in grouped(events, "session.id").values():
        if work := [log for log in logs if log.name in _WORK]:
            agents = {log.text("agent_id"): log.text("agent_name") for log in logs}
            agents.pop(None, None)
            exchanges = _exchanges(logs)
            calls = [_model_call(exchange, agents) for exchange in exchanges]
            yield from calls
            yield from _outside_histories(logs, calls, agents)
            yield from _lost_records(logs, exchanges)
            yield from _lost_reasoning(calls)
            yield from _lost_from_sub_agents(logs, calls)
            yield ending(work[-1], _has_ended(logs, work[-1]))


def _has_ended(logs: list[Logged], last: Logged) -> bool:
    later = Counter(log.name for log in logs if log.start_ns >= last.start_ns)
    return later[_FINISHED] > 0 or later[_MODE_END] > later[_MODE_SWITCH]


def _exchanges(logs: list[Logged]) -> list[_Exchange]:
    """A response names only its prompt, so its duration must say which request it answers."""
    exchanges = [_Exchange(log) for log in logs if log.name == _REQUEST]
    by_span = {e.request.origin.span_id: e for e in exchanges if e.request}
    waiting: dict[object, list[tuple[int, _Exchange]]] = defaultdict(list)
    for exchange in exchanges:
        first = exchange.records[0]
        waiting[first.text("prompt_id"), first.text("role")].append((first.start_ns, exchange))
    for log in logs:
        found = by_span.get(log.origin.span_id)
        if log.name in (_RESPONSE, _ERROR):
            found = _asked(waiting[log.text("prompt_id"), log.text("role")], log)
            if found is None:
                exchanges.append(found := _Exchange())
            found.outcome = log
        elif log.name == _DETAILS and found and "gen_ai.response.model" not in log.fields:
            found.details = log
        elif log.name == _CALL_SPAN and found:
            found.span = log
    return exchanges


def _asked(waiting: list[tuple[int, _Exchange]], outcome: Logged) -> _Exchange | None:
    began_ns = outcome.start_ns - (outcome.integer("duration_ms") or 0) * 1_000_000
    after = bisect.bisect(waiting, began_ns, key=lambda item: item[0])
    fitting = [
        index
        for index in range(max(after - 1, 0), min(after + 1, len(waiting)))
        if began_ns - _SLACK_NS <= waiting[index][0] <= outcome.start_ns
    ]
    if not fitting:
        return None
    return waiting.pop(min(fitting, key=lambda index: abs(waiting[index][0] - began_ns)))[1]


def _sub_agent(prompt_id: str | None, agents: dict[str | None, str | None]) -> str | None:
    """A sub-agent's prompts are numbered after its id, as in `ID#0`."""
    agent_id = (prompt_id or "").partition("#")[0]
    return agent_id if agent_id in agents else None


def _model_call(exchange: _Exchange, agents: dict[str | None, str | None]) -> ModelCall:
    first, outcome, details = exchange.records[0], exchange.outcome, exchange.details
    role, thread, agent = first.text("role") or "main", None, None
    if role == "subagent":
        thread = (first.text("prompt_id") or role).partition("#")[0]
        agent = agents.get(thread)
    elif role != "main":  # The program's own questions, such as which model to use.
        thread, agent = f"{role} {first.origin.source.ref}", role
    facts = Facts(api="gemini", request_model=first.text("model") if exchange.request else None)
    for log in exchange.records:
        facts |= log.body.facts
    if outcome and outcome.name == _RESPONSE:
        counts = {"prompt_token_count": outcome.integer("input_token_count")}
        counts["candidates_token_count"] = outcome.integer("output_token_count")
        facts |= facts_of_usage(counts) | Facts(response_model=outcome.text("model"))
    reply = outcome.body.messages if outcome else None
    lost = Flaw("sequence_hole", "Its instructions are in no record.")
    return ModelCall(
        origin=first.origin,
        also=origins(exchange.records)[1:],
        end_ns=(outcome or first).end_ns,
        thread=thread,
        agent=agent,
        system=details.body.system if details else Side(flaw=lost),
        input=exchange.request.body.messages if exchange.request else None,
        output=reply and dataclasses.replace(reply, messages=list(map(_as_sent, reply.messages))),
        facts=facts,
        has_choices=bool(outcome and outcome.body.has_choices),
        error=outcome.text("error") or outcome.body.error if outcome else None,
    )


def _as_sent(message: Message) -> Message:
    """It logs call ids as `NAME__ID`, and gives the model only the `ID`."""
    parts = tuple(
        dataclasses.replace(part, id=part.id.removeprefix(f"{part.name}__"))
        if isinstance(part, Call) and part.id
        else part
        for part in message.parts
    )
    details = (*message.details, *(call.id for call in message.calls if call.id))
    call_id = message.call_id and message.call_id.removeprefix(f"{message.name}__")
    return dataclasses.replace(message, parts=parts, call_id=call_id, details=details)


def _outside_histories(
    logs: list[Logged], calls: list[ModelCall], agents: dict[str | None, str | None]
) -> Iterator[Event]:
    """Prompts and tool runs that no later request repeats, and the runs that start sub-agents."""
    repeated_until = {call.thread: call.start_ns for call in calls if call.input}
    reported = [run for log in logs if log.name == _TOOL_SPAN for run in _of_span(log, agents)]
    results = {(run.thread, _meaning(run)): run for run in reported}
    for log in logs:
        thread = _sub_agent(log.text("prompt_id"), agents)
        is_repeated = log.start_ns <= repeated_until.get(thread, -1)
        if log.name == _PROMPT and not is_repeated:
            yield Said(origin=log.origin, message=log.prompt("prompt"))
        elif log.name == _TOOL and (_started_by(log) or not is_repeated):
            run = ToolRun(
                origin=log.origin,
                thread=thread,
                name=log.text("function_name"),
                arguments=log.text("function_args"),
                error=None if is_repeated else log.text("error"),
                started_thread=_started_by(log),
                is_fallback=True,
            )
            span = None if is_repeated else results.get((thread, _meaning(run)))
            yield dataclasses.replace(run, result=span.result) if span else run


def _meaning(run: ToolRun) -> object:
    return Call(None, run.name or "", run.arguments or "").meaning


def _started_by(log: Logged) -> str | None:
    match jsontext.parse(log.text("metadata") or ""):
        case {"agentId": str(agent_id)}:
            return agent_id
    return None


def _of_span(span: Logged, agents: dict[str | None, str | None]) -> Iterator[ToolRun]:
    match jsontext.parse(span.text("gen_ai.output.messages") or ""):
        case {
            "request": {"name": str(name), "args": arguments, "prompt_id": str(prompt_id)},
            "response": {"responseParts": list(parts)},
        } if name != _CLOSING_TOOL:
            yield ToolRun(
                origin=span.origin,
                thread=_sub_agent(prompt_id, agents),
                name=name,
                arguments=jsontext.dump(arguments),
                result=_as_sent(shapes.read_or_raw({"role": "user", "parts": parts}, "user")[0]),
            )


def _lost_records(logs: list[Logged], exchanges: list[_Exchange]) -> Iterator[Loss]:
    """No sequence numbers the logs, but each of a call's records shows that it had the others."""
    spans = [log for log in logs if log.name == _CALL_SPAN]
    joined = {exchange.span for exchange in exchanges}
    alone = [exchange.records[0] for exchange in exchanges if exchange.request is None]
    for log in (*alone, *(span for span in spans if span not in joined)):
        detail = "The log of this model call's request never arrived."
        yield Loss(origin=log.origin, reason="missing_model_call", detail=detail)
    for exchange in exchanges:
        if exchange.request and not exchange.details:
            detail = "The log of this model call's instructions and settings never arrived."
            yield Loss(origin=exchange.request.origin, reason="sequence_hole", detail=detail)
        if exchange.request and exchange.outcome and spans and not exchange.span:
            detail = "The span with this model call's tools never arrived."
            yield Loss(origin=exchange.request.origin, reason="missing_parent", detail=detail)


def _lost_reasoning(calls: list[ModelCall]) -> Iterator[Loss]:
    """A later history makes up for a lost or damaged reply, but never has its reasoning."""
    last_histories = {call.thread: call.start_ns for call in calls if call.input}
    for call in calls:
        is_whole = call.error or (call.output and not call.output.flaw)
        if not is_whole and call.start_ns < last_histories.get(call.thread, 0):
            detail = "This model call's response is missing or damaged, with any reasoning in it."
            yield Loss(origin=call.origin, reason="sequence_hole", detail=detail)


def _lost_from_sub_agents(logs: list[Logged], calls: list[ModelCall]) -> Iterator[Loss]:
    made = Counter(call.thread for call in calls)
    for log in logs:
        if log.name == _AGENT_END:
            agent_id, least = log.text("agent_id"), log.integer("turn_count") or 0
        else:
            agent_id, least = _started_by(log), int(log.text("success") == "true")
        if agent_id and made[agent_id] < least:
            detail = "A sub-agent made more model calls than are here."
            yield Loss(origin=log.origin, reason="missing_model_call", detail=detail)
    finished = [log for log in logs if log.name == _AGENT_END]
    replies = (message for call in calls if call.output for message in call.output.messages)
    asked = sum(call.name == _AGENT_TOOL for reply in replies for call in reply.calls)
    if sum(log.text("function_name") == _AGENT_TOOL for log in logs) < min(asked, len(finished)):
        detail = "The log that says which tool call started a sub-agent never arrived."
        yield Loss(origin=finished[-1].origin, reason="sequence_hole", detail=detail)


DIALECT = Dialect(
    "gemini_cli",
    lambda record: record.origin.scope == "gemini-cli",
    read,
    Keys(
        names="function_name",
        words="llm_call tool_call schedule_tool_calls agent_call",
        content="request_text response_text function_args",
        metadata="gen_ai.* reasoning command subcommand result hook_* user_prompt trusted_content",
    ),
    replaces=("genai", "genai_events"),
    finish=finish,
    ends_with_root=False,
    has_whole_traces=False,
    closing_tools=_CLOSING_TOOL,
    fixes=dict.fromkeys(
        ("content_not_captured", "call_without_result"),
        "Set GEMINI_TELEMETRY_LOG_PROMPTS=true. If it is, the run was killed or logs were lost.",
    ),
)
