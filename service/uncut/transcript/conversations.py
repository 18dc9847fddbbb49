"""Sorts the calls that a proxy saw into conversations, as no spans say whose each one is."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

from uncut.transcript import jsontext
from uncut.transcript.events import Event, Loss, ModelCall
from uncut.transcript.messages import Message, Text, squeeze
from uncut.transcript.places import SeenReplies
from uncut.transcript.replies import join_reply
from uncut.transcript.witness import replies_of

# A shorter argument could be part of another conversation's prompt by chance.
_SHORTEST_TASK = 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProxiedCall(Event):
    call: ModelCall
    # What the client's headers call the agent that asked.
    agent_id: str | None
    previous_response_id: str | None


@dataclass(eq=False)
class _Conversation:
    # None for the main thread, which may hold several conversations.
    thread: str | None
    first: ModelCall
    # The texts in the arguments of its latest reply, one of which may be a sub-agent's task.
    tasks: list[str] = field(default_factory=list)
    response_id: str | None = None


def reply_mark(reply: Message) -> tuple[str, tuple[tuple[str, bytes], ...]]:
    """Equal for a reply and its repeats, even if the client made up the ids of its calls."""
    return squeeze(reply.text), tuple(call.meaning for call in reply.calls)


def sort_out(proxied: list[ProxiedCall]) -> Iterator[Event]:
    """`proxied` are one run's calls, by start. Yields them with their threads, and any gaps."""
    sorter = _Sorter(proxied)
    for item in proxied:
        yield from sorter.add(item)


class _Sorter:
    def __init__(self, proxied: list[ProxiedCall]) -> None:
        with_tools = [item for item in proxied if item.call.facts.tools]
        self._uses_tools = bool(with_tools)
        self._main_agent_id = (with_tools or proxied)[0].agent_id
        self._seen = SeenReplies()
        self._conversations: list[_Conversation] = []
        # By an opening, by an opening and a reply to it, and by a response's id.
        self._known: dict[object, _Conversation] = {}

    def add(self, item: ProxiedCall) -> Iterator[Event]:
        call = item.call
        history = call.input.messages if call.input else []
        opening = opening_of(history)
        last = next((m for m in reversed(join_reply(history)) if m.role == "assistant"), None)
        mark = last and reply_mark(last)
        clues = (item.previous_response_id, (opening, mark), mark, opening)
        known = (self._known[clue] for clue in clues if clue in self._known)
        fitting = (found for found in known if _has_same_job(call, found.first))
        conversation = next(fitting, None) or self._begin(item, opening)
        is_latest = conversation.response_id == (item.previous_response_id or "")
        thread = conversation.thread if item.agent_id == self._main_agent_id else item.agent_id
        yield dataclasses.replace(call, thread=thread, is_continuation=is_latest)
        yield from self._gaps(item)

        self._known[opening] = conversation
        conversation.tasks = []
        if call.facts.response_id:
            conversation.response_id = call.facts.response_id
            self._known[call.facts.response_id] = conversation
        for reply in replies_of(call):
            mark = reply_mark(reply)
            self._known[mark] = self._known[opening, mark] = conversation
            for asked in reply.calls:
                texts = jsontext.strings_in(jsontext.parse(asked.arguments))
                conversation.tasks += [text for text in texts if len(text) >= _SHORTEST_TASK]

    def _begin(self, item: ProxiedCall, opening: tuple[str, ...]) -> _Conversation:
        """A call with no tools, in a run that has them, picks a model, writes a title or so."""
        tasks = (task for other in self._conversations for task in other.tasks)
        is_delegated = bool(opening) and any(task in opening[-1] for task in tasks)
        is_aside = self._uses_tools and not item.call.facts.tools
        thread = item.origin.source.ref if is_delegated or is_aside else None
        self._conversations.append(conversation := _Conversation(thread, item.call))
        return conversation

    def _gaps(self, item: ProxiedCall) -> Iterator[Loss]:
        if unseen := self._seen.add(item.call):
            detail = f"The proxy did not see {unseen:,} of the replies in this call's history."
            yield Loss(origin=item.origin, reason="bypassed_proxy", detail=detail)
        if item.previous_response_id:
            if item.previous_response_id not in self._known:
                detail = "This call continues a response that the proxy did not see."
                yield Loss(origin=item.origin, reason="bypassed_proxy", detail=detail)
        elif item.call.facts.is_stateful:
            yield Loss(
                origin=item.origin,
                reason="content_elsewhere",
                detail="This call names a conversation or a cache that the provider holds.",
                fix="Have the agent send its whole input with each call.",
            )


def _has_same_job(call: ModelCall, other: ModelCall) -> bool:
    """A program may show a conversation to a model with no tools, to ask about it."""
    has_tools, others_has_tools = bool(call.facts.tools), bool(other.facts.tools)
    return has_tools == others_has_tools or _instructions(call) == _instructions(other)


def _instructions(call: ModelCall) -> list[str]:
    messages = [message for side in (call.system, call.input) if side for message in side.messages]
    return [message.text for message in messages if message.role == "system"]


def opening_of(history: list[Message]) -> tuple[str, ...]:
    """The user's texts before the first reply."""
    texts: list[str] = []
    for message in history:
        if message.role in ("assistant", "tool"):
            break
        if message.role == "user":
            texts += (part.text for part in message.all(Text))
    return tuple(texts)
