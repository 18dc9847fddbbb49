"""Puts a trial's observations in order, with each piece of content once."""

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from uncut.transcript import executions, jsontext
from uncut.transcript.alignment import Aligner
from uncut.transcript.entries import EARLIER, EARLIEST, LATER, Entry, ModelCall, Order, Slot
from uncut.transcript.executions import Executions
from uncut.transcript.messages import Call, File, Flaw, Message, Reasoning, Side, Text, Unknown
from uncut.transcript.observations import Observation
from uncut.transcript.providers import shapes
from uncut.transcript.tree import Tree
from uncut.trials.model import Role

FINAL_STATE = "uncut.source.final_state"


@dataclass
class Transcript:
    entries: list[Entry]
    depths: list[int]
    calls: list[ModelCall]
    # The entry that stands for each observation, if one does.
    homes: dict[Observation, Entry]


def assemble(tree: Tree) -> Transcript:
    return _Assembly(tree).run()


class _Assembly:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._aligner = tree, Aligner()
        self._entries = self._aligner.entries
        self._homes: dict[Observation, Entry] = {}
        self._calls: dict[Observation | None, list[ModelCall]] = defaultdict(list)
        self._texts: set[str] = set()
        self._known: set[object] = set()
        self._unanswered: dict[str | None, Slot] = {}
        self._results: dict[str | None, list[Message]] = defaultdict(list)

    def run(self) -> Transcript:
        observations, places = self._tree.observations, self._tree.places
        for seen in observations:
            if seen.kind == "agent" and self._is_lone_agent(seen):
                seen.kind = "model"
            if seen.kind == "model":
                self._aligner.add(seen, places[seen])
                call = self._aligner.calls[-1]
                self._calls[places[seen].tool].append(call)
                self._homes[seen] = call.reply
        pairing = Executions(self._entries)
        self._aligner.finish()
        for seen in observations:
            if seen.kind == "tool":
                self._add_execution(seen, pairing.slot_for(seen, places[seen]))
        for entry in self._entries:
            self._learn(entry)
        # Inner spans end first, and theirs is the more exact form of what both hold.
        for seen in sorted(observations, key=lambda seen: seen.end_ns):
            self._add_rest(seen)
        entries, depths = self._in_order()
        return Transcript(entries, depths, self._aligner.calls, self._homes)

    def _is_lone_agent(self, seen: Observation) -> bool:
        """A hosted agent's span is all that there is of its work."""
        sides = (seen.input, seen.output)
        has_messages = all(s and s.messages and s.messages[-1].role != "raw" for s in sides)
        return has_messages and not self._tree.has_model_calls and seen.agent is not None

    def _order_at(self, seen: Observation, time_ns: int) -> Order:
        calls = self._calls[self._tree.places[seen].tool]
        index = bisect.bisect_left(calls, time_ns, key=lambda call: call.seen.start_ns)
        if index == len(calls):
            return math.inf, EARLIER, time_ns
        call = calls[index]
        if not _precedes_trace(seen, time_ns, call.seen):
            return call.reply.order[0], EARLIER, time_ns
        # What an earlier trace did stands before the prompts that open the next.
        shown = calls[index - 1].reply.order[0] if index else -1
        numbers = (e.order[0] for e in (*call.entries, call.reply) if e.message.role != "tool")
        return min(number for number in numbers if number > shown), EARLIEST, time_ns

    def _add(
        self, seen: Observation, message: Message, time_ns: int, role: Role | None = None
    ) -> Entry:
        place = self._tree.places[seen]
        entry = Entry(message, self._order_at(seen, time_ns), place, list(seen.sources), role)
        self._entries.append(entry)
        self._homes.setdefault(seen, entry)
        return entry

    def _add_execution(self, seen: Observation, slot: Slot | None) -> None:
        if slot:
            added = executions.record_execution(slot, seen)
            self._entries += [added] if added else []
            self._homes[seen] = added or slot.result or slot.entry
            return
        call = Call(seen.call_id, seen.tool_name or seen.source.name, seen.arguments or "")
        result = executions.unwrapped(seen.result) if seen.result else Message("tool")
        entry = self._add(seen, result, seen.start_ns + 1)
        entry.answers = Slot(entry, call, entry, seen)
        entry.slots, entry.error = [entry.answers], seen.error
        if not (seen.result or seen.error):
            detail = f"The result of {call.name} was not recorded."
            entry.flaws.append(Flaw("content_not_captured", detail))
        if seen.tool_name and seen.arguments is None:
            detail = f"The arguments of {call.name} were not recorded."
            entry.flaws.append(Flaw("content_not_captured", detail))

    def _learn(self, entry: Entry) -> None:
        message = entry.message
        self._known.add(message)
        texts = [message.text, entry.seen_text or "", *(part.text for part in message.all(Text))]
        texts += [part.text for part in message.all(Reasoning)]
        self._texts.update(text.strip() for text in texts)
        self._known.update(message.all(File), message.all(Unknown))
        for slot in entry.slots:
            self._known.update((slot.call.meaning, slot.call.meaning[1]))
            self._texts.update((slot.call.id or "", slot.call.name))
            if slot.result is None:
                self._unanswered[slot.call.id] = slot
            else:
                self._results[slot.call.id].append(slot.result.message)

    def _add_rest(self, seen: Observation) -> None:
        """What wrappers, second copies and unknown dialects hold beyond the calls."""
        sides = []
        if seen.kind == "agent":
            sides += [(s, seen.start_ns) for s in (seen.system, seen.input) if s]
            sides += [(seen.output, seen.end_ns)] if seen.output else []
        for side, time_ns in sides + [(side, seen.end_ns) for side in seen.echoes]:
            self._add_echo(seen, side, time_ns)
        if seen.extra and seen.kind in ("model", "tool"):
            self._homes[seen].extra |= seen.extra
        elif seen.extra:
            message = Message("raw", (Text(_listing(seen.extra)),), name=seen.source.name)
            self._add(seen, message, seen.start_ns + 1)
        if seen.error and seen.kind not in ("model", "tool"):
            entry = self._add(seen, Message("raw", name=seen.source.name), seen.end_ns, "error")
            entry.error = seen.error
        if (state := seen.claims.get(FINAL_STATE)) is not None:
            message = Message("raw", (Text(jsontext.as_text(state)),), is_bare=True)
            self._add(seen, message, seen.end_ns + 1, "environment")

    def _add_echo(self, seen: Observation, side: Side, time_ns: int) -> None:
        for message in side.messages:
            if message in self._known:
                continue
            self._known.add(message)
            if seen.kind == "tool" and executions.agree(message, self._homes[seen].message):
                continue
            slot = self._unanswered.pop(message.call_id, None) if message.role == "tool" else None
            if slot is None and self._is_shown(message):
                continue
            entry = self._add(seen, message, time_ns)
            if slot:
                entry.order = (slot.entry.order[0], LATER, slot.entry.slots.index(slot))
                entry.answers, entry.place, slot.result = slot, slot.entry.place, entry
            if message.role != "raw":
                entry.recovered(f"Only the span {seen.source.name!r} holds this.")
            self._learn(entry)
        if side.flaw and side.ends_whole:
            seen.remarks.append(f"{side.flaw.detail} They only repeat what the calls hold.")
        elif side.flaw:
            seen.flaws.append(side.flaw)
            if side.fragment:
                self._add(seen, Message("raw", (Text(side.fragment),)), time_ns)

    def _is_shown(self, message: Message) -> bool:
        if message.role == "tool":
            results = self._results.get(message.call_id, []) if message.call_id else []
            if any(executions.agree(message, shown) for shown in results[-8:]):
                return True
        for part in message.parts:
            if isinstance(part, Text | Reasoning) and not self._has_text(part.text):
                return False
            if isinstance(part, Call) and part.meaning not in self._known:
                return False
            if isinstance(part, File) and part.data and part not in self._known:
                return False
        return True

    def _has_text(self, text: str) -> bool:
        if not text.strip() or text.strip() in self._texts:
            return True
        if jsontext.canonical(text) in self._known:
            return True
        value = jsontext.parse(text)
        return value is not jsontext.NOT_JSON and self._holds_nothing_new(value)

    def _holds_nothing_new(self, state: Any) -> bool:
        """Whether a chain's state is only messages and texts that the transcript has."""
        pending = [state]
        while pending:
            node = pending.pop()
            if isinstance(node, dict) and isinstance(node.get("messages"), list):
                listed = node.pop("messages")
                read = (message for item in listed for message in shapes.read_or_raw(item, "user"))
                if not all(m.role != "raw" and self._is_shown(m) for m in read):
                    return False
            if isinstance(node, dict | list):
                pending += node.values() if isinstance(node, dict) else node
            elif node is not None and not (isinstance(node, str) and node.strip() in self._texts):
                return False
        return True

    def _in_order(self) -> tuple[list[Entry], list[int]]:
        """A sub-agent's turns stand together, before the result of the call that ran it."""
        scopes: dict[Observation | None, list[Entry]] = defaultdict(list)
        for entry in sorted(self._entries, key=lambda entry: entry.order):
            scopes[entry.place.tool].append(entry)
        inside: dict[Entry, list[Observation]] = defaultdict(list)
        for tool in scopes:
            if tool in self._homes and tool is not None:
                inside[self._homes[tool]].append(tool)
        entries, depths = [], []
        while scopes:  # more than once only if forged parents leave a scope without a place
            first = None if None in scopes else next(iter(scopes))
            pending = [(entry, 0) for entry in reversed(scopes.pop(first))]
            while pending:
                entry, depth = pending.pop()
                inner = [(e, depth + 1) for t in inside.pop(entry, ()) for e in scopes.pop(t, ())]
                if inner:
                    own = [(entry, depth)]
                    pending += reversed(
                        inner + own if entry.message.role == "tool" else own + inner
                    )
                elif not entry.is_hidden:
                    entries.append(entry)
                    depths.append(depth)
        return entries, depths


def _precedes_trace(seen: Observation, time_ns: int, later: Observation) -> bool:
    if seen.source.trace_id == later.source.trace_id:
        return False
    while later.parent:
        later = later.parent
    return time_ns <= later.start_ns + 1  # a final state is placed just after its span's end


def _listing(extra: dict[str, str]) -> str:
    if extra.keys() == {"body"}:
        return extra["body"]
    return "\n".join(f"{key}: {text}" for key, text in extra.items())
