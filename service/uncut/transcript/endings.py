"""Finds the conversations that stop without a reply, a closing tool or an error."""

from collections import defaultdict
from collections.abc import Iterator

from uncut.transcript.assembly import Attempt
from uncut.transcript.drafts import StepDraft, TurnDraft
from uncut.transcript.events import End, ModelCall, ToolRun, Unread
from uncut.transcript.tree import Thread

# A harness may ask another model for a summary or a title before its own next call.
_CALLS_BETWEEN = 3


class Endings:
    def __init__(self, attempt: Attempt, closing_tools: frozenset[str]) -> None:
        self._attempt, self._closing_tools = attempt, closing_tools
        self._steps: dict[Thread, list[StepDraft]] = defaultdict(list)
        for step in attempt.steps:
            self._steps[step.reply.node.thread].append(step)
        self._closed_ns: dict[Thread, int] = {
            node.thread: node.event.start_ns
            for node in attempt.nodes
            if isinstance(node.event, ToolRun) and node.event.name in closing_tools
        }
        failures = (e.end_ns for e in attempt.events if isinstance(e, End) and e.error)
        self._failed_ns = max(failures, default=-1)

    def of_threads(self) -> Iterator[TurnDraft]:
        """The last turn of each thread that stops on a result or a prompt."""
        last: dict[Thread, TurnDraft] = {
            draft.node.thread: draft
            for draft in self._attempt.drafts
            if draft.role is None and draft.message.role in ("user", "assistant", "tool")
        }
        for thread, steps in self._steps.items():
            step = steps[-1]
            is_closed = self._closed_ns.get(thread, -1) >= step.call.start_ns or self._closes(step)
            has_failed = self._failed_ns >= step.call.end_ns or _is_inside_failure(step)
            if not (last[thread].message.role == "assistant" or is_closed or has_failed):
                yield last[thread]

    def before_other_calls(self) -> Iterator[TurnDraft]:
        """Each result that no model was given, though other calls follow, such as a judge's."""
        for steps in self._steps.values():
            for number, step in enumerate(steps[:-1], 1):
                results = [s.result for reply in step.replies for s in reply.slots if s.result]
                if not results or step.follower or self._closes(step):
                    continue
                later = steps[number : number + _CALLS_BETWEEN + 1]
                goes_on = any(_goes_on_afresh(step, results, other) for other in later)
                if not (goes_on or _is_inside_failure(step, apart_from=later[0])):
                    yield results[-1]

    def _closes(self, step: StepDraft) -> bool:
        called = (slot.call.name for reply in step.replies for slot in reply.slots)
        return not self._closing_tools.isdisjoint(called)


def _is_inside_failure(step: StepDraft, apart_from: StepDraft | None = None) -> bool:
    """Whether an agent or tool around this call, and not around the other, ended in an error."""
    shared = set(apart_from.reply.node.ancestors()) if apart_from else set()
    around = (node.event for node in step.reply.node.ancestors() if node not in shared)
    return any(event.error and not isinstance(event, Unread | ModelCall) for event in around)


def _goes_on_afresh(step: StepDraft, results: list[TurnDraft], later: StepDraft) -> bool:
    """Whether the same agent went on from a compacted history, or from one written out as text."""
    instructions = [[m.text for m in s.messages if m.role == "system"] for s in (step, later)]
    tools = [s.call.facts.tools for s in (step, later)]
    traces = [s.call.origin.source.trace_id for s in (step, later)]
    if later.goes_on or any(first != second for first, second in (instructions, tools, traces)):
        return False
    earlier = {message.key for message in step.messages}
    new = [message for message in later.messages if message.key not in earlier]
    if new and any(m.role == "user" and m.key in earlier for m in later.messages):
        return True
    texts = [draft.message.text.strip() for draft in results]
    is_quoted = any(all(text in message.text for text in texts) for message in new)
    return is_quoted and bool(instructions[0] or tools[0])
