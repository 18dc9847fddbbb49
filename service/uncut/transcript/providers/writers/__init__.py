"""Writes a model call as a request to any of four APIs, and says what has no place in it."""

from typing import NamedTuple

from uncut.transcript.messages import Message
from uncut.transcript.providers.facts import Api, Facts
from uncut.transcript.providers.writers import anthropic, chat, gemini, responses
from uncut.transcript.providers.writers.draft import Json, RequestDraft

_WRITERS = {
    "openai": chat.write,
    "responses": responses.write,
    "anthropic": anthropic.write,
    "gemini": gemini.write,
}
_API_BY_WORD: dict[str, Api] = {
    **dict.fromkeys(("anthropic", "claude"), "anthropic"),
    **dict.fromkeys(("gemini", "google", "vertex", "gcp"), "gemini"),
    "responses": "responses",
}


class Request(NamedTuple):
    api: Api
    body: Json
    notes: list[str]


def write(messages: list[Message], facts: Facts, api: Api | None = None) -> Request:
    """For the API that the call went to, unless another is given."""
    own = api_of(facts)
    draft = RequestDraft(messages, facts, api or own, own)
    body = _WRITERS[draft.api](draft)
    return Request(draft.api, body, draft.notes())


def api_of(facts: Facts) -> Api:
    """Most sources name only the provider. Nearly every other provider takes Chat Completions."""
    if facts.api:
        return facts.api
    if facts.is_stateful or (facts.response_id or "").startswith("resp_"):
        return "responses"
    provider = (facts.provider or "").lower()
    # A cloud serves other makers' models in their own shapes.
    is_cloud = not provider or any(name in provider for name in ("bedrock", "vertex"))
    clues = f"{provider} {facts.request_model or facts.response_model}" if is_cloud else provider
    return next((api for word, api in _API_BY_WORD.items() if word in clues.lower()), "openai")
