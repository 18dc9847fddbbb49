"""Claude Code, which numbers its logs, and can put each Messages API body in one.

Without the bodies, a reply is rebuilt from the logs of its text and its tools. Spans add only a
tool's raw output, the end of each prompt, and the evidence of calls whose logs were lost.
"""

import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from uncut.transcript import jsontext
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.events import Chore, Event, ModelCall, Said, ToolRun
from uncut.transcript.logged import Logged, ending, grouped, holes, origins, set_aside_summary
from uncut.transcript.messages import Call, Flaw, Message, Part, Side, Text, not_captured
from uncut.transcript.providers import bodies, shapes
from uncut.transcript.providers.bodies import Body
from uncut.transcript.providers.facts import Facts, facts_of_usage
from uncut.transcript.reader import RecordReader

_PROMPT, _TEXT, _USAGE, _ERROR = "user_prompt", "assistant_response", "api_request", "api_error"
_REQUEST, _RESPONSE = "api_request_body", "api_response_body"
_DECISION, _RESULT = "tool_decision", "tool_result"
_PROMPT_SPAN, _CALL_SPAN = "claude_code.interaction", "claude_code.llm_request"
_TOOL_SPAN = "claude_code.tool"
_OF_CALLS = (_REQUEST, _RESPONSE, _TEXT, _USAGE, _ERROR)
_OF_TOOLS = (_DECISION, _RESULT, _TOOL_SPAN)
_READ = (*_OF_CALLS, *_OF_TOOLS, _PROMPT, _PROMPT_SPAN, _CALL_SPAN)
_SEQUENCE = "event.sequence"
_SEND_BODIES = "Set OTEL_LOGS_EXPORTER=otlp and OTEL_LOG_RAW_API_BODIES=1."
_MEMBER = re.compile(r'[{,]"(\w+)":')


def read(record: RecordReader) -> Iterator[Event]:
    set_aside_summary(record)
    attributes, body = record.attributes, Body()
    if record.name in (_REQUEST, _RESPONSE):
        body = _body(record)
        record.details |= body.details
    fields = {key: attributes.get(key) for key in ("session.id", _SEQUENCE)}
    if record.name in _READ:
        for holder in (*(event.attributes for event in record.events), attributes):
            holder.skip("")
            fields |= holder.known
    yield Logged(origin=record.origin, name=record.name, fields=fields, body=body)


def _body(record: RecordReader) -> Body:
    document = record.document("body")
    if document is None:
        flaw = Flaw("content_elsewhere", "Claude Code wrote the body to a file.")
        return Body(Side(flaw=flaw))
    if record.attributes.text("body_truncated") == "true":
        return _cut_body(record, jsontext.decode(document))
    read_whole = bodies.read_request if record.name == _REQUEST else bodies.read_response
    return read_whole(document, record.histories, "body")


def _cut_body(record: RecordReader, text: str) -> Body:
    """Reads a request's messages as far as they go. They come before its instructions and tools."""
    flaw = Flaw("cut_upstream", f"Claude Code cut the {record.name}.")
    whole = 0  # where the last whole member ends
    while member := _MEMBER.match(text, whole):
        try:
            whole = json.JSONDecoder().raw_decode(text, member.end())[1]
        except ValueError:
            break
    if member and member[1] == "messages":
        side = record.histories.of_json(text[member.end() :].encode(), "user", "body")
        record.details |= {"start of body": text[:whole], "end of body": side.fragment}
        return Body(Side(side.messages, flaw))
    if record.name == _RESPONSE or '"messages":' not in text[:whole]:
        record.details["body"] = text
        return Body(Side(flaw=flaw))
    record.details["end of body"] = text[whole:]
    body = bodies.read_request(f"{text[:whole]}}}".encode(), record.histories, "body")
    return dataclasses.replace(
        body,
        messages=Side(body.messages.messages if body.messages else [], flaw),
        facts=dataclasses.replace(body.facts, has_body=False),
    )


