"""An HTTP request to a model API with its response, and the model call that they hold."""

import dataclasses
import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from uncut.transcript import jsontext
from uncut.transcript.histories import Histories
from uncut.transcript.jsontext import NOT_JSON, Buffer
from uncut.transcript.messages import Call, Flaw, Message, Side, Unknown
from uncut.transcript.providers import bodies, streams
from uncut.transcript.providers.bodies import Body
from uncut.transcript.providers.facts import Api, Facts, word

SCOPE = "uncut.proxy"
KIND, FAILURE = "uncut.proxy.kind", "uncut.proxy.failure"
REQUEST, RESPONSE = "uncut.proxy.request", "uncut.proxy.response"
SERVED, MASKED = "uncut.proxy.served", "uncut.proxy.masked_keys"
# The SHA-256 of a request that is no call, and so is not kept.
DIGEST = "uncut.proxy.digest"
METHOD, PATH, STATUS = "http.request.method", "url.path", "http.response.status_code"
REQUEST_HEADER, RESPONSE_HEADER = "http.request.header.", "http.response.header."
# With these, Claude Code and Codex say which of their agents is asking.
AGENT_HEADERS = ("x-claude-code-agent-id", "thread-id")
# Among the details of a request's `Body`.
PREVIOUS_RESPONSE = "request: previous_response_id"
GEMINI_PATH = re.compile(r"/(?:models|tunedModels)/([^/:]+):(?:streamG|g)enerateContent$")
_IN_BACKGROUND = Flaw(
    "bypassed_proxy", "It ran in the background, and a reply that is fetched later is not recorded."
)
_APIS: dict[Api, re.Pattern[str]] = {
    "openai": re.compile("/chat/completions/?$"),
    "responses": re.compile("/responses/?$"),
    "anthropic": re.compile(r"/v1/messages/?$"),
    "gemini": GEMINI_PATH,
}


class Kind(StrEnum):
    CALL = "call"
    # Known to be no model call, such as a count of tokens. Its response is kept for reruns.
    ASIDE = "aside"
    # Neither body is kept, since an unknown endpoint may well exchange credentials.
    OTHER = "other"


@dataclass(repr=False, eq=False)
class Exchange:
    """Bodies are without any content encoding. `path` is what follows the upstream's base URL."""

    kind: Kind
    method: str
    path: str
    request_headers: dict[str, str] = field(default_factory=dict)
    request: Buffer = b""
    # None if no response began.
    status: int | None = None
    response_headers: dict[str, str] = field(default_factory=dict)
    response: Buffer = b""
    # Why the response is absent, or stops early.
    failure: str | None = None
    is_served: bool = False

    @property
    def is_event_stream(self) -> bool:
        """Some servers give their streams no content type."""
        declared = "text/event-stream" in self.response_headers.get("content-type", "")
        return declared or bytes(self.response[:6]).startswith((b"data:", b"event:"))


def api_of(path: str) -> Api | None:
    return next((api for api, pattern in _APIS.items() if pattern.search(path)), None)


def requested_model(exchange: Exchange) -> str | None:
    if in_path := GEMINI_PATH.search(exchange.path):
        return in_path[1]
    return word(jsontext.parse((jsontext.members(exchange.request) or {}).get("model", b"null")))


def read_request(exchange: Exchange, histories: Histories) -> Body:
    asked = bodies.read_request(exchange.request, histories, "request")
    model = asked.facts.request_model or requested_model(exchange)
    stated = Facts(api=api_of(exchange.path), request_model=model, has_body=True)
    return dataclasses.replace(asked, facts=stated | asked.facts)


def read_response(exchange: Exchange, histories: Histories) -> Body:
    """A reply that broke off is an error and no loss: the agent got no more of it either."""
    if exchange.status is None:
        return Body(error=exchange.failure or "No response came.")
    if exchange.status >= 300:
        return Body(error=f"HTTP {exchange.status}: {jsontext.decode(exchange.response)}".strip())
    document, others = _joinable(exchange) if exchange.is_event_stream else (exchange.response, [])
    if document is None or (exchange.failure and jsontext.parse(document) is NOT_JSON):
        cause = exchange.failure or "The stream ended with no reply."
        return Body(error=cause, extra={"response": jsontext.decode(exchange.response)})
    answered = bodies.read_response(document, histories, "response")
    side, error = answered.messages, answered.error
    if side and side.flaw and (exchange.is_event_stream or exchange.failure):
        error = exchange.failure or "The stream ended before the reply did."
    elif side and answered.details.get("response: status") in ("queued", "in_progress"):
        side = Side(side.messages, _IN_BACKGROUND)
    if side and error:
        side = Side([_without_unfinished_call(message) for message in side.messages])
    extra = {"response: other events": "\n".join(others)} if others else {}
    return dataclasses.replace(answered, messages=side, error=error, extra=answered.extra | extra)


def event_data(stream: Buffer) -> list[str]:
    """The data of each server-sent event, and of one that the stream breaks off in."""
    import httpx2  # slow to import, and ingest loads every dialect

    response = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream; charset=utf-8"},
        content=bytes(stream) + b"\n\n",
        request=httpx2.Request("POST", "/"),
    )
    return [event.data for event in httpx2.EventSource(response, None) if event.data]


def _joinable(exchange: Exchange) -> tuple[bytes | None, list[str]]:
    """The stream's chunks as one JSON document, and the events that are no chunks."""
    chunks: list[Any] = []
    texts, others = [], []
    for data in event_data(exchange.response):
        if isinstance(chunk := jsontext.parse(data), dict):
            chunks.append(chunk)
            texts.append(data)
        elif data != "[DONE]":
            others.append(data)
    if len(chunks) == 1 and streams.join(chunks) is None:  # an error, or a refused prompt
        return texts[0].encode(), others
    return f"[{','.join(texts)}]".encode() if texts else None, others


def _without_unfinished_call(message: Message) -> Message:
    """No agent can have run a call whose JSON breaks off, so it needs no result."""
    last = message.parts[-1] if message.parts else None
    if not isinstance(last, Call) or last.arguments[:1] not in ("", "{"):
        return message
    if jsontext.parse(last.arguments) is not NOT_JSON:
        return message
    unfinished = Unknown("unfinished", f"{last.name} {last.arguments}")
    return dataclasses.replace(message, parts=(*message.parts[:-1], unfinished))
