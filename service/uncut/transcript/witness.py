"""Tells whether a reply is one that a known model call gave, in whatever form it is repeated."""

from uncut.transcript.events import ModelCall
from uncut.transcript.messages import Message, squeeze
from uncut.transcript.replies import join_reply


def replies_of(call: ModelCall) -> list[Message]:
    messages = call.output.messages if call.output else []
    messages = messages if call.has_choices else join_reply(messages)
    return [message for message in messages if message.role == "assistant"]


class Witness:
    def __init__(self) -> None:
        self.response_ids: set[str] = set()
        self._texts = {""}
        self._calls: set[object] = set()

    def add(self, call: ModelCall) -> None:
        self.response_ids.update(filter(None, [call.facts.response_id]))
        last = call.input.messages[-1:] if call.input else []
        prefill = "".join(message.text for message in last if message.role == "assistant")
        for reply in replies_of(call):
            self._texts.add(squeeze(prefill + reply.text))
            self._calls.update(item.meaning for item in reply.calls)
            self._calls.update(item.id for item in reply.calls if item.id)

    def has_seen(self, reply: Message) -> bool:
        """A repeat may be trimmed, and may have other call ids or tidied arguments."""
        if any(c.id not in self._calls and c.meaning not in self._calls for c in reply.calls):
            return False
        text = "" if reply.flaws else squeeze(reply.text)
        return text in self._texts or any(text in whole for whole in self._texts)