@dataclass
class _Exchange:
    """The records of one request, by name. Those of its tools are listed apart."""

    first: Logged
    request_id: str | None = None
    logs: dict[str, Logged] = field(default_factory=dict)
    texts: list[Logged] = field(default_factory=list)
    tool_ids: dict[str | None, None] = field(default_factory=dict)
    # The next request of its conversation.
    following: "_Exchange | None" = None

    def takes(self, log: Logged, request_id: str | None) -> bool:
        is_another = request_id and self.request_id and request_id != self.request_id
        return not (is_another or log.name in (_REQUEST, _CALL_SPAN, *self.logs))

    @property
    def history(self) -> Side | None:
        return self.logs[_REQUEST].body.messages if _REQUEST in self.logs else None

    @property
    def was_retried(self) -> bool:
        """No log reports a failure that is retried. The same request just comes again."""
        again = self.following
        if self.logs.keys() != {_REQUEST} or not (again and again.history and self.history):
            return False
        if self.history.flaw:
            return self.first.text("body_length") == again.first.text("body_length")
        return [m.key for m in self.history.messages] == [m.key for m in again.history.messages]


def finish(events: list[Event]) -> Iterator[Event]:
    for session in grouped(events, "session.id").values():
        session.sort(key=lambda log: (log.start_ns, log.integer(_SEQUENCE) or 0))
        # Times are in milliseconds. The added nanoseconds keep each one's records in order.
        logs = [
            dataclasses.replace(log, start_ns=log.start_ns + n) for n, log in enumerate(session)
        ]
        if any(log.name in _READ for log in logs):
            yield from holes(logs, _SEQUENCE)
            yield from _session(logs)
        else:  # A process that resumes a session starts up under another id.
            yield from (Chore(origin=log.origin) for log in logs)


def _session(logs: list[Logged]) -> Iterator[Event]:
    exchanges = _exchanges(logs)
    tools = grouped((log for log in logs if log.name in _OF_TOOLS), "tool_use_id")
    unnamed = [_tool_run([log]) for log in tools.pop(None, ()) if log.name == _RESULT]
    runs = {call_id: _tool_run(records) for call_id, records in tools.items()}
    calls = [_model_call(exchange, runs) for exchange in exchanges]
    started = _started_threads(calls)
    yield from (*calls, *unnamed)
    yield from (dataclasses.replace(run, started_thread=started.get(i)) for i, run in runs.items())
    yield from _unknown_instructions(calls, logs[0].start_ns)

    prompts = _prompts(logs)
    whole = (call for call in calls if call.input and call.input.messages and not call.input.flaw)
    repeated_until = max((call.start_ns for call in whole if call.thread is None), default=-1)
    for log in prompts:
        if log.start_ns > repeated_until:
            message = log.prompt("user_prompt" if log.origin.is_span else "prompt")
            yield Said(origin=log.origin, start_ns=log.start_ns, message=message)

    main = [*prompts, *(e.first for e in exchanges if _source(e.first) == (None, None))]
    last = max(main, key=lambda log: log.start_ns, default=logs[-1])
    ended = {log.origin.span_id for log in logs if log.name == _PROMPT_SPAN}
    inside = last.origin.parent_id if last.name == _CALL_SPAN else last.origin.span_id
    yield ending(last, inside in ended)


def _unknown_instructions(calls: list[ModelCall], began_ns: int) -> Iterator[Said]:
    """One stand-in for each conversation that has a call with no request body."""
    opening = next((call for call in calls if call.thread is None), None)
    firsts = {call.thread: call for call in reversed(calls) if call.is_continuation}
    for thread, call in firsts.items():
        message = Message("system", (not_captured("The request's body, with its instructions,"),))
        before_ns = began_ns if call is opening else call.start_ns
        yield Said(origin=call.origin, start_ns=before_ns - 1, thread=thread, message=message)


