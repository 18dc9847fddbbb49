"""Joins log records to their spans, and the two reports of one call to each other."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from uncut.transcript.jsontext import canonical
from uncut.transcript.messages import Flaw, Side
from uncut.transcript.observations import Observation


class Place(NamedTuple):
    """`tool` is the tool call that encloses an observation, which makes it a sub-agent's."""

    tool: Observation | None = None
    agent: str | None = None


@dataclass
class Tree:
    observations: list[Observation]  # by start
    places: dict[Observation, Place]
    has_model_calls: bool


def build(observations: list[Observation]) -> Tree:
    _link(observations)
    kept = _join_logs(observations)
    merged: dict[Observation, Observation] = {}
    ordered = _parents_first(kept)
    _merge_model_calls(ordered, merged)
    _merge_tool_calls(ordered, merged)

    places: dict[Observation, Place] = {}
    for seen in ordered:
        tool, agent = places[seen.parent] if seen.parent else Place()
        if seen.parent and seen.parent.kind == "tool":
            tool = merged.get(seen.parent, seen.parent)
        if seen.parent and seen.parent.kind == "agent" and seen.kind != "tool":
            seen.facts.fill(tools=seen.parent.facts.tools)  # Strands lists them once, on the agent
        if seen in merged:
            tool = places[merged[seen]].tool if merged[seen] in places else tool
        places[seen] = Place(tool, seen.agent or agent)
    kept = [seen for seen in kept if seen not in merged]
    kept.sort(key=lambda seen: (seen.start_ns, len(seen.input.messages) if seen.input else 0))
    return Tree(kept, places, any(seen.kind == "model" for seen in kept))


def _link(observations: list[Observation]) -> None:
    spans: dict[tuple[str, bytes], Observation] = {}
    for seen in observations:
        if seen.is_span and seen.span_id:
            first = spans.setdefault((seen.source.trace_id, seen.span_id), seen)
            if first is not seen:
                detail = f"Two records differ and both claim to be span {seen.span_id.hex()}."
                seen.flaws.append(Flaw("conflicting_spans", detail))
    absent = set()
    for seen in observations:
        key = (seen.source.trace_id, seen.parent_id if seen.is_span else seen.span_id)
        seen.parent = spans.get(key)
        # A completion marker speaks for its trial, whatever the harness has above it.
        is_top = not key[1] or "uncut.source.span_count" in seen.claims
        if seen.parent is None and not is_top and key not in absent:
            absent.add(key)
            detail = f"Span {key[1].hex()}, to which other records belong, never arrived."
            seen.flaws.append(Flaw("missing_parent", detail))
    walked: dict[Observation, Observation] = {}
    for start in observations:
        seen = start
        while seen not in walked and seen.parent:
            walked[seen] = start
            if walked.get(seen.parent) is start:
                seen.flaws.append(Flaw("missing_parent", "Some spans are their own ancestors."))
                seen.parent = None
            else:
                seen = seen.parent


def _parents_first(observations: list[Observation]) -> list[Observation]:
    children = defaultdict(list)
    for seen in observations:
        children[seen.parent].append(seen)
    ordered = list(children[None])
    for seen in ordered:  # which grows
        ordered += children[seen]
    return ordered


def _join_logs(observations: list[Observation]) -> list[Observation]:
    calls: dict[tuple[str, bytes], list[Observation]] = defaultdict(list)
    kept = [seen for seen in observations if seen.is_span]
    for log in sorted((s for s in observations if not s.is_span), key=lambda seen: seen.start_ns):
        span = log.parent
        if log.kind == "model":
            earlier = calls[log.source.trace_id, log.span_id]
            if not (earlier and _continue_call(earlier[-1], log)):
                earlier.append(log)
        elif span and (log.kind == span.kind != "other" or (log.error and not log.extra)):
            _absorb(span, log)
        else:
            kept.append(log)
    for found in calls.values():
        span = found[0].parent
        if span and len(found) == 1 and span.kind == "model":
            _absorb(span, found[0])
        else:
            kept += found
    return kept


def _continue_call(call: Observation, log: Observation) -> bool:
    """Messages come one to a record, inputs and then choices."""
    if not (call.is_piece and log.is_piece) or (call.output and log.input):
        return False
    call.has_choices |= bool(call.output and log.output)
    for name in ("input", "output"):
        if side := getattr(log, name):
            if getattr(call, name) is None:
                setattr(call, name, Side())
            getattr(call, name).messages += side.messages
            setattr(log, name, None)
            for message in side.messages:
                call.message_sources.setdefault(message, log.source)
    _absorb(call, log, as_source=False)
    call.end_ns = log.end_ns
    return True


