"""Answers an agent's requests from the record of an earlier run, and notes how they differ."""

import asyncio
import contextlib
import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from uncut.errors import UsageError
from uncut.recording.comparison import Comparison
from uncut.recording.credentials import Keys
from uncut.recording.matching import RecordedCall, match, nearest, question_of
from uncut.recording.original import Original
from uncut.recording.proxy import refusal
from uncut.recording.spans import digest_of
from uncut.recording.volatile import Renames
from uncut.transcript import jsontext
from uncut.transcript.dialects.proxy import RERUN_OF
from uncut.transcript.exchanges import GEMINI_PATH, Exchange, Kind
from uncut.transcript.histories import Histories

# How long a reply waits for the calls that came before it in the record.
_ORDER_SECONDS = 10
# Where an agent fetches the reply of a call that ran in the background.
_STORED_RESPONSE = re.compile("/responses/.")


@dataclass(frozen=True)
class Plan:
    """Calls from number `stop_at` on are not served: they go live, or the rerun ends there."""

    stop_at: int | None = None
    goes_live: bool = False
    model: str | None = None

    def check(self, original: Original) -> None:
        numbers = [call.number for call in original.calls] or [0]
        if (
            self.stop_at is not None
            and not numbers[0] <= self.stop_at <= numbers[-1] + self.goes_live
        ):
            raise UsageError(f"the record has model calls {numbers[0]} to {numbers[-1]}")

    def attributes(self, original: Original) -> dict[str, object]:
        """For the manifest of the new trial."""
        limit = "uncut.rerun.live_from" if self.goes_live else "uncut.rerun.until"
        return {RERUN_OF: original.trial.key, limit: self.stop_at}

    def serves(self, call: RecordedCall) -> bool:
        return self.stop_at is None or call.number < self.stop_at


class Unanswered(NamedTuple):
    request: str
    nearest: RecordedCall | None


@dataclass
class Findings:
    served: int = 0
    live: int = 0
    unanswered: Unanswered | None = None
    has_reached_stop: bool = False


class Rerun:
    """The proxy's `Script`. `stop` ends the agent."""

    def __init__(
        self, original: Original, plan: Plan, keys: Keys, stop: Callable[[str], None]
    ) -> None:
        self._original, self._plan, self._keys, self._stop = original, plan, keys, stop
        self.findings = Findings()
        self._histories = Histories()
        self._unasked = dict.fromkeys(original.calls)
        self._pending = {call: asyncio.Event() for call in filter(plan.serves, original.calls)}
        self._stopped: str | None = None
        self._is_live = plan.goes_live and not self._pending
        self.renames = Renames("\n".join(call.arguments for call, _ in original.trial.tool_calls()))
        self.comparison = Comparison(self.renames)

    @property
    def never_asked(self) -> list[int]:
        """The calls that were to be served, and that the agent did not make."""
        return [call.number for call in self._unasked if self._plan.serves(call)]

    async def answer(self, asked: Exchange) -> Exchange | None:
        if self._stopped:
            return refusal(400, self._stopped)
        if asked.kind is not Kind.CALL:
            return None if self._is_live else self._answer_other(asked)
        as_recorded = self.renames.as_recorded(self._keys.masked(bytes(asked.request)))
        question = question_of(dataclasses.replace(asked, request=as_recorded), self._histories)
        call = match(question, self._unasked)
        if call is None:
            if self._plan.stop_at is None or (self.never_asked and not self.findings.live):
                return self._give_up(Unanswered(str(question), nearest(question, self._unasked)))
            return self._go_past_the_record(asked)
        del self._unasked[call]
        self.comparison.add(call, question)
        try:
            await self._wait_for_earlier(call)
        finally:
            self._settle(call)
        if self._stopped or not self._plan.serves(call):
            return self._go_past_the_record(asked)
        self.findings.served += 1
        response = self.renames.as_now(bytes(call.answer.response))
        return dataclasses.replace(call.answer, response=response, is_served=True)

    async def _wait_for_earlier(self, call: RecordedCall) -> None:
        """Replies come at once, so one agent could overtake another whose files it needs."""
        earlier = [other for other in self._pending if other.end_ns <= call.start_ns]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ORDER_SECONDS):
                for settled in [self._pending[other] for other in earlier]:
                    await settled.wait()
        for other in earlier:  # nothing waits for a late one twice
            self._settle(other)

    def _settle(self, call: RecordedCall) -> None:
        if settled := self._pending.pop(call, None):
            settled.set()

    def _go_past_the_record(self, asked: Exchange) -> Exchange | None:
        if self._stopped or not self._plan.goes_live:
            self.findings.has_reached_stop = not self.findings.unanswered
            return self._end(f"the rerun was to stop before model call {self._plan.stop_at}")
        self._is_live = True
        self.findings.live += 1
        if self._plan.model:
            _change_model(asked, self._plan.model)
        return None

    def _answer_other(self, asked: Exchange) -> Exchange:
        """Any count of tokens will do, but an embedding is of its own text alone."""
        others, digest = self._original.others, digest_of(asked)
        alike = [(d, e) for d, e in others if (e.method, e.path) == (asked.method, asked.path)]
        is_of_content = any(word in asked.path.lower() for word in ("embed", "moderations"))
        exact = [answer for recorded, answer in alike if recorded == digest]
        for answer in exact or [answer for _, answer in alike if not is_of_content]:
            if answer.kind is Kind.ASIDE or (answer.status or 0) >= 400:
                return dataclasses.replace(answer, is_served=True)
        is_read = asked.method in ("GET", "HEAD") and not _STORED_RESPONSE.search(asked.path)
        if is_read or (asked.kind is Kind.ASIDE and not is_of_content):
            return refusal(404, "the record has no answer to this")
        request = self._keys.masked(f"{asked.method} {asked.path}".encode()).decode()
        return self._give_up(Unanswered(request, None))

    def _give_up(self, unanswered: Unanswered) -> Exchange:
        self.findings.unanswered = unanswered
        return self._end("the record has no answer to a request of the rerun")

    def _end(self, reason: str) -> Exchange:
        if not self._stopped:
            self._stopped = reason
            self._stop(reason)
        return refusal(400, self._stopped)


def _change_model(asked: Exchange, model: str) -> None:
    if in_path := GEMINI_PATH.search(asked.path):
        start, end = in_path.span(1)
        asked.path = asked.path[:start] + quote(model, safe="") + asked.path[end:]
    elif members := jsontext.members(asked.request):
        kept = {name: msgspec.Raw(value) for name, value in members.items()}
        asked.request = msgspec.json.encode(kept | {"model": model})
