"""Runs an agent again on its recorded tool results, up to a step."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from uncut.errors import ConflictError, UsageError
from uncut.transcript.jsontext import as_text
from uncut.transcript.messages import Call
from uncut.trials.model import Trial, Turn


class DivergedError(ConflictError):
    """The agent asked for another tool call than the record has next."""


def _attempt_at(trial: Trial, step: int) -> list[Turn]:
    """The main agent's turns, in the attempt that the step belongs to or else in the last."""
    begun = [turn.attempt for turn in trial.turns if turn.step and turn.step <= step]
    attempt = max(begun, default=1)
    return [turn for turn in trial.turns if turn.attempt == attempt and not turn.depth]


class RecordedTools:
    """Answers the calls of the steps before `live_from_step` from the record, and then `live` does.

    `live` takes a tool's name and its arguments, as given. Recorded calls change nothing, so the
    caller must bring the environment to where the trial had it.
    """

    def __init__(self, trial: Trial, live_from_step: int, live: Callable[[str, Any], str]) -> None:
        if live_from_step < 1:
            raise UsageError("live_from_step counts from 1")
        self._live, self._lock = live, threading.Lock()
        self._steps: deque[tuple[int, list[tuple[Call, str]]]] = deque()
        flawed = {gap.turn for gap in trial.coverage.gaps if gap.reason != "no_completion_marker"}
        step = 0
        for turn in _attempt_at(trial, live_from_step):
            step = turn.step or step
            if step >= live_from_step:
                break
            calls = []
            for call in turn.tool_calls if turn.role == "assistant" else ():
                if call.result_turn is None or call.result_turn in flawed:
                    raise UsageError(
                        f"the record lacks a result of step {step}: go live from there"
                    )
                result = trial.turns[call.result_turn]
                given = result.text_seen_by_model
                text = (result.text or result.error or "") if given is None else given
                calls.append((Call(None, call.name, call.arguments), text))
            if calls:
                self._steps.append((step, calls))

    @property
    def is_live(self) -> bool:
        return not self._steps

    def __call__(self, name: str, arguments: str | Mapping[str, Any]) -> str:
        """The calls of one step may come in any order. Raises `DivergedError` on any other."""
        asked = Call(None, name, as_text(arguments)).meaning
        with self._lock:
            if self._steps:
                step, calls = self._steps[0]
                index = next((n for n, (c, _) in enumerate(calls) if c.meaning == asked), None)
                if index is None:
                    expected = ", ".join(call.name for call, _ in calls)
                    raise DivergedError(
                        f"step {step} of the record called {expected}; this call of {name} "
                        "has another name or other arguments"
                    )
                result = calls.pop(index)[1]
                if not calls:
                    self._steps.popleft()
                return result
        return self._live(name, arguments)
