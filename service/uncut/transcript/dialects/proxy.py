"""What `uncut run` and `uncut rerun` write: a span for each request, with both bodies whole."""

from collections import defaultdict
from collections.abc import Iterator

from uncut.transcript import exchanges
from uncut.transcript.conversations import ProxiedCall, sort_out
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.events import Event, Loss, ModelCall, Notice
from uncut.transcript.exchanges import Exchange, Kind
from uncut.transcript.jsontext import Buffer
from uncut.transcript.providers.facts import Facts
from uncut.transcript.reader import RecordReader

RERUN_OF = "uncut.rerun.of"
# The work tree: its state at the start is on a span of its own, and at the end on the root.
WORKSPACE = "uncut.workspace."
_GIT_FIX = "Leave the repository's objects in place while the agent runs."


def read(record: RecordReader) -> Iterator[Event]:
    attributes, origin = record.attributes, record.origin
    attributes.skip("gen_ai.", "error.")  # for backends: the bodies say the same
    attributes.skip("process.", WORKSPACE)  # a command or a patch may look like a message
    if original := origin.environment.get(RERUN_OF):
        yield Notice(origin=origin, reason="rerun", detail=f"This is a rerun of {original}.")
    if problem := attributes.text(WORKSPACE + "error"):
        detail = f"The work tree's final state could not be read: {problem}"
        yield Loss(origin=origin, reason="content_not_captured", detail=detail, fix=_GIT_FIX)
    if exchanges.KIND not in attributes:
        return
    if attributes.get(exchanges.MASKED):
        detail = "The agent's API key was in this call's text, and is masked in the record."
        yield Notice(origin=origin, reason="key_masked", detail=detail)
    kind = attributes.text(exchanges.KIND)
    exchange = Exchange(
        Kind.CALL if kind == Kind.CALL else Kind.OTHER,
        attributes.text(exchanges.METHOD) or "",
        attributes.text(exchanges.PATH) or "",
        status=attributes.integer(exchanges.STATUS),
        failure=attributes.text(exchanges.FAILURE),
    )
    if exchange.kind is Kind.CALL:
        yield _call(record, exchange)
    elif kind == Kind.ASIDE:
        attributes.skip(exchanges.RESPONSE)
    elif exchange.method == "POST" and (exchange.status or 0) < 400:
        detail = f"POST {exchange.path[:200]} may be a model call, and could not be recorded."
        yield Loss(origin=origin, reason="bypassed_proxy", detail=detail)


def _call(record: RecordReader, exchange: Exchange) -> ProxiedCall:
    attributes = record.attributes
    exchange.request = _body(record, exchanges.REQUEST)
    exchange.response = _body(record, exchanges.RESPONSE)
    content_type = attributes.text(exchanges.RESPONSE_HEADER + "content-type")
    exchange.response_headers["content-type"] = content_type or ""
    asked = exchanges.read_request(exchange, record.histories)
    answered = exchanges.read_response(exchange, record.histories)
    record.details |= asked.details | answered.details
    stated = Facts(api=asked.facts.api, provider=attributes.text("gen_ai.provider.name"))
    call = ModelCall(
        origin=record.origin,
        system=asked.system,
        input=asked.messages,
        output=answered.messages,
        facts=stated | answered.facts | asked.facts,
        has_choices=answered.has_choices,
        extra=asked.extra | answered.extra,
        error=answered.error,
        is_authority=True,
        is_served=attributes.get(exchanges.SERVED) is True,
    )
    agent_id = attributes.text(*(exchanges.REQUEST_HEADER + h for h in exchanges.AGENT_HEADERS))
    previous = asked.details.get(exchanges.PREVIOUS_RESPONSE)
    return ProxiedCall(
        origin=record.origin, call=call, agent_id=agent_id, previous_response_id=previous
    )


def _body(record: RecordReader, key: str) -> Buffer:
    """Text, or bytes if it was not UTF-8."""
    value = record.attributes.raw(key)
    return record.attributes.view(value) if value else b""


def finish(events: list[Event]) -> Iterator[Event]:
    runs = defaultdict(list)
    for event in events:
        if isinstance(event, ProxiedCall):
            runs[event.origin.attempt].append(event)
        else:
            yield event
    for calls in runs.values():
        yield from sort_out(calls)


DIALECT = Dialect(
    "proxy",
    lambda record: record.origin.scope == exchanges.SCOPE,
    read,
    Keys(
        names=f"{exchanges.KIND} {RERUN_OF}",
        numbers=f"process.exit.code uncut.rerun.* {exchanges.SERVED}",
        words="start",
        content=f"{exchanges.REQUEST} {exchanges.RESPONSE}",
        environment="uncut.rerun.*",
    ),
    replaces=("genai", "genai_events"),
    finish=finish,
    closing_tools="complete_task submit finish final_answer",
)
