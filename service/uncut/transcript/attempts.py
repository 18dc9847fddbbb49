"""Tells apart the runs that went under one trial's ids."""

from collections import defaultdict
from itertools import chain, takewhile

from uncut.transcript.events import Event, ModelCall, ToolRun
from uncut.transcript.tree import Node


def split(nodes: list[Node[Event]]) -> list[list[Node[Event]]]:
    """`nodes` are by start, and so is each attempt.

    An attempt id decides where there is one. Without it, a trace, or a span with the trial's id,
    starts a new attempt if its first call is given the same prompt again, with no history.
    """
    ids: dict[Node[Event] | None, str | None] = {None: None}
    tops: dict[Node[Event] | None, Node[Event] | None] = {None: None}
    parts: dict[object, list[Node[Event]]] = defaultdict(list)
    for node in nodes:
        unsettled = list(takewhile(lambda item: item not in ids, chain([node], node.ancestors())))
        for item in reversed(unsettled):
            origin = item.event.origin
            ids[item] = item.during or origin.attempt or ids[item.parent]
            is_top = origin.names_trial and not isinstance(item.event, ModelCall | ToolRun)
            tops[item] = tops[item.parent] or (item if is_top and origin.is_span else None)
        top = tops[node]
        parts[ids[node] or (top.event.origin if top else node.event.origin.source.trace_id)].append(
            node
        )

    numbers: dict[Node[Event], int] = {}
    number, opening, has_id, has_reply = 0, None, False, False
    for part in parts.values():
        calls = [n.event for n in part if isinstance(n.event, ModelCall) and n.thread is None]
        prompt, is_marked = _fresh_prompt(calls[0]) if calls else None, bool(ids[part[0]])
        starts_over = has_reply and prompt is not None and prompt == opening
        if starts_over or (is_marked and (has_id or has_reply)):
            number, opening, has_id, has_reply = number + 1, None, False, False
        opening, has_id = opening or prompt, has_id or is_marked
        has_reply = has_reply or any(call.output for call in calls)
        numbers |= dict.fromkeys(part, number)
    attempts: list[list[Node[Event]]] = [[] for _ in range(number + 1)]
    for node in nodes:
        attempts[numbers[node]].append(node)
    return attempts


def _fresh_prompt(call: ModelCall) -> str | None:
    messages = call.input.messages if call.input and not call.is_continuation else []
    if any(message.role in ("assistant", "tool") for message in messages):
        return None
    return next((m.text for m in reversed(messages) if m.role == "user"), None)
