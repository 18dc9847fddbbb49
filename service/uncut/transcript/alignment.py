"""Finds what is new in each model call's history.

A call is anchored at the last earlier reply that its history repeats. What follows the anchor is
new, however much it resembles an earlier turn. What precedes it is paired one to one with what
that earlier call saw, so a compacted or edited history adds only what it changed.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from uncut.transcript import replies
from uncut.transcript.entries import EARLIER, HERE, RECOVERED, Entry, ModelCall, Slot
from uncut.transcript.messages import Flaw, Message, Side, Text, Unknown
from uncut.transcript.observations import Observation
from uncut.transcript.tree import Place

# How many of the latest unanswered replies an altered repeat is compared with.
_LOOSE_CANDIDATES = 8
_TOOL_FINISHES = ("tool_call", "tool_calls", "tool-calls", "tool_use", "function_call")


@dataclass
class _Thread:
    """The model calls under one tool call, or under none."""

    calls: list[ModelCall] = field(default_factory=list)
    # Replies that no history has repeated yet.
    open: dict[Entry, None] = field(default_factory=dict)
    replies: dict[int, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    known: dict[int, Entry] = field(default_factory=dict)
    slots: dict[str | None, list[Slot]] = field(default_factory=dict)
    damaged: dict[Entry, ModelCall] = field(default_factory=dict)


class Aligner:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.calls: list[ModelCall] = []
        self._threads: dict[Observation | None, _Thread] = defaultdict(_Thread)
        self._replies: dict[int, Entry] = {}
        self._joiner = replies.Joiner(self._replies.keys())

    def add(self, seen: Observation, place: Place) -> None:
        """Calls must come in the order in which they started."""
        thread = self._threads[place.tool]
        given = seen.input or Side(flaw=Flaw("content_not_captured", "Its input was not recorded."))
        flaw = given.flaw or (seen.system.flaw if seen.system else None)
        if not (flaw or given.messages or seen.system):
            flaw = Flaw("content_not_captured", "Its input was recorded as empty.")
        messages = self._joiner.join(replies.with_system(seen.system, given.messages))
        at, anchor = self._anchor(thread, messages, seen)
        rebuilt = None
        if anchor is None and (anchor := _called_by_delta(thread, messages)):
            at, messages = _continue(anchor, messages, 0)
            rebuilt = "The call sent only new messages; the earlier ones are from the calls before."
        elif anchor and given.flaw and given.ends_whole:
            at, messages = _continue(anchor, messages, at + 1)
            rebuilt = f"{given.flaw.detail} The oldest messages are from the call before."
            flaw = None

        last = thread.calls[-1] if thread.calls else None
        call = ModelCall(seen, len(self.calls) + 1, messages, [], anchor.call if anchor else last)
        call.input_flaw, call.rebuilt = flaw, rebuilt
        paired = _pair(thread, messages, at, anchor, last)
        if anchor is None and last and not flaw and None not in paired and paired:
            was_refused = last.seen.error and last.entries[-1:] == paired[-1:]
            paired[-1] = paired[-1] if was_refused else None  # asked again
        self._fill(thread, call, paired, at, place)
        if anchor and anchor.call and anchor.place.tool is place.tool:
            anchor.call.follower = call
        if thread.damaged and not (flaw or rebuilt):
            _recover(thread, call, paired)
        self._add_replies(thread, call, place)
        if given.ends_whole and rebuilt:
            call.reply.recovered(rebuilt)
        if flaw:
            thread.damaged[call.reply] = call
        thread.calls.append(call)
        self.calls.append(call)

    def _anchor(
        self, thread: _Thread, messages: list[Message], seen: Observation
    ) -> tuple[int, Entry | None]:
        at, found, unknown = -1, None, []
        for index in reversed(range(len(messages))):
            if messages[index].role != "assistant":
                continue
            key = messages[index].key
            if same := thread.replies.get(key):
                before = messages[index - 1].key if index else None
                latest = same[-_LOOSE_CANDIDATES:][::-1]
                at, found = index, max(latest, key=lambda e: _fit(thread, e, before, seen))
                break
            if not thread.calls and key in self._replies:  # a sub-agent given its caller's history
                return index, self._replies[key]
            unknown.append(index)
        if found in thread.open:
            return at, found
        if found and found.call and at >= len(found.call.messages) + len(found.call.replies):
            unknown.append(at)  # further along than that reply was, so maybe a later one
        waiting = list(itertools.islice(reversed(thread.open), _LOOSE_CANDIDATES))
        for index in reversed(unknown):
            for entry in waiting:
                if replies.is_repeat(entry, messages, index):
                    thread.replies[messages[index].key].append(entry)
                    return index, entry
        return at, found

    def _fill(
        self, thread: _Thread, call: ModelCall, paired: list[Entry | None], at: int, place: Place
    ) -> None:
        """Makes an entry for each message that has none, and gives each result its call."""
        settled = min(paired.index(None) if None in paired else len(paired), max(at, 0))
        earlier = call.previous.messages if call.previous else []
        if call.messages[:settled] != earlier[:settled]:
            settled = 0
        given = at if at >= 0 else len(paired) if thread.calls else _last_prompt(call.messages)
        reply_number = len(self.entries) + paired.count(None)
        call.entries = [entry for entry in paired[:settled] if entry]
        for index in range(settled, len(paired)):
            message, entry = call.messages[index], paired[index]
            if entry is None:
                entry = self._enter(message, call.seen, place)
                entry.is_from_history = True
                # The last message may be a prefill, and a known one is another agent's reply.
                if message.role == "assistant" and given < index < len(paired) - 1:
                    entry.lacks_call = message.key not in self._replies
                if message.role == "tool":
                    _answer(thread, entry)
                elif message.may_lack_text:
                    entry.flaws.append(_not_recorded("Any text beside these tool calls"))
                elif message.role == "assistant" and thread.calls:
                    entry.recovered("Only a later history holds this reply, and no call's record.")
                elif index < at and not thread.damaged:
                    entry.order = (reply_number, EARLIER, index)  # after the results it follows
                    entry.notes.append(("history_changed", "This entered the history mid-run."))
            elif message is not entry.message and message.role == "assistant":
                replies.absorb(entry, message, call.seen.source)
            thread.known[message.key] = entry
            thread.open.pop(entry, None)
            _offer_slots(thread, entry)
            call.entries.append(entry)

    def _add_replies(self, thread: _Thread, call: ModelCall, place: Place) -> None:
        seen, output = call.seen, call.seen.output
        messages = output.messages if output else []
        seen.has_choices |= seen.facts.settings.get("choice.count") not in (None, 1)
        messages = messages if seen.has_choices else replies.join_reply(messages)
        call.output_flaw = output.flaw if output else None
        if not messages and not seen.error and (output is None or not seen.facts.finish_reason):
            call.output_flaw = call.output_flaw or _not_recorded("Its reply")
        has_calls = any(message.calls or message.all(Unknown) for message in messages)
        if seen.facts.finish_reason in _TOOL_FINISHES and not (has_calls or seen.error):
            call.output_flaw = call.output_flaw or _not_recorded("The tool call that it ended with")
        if not messages or messages[0].role != "assistant":
            messages = [Message("assistant"), *messages]
        for message in messages:
            entry = self._enter(message, seen, place)
            entry.call = call
            call.replies.append(entry)
            thread.known[message.key] = entry
            _offer_slots(thread, entry)
            if message.role == "tool":
                _answer(thread, entry)
            elif message.role == "assistant" and (message.parts or not seen.error):
                thread.open[entry] = None
                thread.replies[message.key].append(entry)
                self._replies[message.key] = entry
        call.reply.error = seen.error

    def _enter(self, message: Message, seen: Observation, place: Place) -> Entry:
        own = seen.message_sources.get(message)
        sources = [own, seen.source] if own else list(seen.sources)
        self.entries.append(entry := Entry(message, (len(self.entries), HERE, 0), place, sources))
        return entry

    def finish(self) -> None:
        """Shows what is left of the values that no other record made up for."""
        shown = set()
        for call in self.calls:
            seen, reply = call.seen, call.reply
            sides = [seen.system, seen.input] if call.input_flaw else []
            for side in filter(None, [*sides, seen.output if call.output_flaw else None]):
                if side.fragment and side.fragment not in shown:
                    shown.add(side.fragment)
                    entry = self._enter(Message("raw", (Text(side.fragment),)), seen, reply.place)
                    entry.order = (reply.order[0], HERE, 1 if side is seen.output else -1)
            if call.input_flaw and seen.error and seen.input is None and call is not self.calls[-1]:
                continue  # many libraries record nothing of a call that failed
            for reason, detail in filter(None, (call.input_flaw, call.output_flaw)):
                reply.flaws.append(Flaw(reason, f"Model call {call.number}: {detail}"))


def _not_recorded(what: str) -> Flaw:
    return Flaw("content_not_captured", f"{what} was not recorded.")


def _last_prompt(messages: list[Message]) -> int:
    """Replies before it may be examples, or an earlier conversation. Those after it are work."""
    return max((n for n, m in enumerate(messages) if m.role == "user"), default=len(messages))


def _fit(thread: _Thread, reply: Entry, before: int | None, seen: Observation) -> tuple[bool, ...]:
    """Ranks identical replies by how likely each is the one that a history repeats."""
    call = reply.call
    if call is None:
        return ()
    follows = bool(call.messages) and call.messages[-1].key == before
    return call.seen.end_ns <= seen.end_ns, follows, reply in thread.open


def _called_by_delta(thread: _Thread, messages: list[Message]) -> Entry | None:
    """The reply that a call answers, if it sends results and leaves the rest to the provider."""
    first = next((message for message in messages if message.role != "system"), None)
    if first is None or first.role != "tool" or any(m.role == "assistant" for m in messages):
        return None
    slots = thread.slots.get(first.call_id)
    return slots[0].entry if slots and slots[0].entry.call else None


def _context_through(reply: Entry) -> tuple[list[Message], list[Entry]]:
    """What a reply's call saw, and all that it answered."""
    call = reply.call
    if call is None:
        return [], []
    answer = [reply] if call.seen.has_choices else call.replies
    return call.messages + [entry.message for entry in answer], call.entries + answer