def _absorb(into: Observation, other: Observation, as_source: bool = True) -> None:
    into.offer("system", other.system)
    into.offer("input", other.input)
    into.offer("output", other.output)
    into.facts.fill(**vars(other.facts))
    into.has_choices |= other.has_choices
    if other.error and other.error not in (into.error or ""):
        into.error = "\n".join(filter(None, (into.error, other.error)))
    into.call_id = into.call_id or other.call_id
    into.arguments = into.arguments or other.arguments
    if other.arguments and canonical(other.arguments) != canonical(into.arguments or ""):
        other.extra["arguments"] = other.arguments
    if into.result and other.result:
        into.echoes.append(Side([other.result]))
    into.result = into.result or other.result
    into.dropped_attributes += other.dropped_attributes
    into.dropped_events += other.dropped_events
    into.flaws += other.flaws
    into.remarks += other.remarks
    into.echoes += other.echoes
    into.message_sources |= other.message_sources
    into.sources += other.sources if as_source else []
    for key, text in other.extra.items():
        name = key if into.extra.get(key, text) == text else f"{key} ({len(into.extra)})"
        into.extra[name] = text


def _merge_model_calls(ordered: list[Observation], merged: dict[Observation, Observation]) -> None:
    """A framework and the client library under it may each report the call."""
    enclosing: dict[Observation, Observation | None] = {}
    inner = defaultdict(list)
    for seen in ordered:
        parent = seen.parent
        if parent is None or parent.kind == "tool":
            enclosing[seen] = None
        else:
            enclosing[seen] = parent if parent.kind == "model" else enclosing[parent]
        if seen.kind == "model" and enclosing[seen]:
            inner[enclosing[seen]].append(seen)
    for outer in reversed(ordered):
        calls = [call for call in inner.get(outer, ()) if call.kind == "model"]
        answered = [call for call in calls if not call.error] or calls[-1:]
        if len(answered) == 1 and not (answered[0].error and outer.output):
            # The inner one is nearer to the wire, but the outer one goes on in the tree.
            call = answered[0]
            for name in ("system", "input", "output"):
                theirs = getattr(call, name)
                setattr(call, name, getattr(outer, name))
                setattr(outer, name, theirs)
            if outer.input and outer.system is None and call.system:
                call.echoes.append(call.system)
                call.system = None
            _absorb(outer, call)
            outer.start_ns = call.start_ns
            merged[call] = outer
        elif len(answered) > 1 or (outer in inner and not calls):
            outer.kind = "agent"

    # Two instrumentations of one client report it side by side. A failure has no response id.
    earlier: dict[object, Observation] = {}
    for seen in sorted(ordered, key=lambda seen: seen.start_ns):
        if seen.kind == "model" and (seen.facts.response_id or seen.error) and seen not in merged:
            key = seen.facts.response_id or (seen.parent, seen.facts.request_model)
            if key in earlier and _are_twins(earlier[key], seen):
                _absorb(earlier[key], seen)
                merged[seen] = earlier[key]
            else:
                earlier[key] = seen


def _are_twins(first: Observation, second: Observation) -> bool:
    """Mocks and proxies reuse response ids, so the id alone proves nothing."""
    overlap = max(first.start_ns, second.start_ns) < min(first.end_ns, second.end_ns)
    replies = [
        [m.key for m in seen.output.messages] if seen.output else None for seen in (first, second)
    ]
    by_two = first.source.name != second.source.name
    return overlap and by_two and (None in replies or replies[0] == replies[1])


def _merge_tool_calls(ordered: list[Observation], merged: dict[Observation, Observation]) -> None:
    """An MCP client and its server each report the call that the agent's span already does."""
    enclosing: dict[Observation, Observation | None] = {}
    for seen in ordered:
        parent = seen.parent
        if parent is None or parent.kind == "model":
            outer = None
        else:
            outer = merged.get(parent, parent) if parent.kind == "tool" else enclosing[parent]
        enclosing[seen] = outer
        if seen.kind == "tool" and outer and _is_same_call(outer, seen):
            _absorb(outer, seen)
            merged[seen] = outer


def _is_same_call(outer: Observation, inner: Observation) -> bool:
    if outer.call_id and inner.call_id:
        return outer.call_id == inner.call_id and outer.tool_name == inner.tool_name
    return (outer.tool_name or "").endswith(inner.tool_name or "")