def _prompts(logs: list[Logged]) -> list[Logged]:
    """A command such as /compact is said to the program, and not to the model."""
    logged = {log.origin.span_id for log in logs if log.name == _PROMPT}
    return [
        log
        for log in logs
        if (log.name == _PROMPT and log.text("command_source") != "builtin")
        or (log.name == _PROMPT_SPAN and log.origin.span_id not in logged)
    ]


def _source(log: Logged) -> tuple[str | None, str | None]:
    """The sub-agent's id, and what the call is for if it is the program's own, like `compact`."""
    purpose = log.text("query_source") or log.text("query_source_safe") or "sdk"
    is_conversation = purpose.startswith(("sdk", "repl_main_thread", "agent"))
    return log.text("agent_id"), None if is_conversation else purpose


def _exchanges(logs: list[Logged]) -> list[_Exchange]:
    """A span counts only if its call's logs are missing.

    A gateway may leave out the request's id. A record then goes with the latest request.
    """
    responses = (log for log in logs if log.name == _RESPONSE and log.text("request_id"))
    body_ids = {log.text("request_id"): log.text("request_body_id") for log in responses}
    logged = [log for log in logs if not log.origin.is_span]
    request_ids = {log.text("request_id") for log in logged}
    exchanges: list[_Exchange] = []
    by_id: dict[str | None, _Exchange] = {}
    latest: dict[object, _Exchange] = {}
    for log in logs:
        request_id, source = log.text("request_id"), _source(log)
        if log.name == _CALL_SPAN:
            is_after_logs = not logged or log.start_ns > logged[-1].start_ns
            is_wanted = request_id not in request_ids if request_id else is_after_logs
        elif log.name in _OF_TOOLS:
            is_wanted = bool(request_id and log.text("tool_use_id"))
        else:
            is_wanted = log.name in _OF_CALLS
        if not is_wanted:
            continue
        key = log.text("request_body_id") or body_ids.get(request_id) or request_id
        found, before = by_id.get(key) if key else None, latest.get(source)
        if found is None and before and before.takes(log, request_id):
            found = before
        elif found is None:
            exchanges.append(found := _Exchange(log))
            latest[source] = found
            if before:
                before.following = found
        by_id[key], found.request_id = found, found.request_id or request_id
        if log.name in _OF_TOOLS:
            found.tool_ids[log.text("tool_use_id")] = None
        elif log.name == _TEXT:
            found.texts.append(log)
        else:
            found.logs[log.name] = log
    return [exchange for exchange in exchanges if exchange.logs or exchange.texts]


def _model_call(exchange: _Exchange, runs: dict[str | None, ToolRun]) -> ModelCall:
    first, logs = exchange.first, exchange.logs
    records = [*logs.values(), *exchange.texts]
    asked, answered = (logs[n].body if n in logs else Body() for n in (_REQUEST, _RESPONSE))
    agent_id, purpose = _source(first)
    summary = logs.get(_USAGE) or logs.get(_ERROR) or first
    usage = {
        "input_tokens": summary.integer("input_tokens"),
        "output_tokens": summary.integer("output_tokens"),
        "cache_read_input_tokens": summary.integer("cache_read_tokens"),
        "cache_creation_input_tokens": summary.integer("cache_creation_tokens"),
    }
    stated = Facts(
        api="anthropic",
        provider="anthropic",
        request_model=first.text("model") if first.name in (_REQUEST, _CALL_SPAN) else None,
        response_model=summary.text("model") if summary.name == _USAGE else None,
    )
    output = answered.messages
    if output is None or output.flaw:
        output = _rebuilt_reply(exchange, runs, output.flaw if output else None)
    error = summary.text("error") if summary.name in (_ERROR, _CALL_SPAN) else None
    return ModelCall(
        origin=records[0].origin,
        also=origins(records)[1:],
        start_ns=first.start_ns,
        end_ns=max(log.end_ns for log in records),
        thread=f"{purpose} {first.origin.source.ref}" if purpose else agent_id,
        agent=purpose or summary.text("agent.name"),
        is_continuation=asked.messages is None,
        system=asked.system,
        input=asked.messages or Side(),
        output=output,
        facts=answered.facts | asked.facts | stated | facts_of_usage(usage),
        extra=asked.extra,
        error="The request failed, and was sent again." if exchange.was_retried else error,
    )