def _continue(anchor: Entry, messages: list[Message], start: int) -> tuple[int, list[Message]]:
    earlier, entries = _context_through(anchor)
    earlier = earlier[: entries.index(anchor) + 1]
    if system := list(itertools.takewhile(lambda message: message.role == "system", messages)):
        earlier = [*system, *itertools.dropwhile(lambda m: m.role == "system", earlier)]
    return len(earlier) - 1, earlier + messages[max(start, len(system)) :]


def _pair(
    thread: _Thread, messages: list[Message], at: int, anchor: Entry | None, last: ModelCall | None
) -> list[Entry | None]:
    """The earlier entry that each message repeats, or None."""
    if anchor is None or anchor.call is None:
        known = (last.messages, last.entries) if last else ([], [])
        return _pair_off(messages, *known, thread.known, None)
    earlier, entries = _context_through(anchor)
    follower = anchor.call.follower
    if follower and anchor in follower.entries:  # a retry, or a second branch
        earlier, entries = follower.messages, follower.entries
    split = entries.index(anchor)
    before = _pair_off(messages[:at], earlier[:split], entries[:split], thread.known, anchor)
    after = _pair_off(messages[at + 1 :], earlier[split + 1 :], entries[split + 1 :], {}, anchor)
    return [*before, anchor, *after]


