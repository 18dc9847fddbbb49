"""Where a proxy recorded the calls, whatever the agent reports of them is a second copy.

A copy's text goes to the background, and its own losses cost nothing. A call that only the agent
reports stays in the transcript, as a gap.
"""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from uncut.transcript.events import (
    Conversing,
    End,
    Event,
    Loss,
    ModelCall,
    Origin,
    Said,
    ToolRun,
    Unread,
)
from uncut.transcript.messages import Message
from uncut.transcript.publishing import texts_of_event
from uncut.transcript.tree import Node
from uncut.transcript.witness import Witness, replies_of

# No copy from the wire makes up for these.
_LASTING_LOSSES = ("conflicting_spans", "unreadable_record")


def defer(nodes: list[Node[Event]]) -> list[Node[Event]]:
    """`nodes` are by start, and stay so."""
    authorities = {n.event.origin.attempt for n in nodes if _is_authority(n.event)} - {None}
    if not authorities:
        return nodes
    own: dict[str, list[Event]] = defaultdict(list)
    for node in nodes:
        if (attempt := node.event.origin.attempt) and attempt in authorities:
            own[attempt].append(node.event)
    others = [node for node in nodes if node.event.origin.attempt not in authorities]
    dropped: set[Node[Event]] = set()
    added: list[Node[Event]] = []
    for attempt, events in reversed(own.items()):  # a killed run lasts until the next begins
        end_ns = max((e.end_ns for e in events if isinstance(e, End)), default=math.inf)
        start_ns = events[0].start_ns
        during = [n for n in others if not n.during and start_ns <= n.event.start_ns <= end_ns]
        calls = [event for event in events if isinstance(event, ModelCall)]
        unseen = set(_unseen_calls(calls, during)) | set(_unseen_runs(calls, during))
        for node in during:
            node.during = attempt
        copies = [node for node in during if node not in unseen and _is_copy(node.event)]
        _keep_for_search(copies, during)
        dropped.update(copies)
        added += [_gap_at(node) for node in during if node in unseen and _is_call(node)]
    kept = [node for node in nodes if node not in dropped]
    return sorted(kept + added, key=lambda node: node.event.start_ns)


def _is_authority(event: Event) -> bool:
    return isinstance(event, ModelCall) and event.is_authority


def _is_call(node: Node[Event]) -> bool:
    return isinstance(node.event, ModelCall)


def _is_copy(event: Event) -> bool:
    if isinstance(event, Loss):
        return event.reason not in _LASTING_LOSSES
    return isinstance(event, Conversing | ToolRun | Said | End)


def _unseen_calls(calls: list[ModelCall], nodes: list[Node[Event]]) -> Iterator[Node[Event]]:
    """A copy may hold no content at all, so no instrumentation may report more calls, either."""
    witness = Witness()
    for call in calls:
        witness.add(call)
    reported: Counter[str] = Counter()
    for node in nodes:
        copy = node.event
        if not isinstance(copy, ModelCall) or (copy.error and not copy.output):
            continue
        is_known = copy.facts.response_id in witness.response_ids
        is_known = is_known or all(map(witness.has_seen, replies_of(copy)))
        reported[copy.origin.scope] += is_known
        if not is_known or reported[copy.origin.scope] > len(calls):
            yield node


def _unseen_runs(calls: list[ModelCall], nodes: list[Node[Event]]) -> Iterator[Node[Event]]:
    """Runs of a tool that no model asked for, or whose result no model was given."""
    asked = [item for call in calls for reply in replies_of(call) for item in reply.calls]
    given = {message.call_id for call in calls if call.input for message in call.input.messages}
    ids, names = {item.id for item in asked} - {None}, {item.name for item in asked}
    for node in nodes:
        run = node.event
        if isinstance(run, ToolRun) and (
            run.call_id not in given if run.call_id in ids else run.name not in names
        ):
            yield node


def _keep_for_search(copies: list[Node[Event]], nodes: list[Node[Event]]) -> None:
    texts: dict[Origin, list[str]] = defaultdict(list)
    met: set[Message] = set()
    for node in copies:
        texts[node.event.origin] += [*texts_of_event(node.event, met), node.event.error or ""]
    for node in nodes:
        if isinstance(node.event, Unread) and (found := texts.get(node.event.origin)):
            copied = {f"copy {n}": text for n, text in enumerate(filter(None, found), 1)}
            node.event = dataclasses.replace(node.event, known={**node.event.known, **copied})


def _gap_at(node: Node[Event]) -> Node[Event]:
    detail = "The agent reports this model call, and the proxy did not see it."
    loss = Loss(origin=node.event.origin, reason="bypassed_proxy", detail=detail)
    return Node(loss, node.parent, during=node.during)