def _rebuilt_reply(
    exchange: _Exchange, runs: dict[str | None, ToolRun], flaw: Flaw | None
) -> Side | None:
    parts: list[Part] = [Text(log.text("response") or "") for log in exchange.texts]
    for run in (runs[call_id] for call_id in exchange.tool_ids):
        parts.append(Call(run.call_id, run.name or "", run.arguments or ""))
        if run.arguments is None:
            parts.append(not_captured("What a tool was called with"))
    if not parts:
        return flaw and Side(flaw=flaw)
    if _REQUEST in exchange.logs:
        flaw = flaw or Flaw("content_not_captured", "The response's body never arrived.")
    return Side([Message("assistant", tuple(parts))], flaw)


def _tool_run(records: list[Logged]) -> ToolRun:
    """The span has the tool's raw output. The model gets it reworded, with reminders added."""
    first = records[0]
    both = dataclasses.replace(first, fields={k: v for r in records for k, v in r.fields.items()})
    name = both.text("tool_name")
    # `content` is what Read read, and what Write was given.
    output = both.text("content" if name == "Read" else "output")
    given = ("full_command", "file_path", *(() if name == "Read" else ("content", "diff")))
    named = {key: both.fields[key] for key in given if key in both.fields}
    return ToolRun(
        origin=first.origin,
        also=origins(records)[1:],
        start_ns=max(log.start_ns for log in records),
        thread=both.text("agent_id"),
        call_id=both.text("tool_use_id"),
        name=name,
        arguments=both.text("tool_input") or (jsontext.dump(named) if named else None),
        result=None if output is None else shapes.result(output),
        error=both.text("error"),
        is_fallback=True,
    )


def _started_threads(calls: list[ModelCall]) -> dict[str | None, str]:
    """A sub-agent's first request ends with the prompt of the tool call that started it."""
    waiting: dict[str, list[str | None]] = defaultdict(list)
    started, seen = {}, set()
    for call in calls:
        if call.thread and call.thread not in seen and call.input and call.input.messages:
            seen.add(call.thread)
            texts = (part.text for part in call.input.messages[-1].all(Text))
            if call_ids := next((waiting[text] for text in texts if waiting.get(text)), None):
                started[call_ids.pop(0)] = call.thread
        for message in call.output.messages if call.output else ():
            for asked in message.calls:
                match jsontext.parse(asked.arguments):
                    case {"prompt": str(prompt)}:
                        waiting[prompt].append(asked.id)
    return started


DIALECT = Dialect(
    "claude_code",
    lambda record: record.origin.scope.startswith("com.anthropic.claude_code"),
    read,
    Keys(
        names="tool_name tool_use_id request_id query_source",
        numbers=f"{_SEQUENCE} input_tokens output_tokens cache_*_tokens cost_usd duration_ms",
        words=f"{_PROMPT_SPAN} {_CALL_SPAN} {_TOOL_SPAN}",
        metadata="gen_ai.* result",
    ),
    replaces=("genai", "genai_events"),
    finish=finish,
    ends_with_root=False,
    has_whole_traces=False,
    fixes={
        "content_not_captured": f"{_SEND_BODIES} No setting records reasoning.",
        "call_without_result": f"{_SEND_BODIES} A result is in the request that follows it.",
        "content_elsewhere": "Set OTEL_LOG_RAW_API_BODIES=1, in place of a folder.",
        "cut_upstream": "Raise CLAUDE_CODE_OTEL_CONTENT_MAX_LENGTH.",
        "no_completion_marker": (
            "Wait if Claude Code is still running. Only a span shows its end, which takes "
            "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA=1 and OTEL_TRACES_EXPORTER=otlp."
        ),
    },
    cut_marker=r"\[TRUNCATED - Content exceeds \w+ limit\]",
)