def _pair_off(
    messages: list[Message],
    earlier: list[Message],
    entries: list[Entry],
    known: dict[int, Entry],
    anchor: Entry | None,
) -> list[Entry | None]:
    if messages == earlier:
        return list(entries)
    waiting = defaultdict(list)
    for message, entry in zip(earlier, entries, strict=True):
        waiting[message.key].append(entry)
    # From the end, since it is the oldest messages that a sliding window drops.
    paired = [waiting[m.key].pop() if waiting[m.key] else None for m in reversed(messages)][::-1]
    taken = {anchor, *paired}
    for index, message in enumerate(messages):
        if paired[index] is None and (found := known.get(message.key)) not in taken:
            paired[index] = found
            taken.add(found)
    return paired


def _offer_slots(thread: _Thread, entry: Entry) -> None:
    """A result belongs to the nearest call before it, as ids may be used again."""
    if entry.slots:
        by_id = defaultdict(list)
        for slot in entry.slots:
            by_id[slot.call.id].append(slot)
        thread.slots.update(by_id)
        thread.slots[None] = entry.slots


def _answer(thread: _Thread, entry: Entry) -> None:
    message = entry.message
    slots = thread.slots.get(message.call_id)
    if slots is None:
        # OpenLLMetry records the id of a Responses item, fc_..., in place of its call id.
        latest = thread.slots.get(None, ())
        slots = [s for s in latest if (s.call.id or "fc_").startswith("fc_") and s.result is None]
    slots = [slot for slot in slots if slot.call.name == message.name] or slots
    entry.answers = next((slot for slot in slots if slot.result is None), None)
    if entry.answers:
        entry.answers.result = entry
    elif slots:
        entry.answers = slots[-1]
        entry.notes.append(("history_changed", "A later history gives this call another result."))


def _recover(thread: _Thread, call: ModelCall, paired: list[Entry | None]) -> None:
    """A whole history that runs through a damaged call's reply holds that call's input."""
    positions = {entry: index for index, entry in enumerate(call.entries)}
    start = 0
    for reply in sorted(thread.damaged.keys() & positions.keys(), key=positions.__getitem__):
        damaged, end = thread.damaged[reply], positions[reply]
        previous = damaged.previous
        if previous and not previous.seen.error and previous.reply not in positions:
            continue  # compacted since, so what that call saw may be gone
        for index in range(start, end):
            if paired[index] is None:
                call.entries[index].order = (reply.order[0], RECOVERED, index)
        for entry in damaged.entries:
            if entry not in positions and any(
                replies.is_remnant(entry.message, whole.message)
                for whole in call.entries[start:end]
            ):
                entry.is_hidden = True
        start = end
        detail = damaged.input_flaw.detail if damaged.input_flaw else ""
        damaged.rebuilt = f"{detail} The history of model call {call.number} was used."
        reply.recovered(damaged.rebuilt)
        damaged.messages, damaged.entries = call.messages[:end], call.entries[:end]
        damaged.input_flaw = None
        del thread.damaged[reply]
