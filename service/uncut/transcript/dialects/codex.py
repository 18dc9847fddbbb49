"""Codex, which logs prompts, tool results and final answers, and the rest only as timings.

A reply is rebuilt from the tool results that follow its request. Since no setting records the
instructions or the rest of a reply, a trial is never complete.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from uncut.transcript import jsontext
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.events import Chore, Event, Loss, ModelCall, Said, ToolRun
from uncut.transcript.logged import Logged, ending, grouped, holes, origins, set_aside_summary
from uncut.transcript.messages import Call, Flaw, Lost, Message, Part, Side, Text, not_captured
from uncut.transcript.providers.facts import Facts
from uncut.transcript.reader import RecordReader

_PROMPT, _ANSWER = "codex.user_prompt", "codex.agent_response"
_DECISION, _RESULT = "codex.tool_decision", "codex.tool_result"
_REQUESTS = ("codex.api_request", "codex.websocket_request")
_STREAM, _TURN = "codex.sse_event", "session_task.turn"
_START = "codex.conversation_starts"
_READ = (_START, _PROMPT, _ANSWER, _DECISION, _RESULT, *_REQUESTS, _STREAM)


def owns(record: RecordReader) -> bool:
    is_rust = record.origin.resource.get("telemetry.sdk.language") == "rust"
    return is_rust and record.origin.scope.startswith("codex")


def read(record: RecordReader) -> Iterator[Event]:
    """A span repeats the logs that were written in it as its events, without their content."""
    set_aside_summary(record)
    origin = record.origin
    for holder in (record.attributes, *(event.attributes for event in record.events)):
        name = holder.peek("event.name")
        if name in _READ:
            holder.skip("")
            if name != _STREAM or "input_token_count" in holder or "error.message" in holder:
                at_ns = origin.end_ns if name == _RESULT else origin.start_ns
                yield Logged(origin=origin, name=name, fields=holder.known, start_ns=at_ns)
    if origin.is_span and not record.events and "conversation.id" not in record.attributes:
        yield Chore(origin=origin)
    if record.name == _TURN:
        # The key comes twice: for the operating system's thread, and then for the conversation.
        *_, conversation = None, *record.attributes.under("thread.id").values()
        fields = {"conversation.id": conversation}
        yield Logged(origin=origin, name=_TURN, fields=fields, start_ns=origin.end_ns)


@dataclass
class _Step:
    """A request, and what its conversation logged until the next one."""

    reasoning_summary: str | None
    logs: list[Logged] = field(default_factory=list)
    has_usage: bool = False


def finish(events: list[Event]) -> Iterator[Event]:
    logged = [event for event in events if isinstance(event, Logged)]
    if not all(event.origin.is_span for event in logged):
        logged = [event for event in logged if event.name == _TURN or not event.origin.is_span]
    yield from holes(logged, "tool_result_seq")
    children = {
        log.text("conversation.id") for log in logged if "parent.conversation.id" in log.fields
    }
    children |= set(map(_spawned_by, logged))
    for conversation, logs in grouped(logged, "conversation.id").items():
        work = [log for log in logs if log.name not in (_START, _TURN)]
        thread = conversation if conversation in children else None
        if work:
            yield from _conversation(logs, thread)
        if work and thread is None:
            detail = "Codex records no reasoning, and none of the text beside tool calls."
            fix = "No setting records them. Judge the run by its tool calls and their results."
            yield Loss(origin=work[0].origin, reason="content_not_captured", detail=detail, fix=fix)
            yield ending(work[-1], logs[-1].name in (_ANSWER, _TURN))


def _spawned_by(log: Logged) -> str | None:
    if log.text("tool_name") == "spawn_agent":
        match jsontext.parse(log.text("output") or ""):
            case {"agent_id": str(conversation)}:
                return conversation
    return None


def _conversation(logs: list[Logged], thread: str | None) -> Iterator[Event]:
    instructions = Message(
        "system", (not_captured("What Codex tells the model before the prompt"),)
    )
    yield Said(origin=logs[0].origin, thread=thread, message=instructions)
    steps: list[_Step] = []
    summary = None
    for log in logs:
        if log.name == _START:
            summary = log.text("reasoning_summary")
        elif log.name == _PROMPT:
            yield Said(origin=log.origin, thread=thread, message=log.prompt("prompt"))
        if log.name in (_START, _PROMPT, _TURN):
            continue
        has_usage = "input_token_count" in log.fields
        if not steps or log.name in _REQUESTS or (has_usage and steps[-1].has_usage):
            steps.append(_Step(summary))
        steps[-1].logs.append(log)
        steps[-1].has_usage |= has_usage
        if log.name == _RESULT:
            yield Said(origin=log.origin, thread=thread, message=_result(log))
        if spawned := _spawned_by(log):
            call_id, name = log.text("call_id"), log.text("tool_name")
            yield ToolRun(
                origin=log.origin, thread=thread, call_id=call_id, name=name, started_thread=spawned
            )
    yield from (_model_call(step, thread) for step in steps)


def _content(log: Logged, key: str) -> list[Part]:
    text = log.text(key)
    if text is None:
        return [not_captured(f"The {key}")]
    cut = Lost(Flaw("cut_upstream", f"Codex cut this {key}, and marked the cut."))
    return [Text(text), cut] if log.text(f"{key}_truncated") == "true" else [Text(text)]


def _result(log: Logged) -> Message:
    parts, failed = tuple(_content(log, "output")), log.text("success") == "false"
    return Message("tool", parts, log.text("call_id"), log.text("tool_name"), failed)


def _model_call(step: _Step, thread: str | None) -> ModelCall:
    logs = step.logs
    parts = [part for log in logs if log.name == _ANSWER for part in _content(log, "response")]
    # A call that was approved and never finished has only its decision.
    tools = {log.text("call_id"): log for log in logs if log.name in (_DECISION, _RESULT)}
    for call_id, log in tools.items():
        parts.append(Call(call_id, log.text("tool_name") or "", log.text("arguments") or ""))
        if "arguments" not in log.fields:
            parts.append(not_captured("What a tool was called with"))
    own = [log for log in logs if log.name != _RESULT] or logs
    usage = next((log for log in logs if "input_token_count" in log.fields), logs[0])
    effort = usage.text("model_reasoning_effort")
    reasoning = {"effort": effort} if effort else {}
    # It logs `auto` when nothing is set, and then sends the model's own default.
    if step.reasoning_summary in ("concise", "detailed"):
        reasoning["summary"] = step.reasoning_summary
    errors = (log.text("error.message") for log in logs if log.name in (*_REQUESTS, _STREAM))
    return ModelCall(
        origin=logs[0].origin,
        also=origins(own)[1:],
        end_ns=usage.end_ns,
        thread=thread,
        is_continuation=True,
        input=Side(),
        output=Side([Message("assistant", tuple(parts))]) if parts else None,
        error=next(filter(None, errors), None),
        facts=Facts(
            request_model=usage.text("model"),
            api="responses",
            input_tokens=usage.integer("input_token_count"),
            output_tokens=usage.integer("output_token_count"),
            cached_input_tokens=usage.integer("cached_token_count"),
            reasoning_tokens=usage.integer("reasoning_token_count"),
            settings={"reasoning": reasoning} if effort else {},
        ),
    )


DIALECT = Dialect(
    "codex",
    owns,
    read,
    Keys(
        conversation="conversation.id parent.conversation.id",
        names="tool_name call_id event.kind",
        numbers="*_token_count tool_result_seq duration_ms",
        metadata="gen_ai.usage.*",
    ),
    replaces=("genai",),
    finish=finish,
    ends_with_root=False,
    has_whole_traces=False,
    fixes={
        "content_not_captured": (
            "No setting records Codex's instructions. For prompts, tools and answers, set "
            "exporter, log_user_prompt and log_agent_responses under [otel] in its config.toml."
        ),
        "cut_upstream": "Under [otel] in Codex's config.toml, raise tool_result.max_bytes.",
        "no_completion_marker": (
            "Wait if Codex is still running. Its end shows only with log_agent_responses or traces."
        ),
        "sequence_hole": (
            "Look for failed exports, and for a sub-agent that is listed as a trial of its own. "
            "Setting eval.trial.id in OTEL_RESOURCE_ATTRIBUTES keeps the two together."
        ),
    },
)
