"""Pairs tool spans with the calls that a model asked for."""

import bisect
import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from uncut.transcript import jsontext
from uncut.transcript.entries import LATER, Entry, Slot
from uncut.transcript.messages import Call, File, Lost, Message, squeeze
from uncut.transcript.observations import Observation
from uncut.transcript.providers import shapes
from uncut.transcript.tree import Place

# How many calls with one id or name, on either side of a span's start, are compared with it.
_NEARBY = 64


class Executions:
    def __init__(self, entries: list[Entry]) -> None:
        self._slots: dict[object, list[tuple[int, Slot]]] = defaultdict(list)
        asked_ns = 0
        for entry in entries:
            # A reply that only a history holds came some time after the call before it.
            asked_ns = entry.call.seen.start_ns if entry.call else asked_ns
            for slot in entry.slots:
                self._slots["id", slot.call.id].append((asked_ns, slot))
                self._slots["name", slot.call.name].append((asked_ns, slot))

    def slot_for(self, seen: Observation, place: Place) -> Slot | None:
        asked = Call(seen.call_id, seen.tool_name or "", _keywords(seen.arguments or ""))
        listed = self._slots.get(("id", seen.call_id)) if seen.call_id else None
        by_id = bool(listed)
        listed = listed or self._slots.get(("name", asked.name), [])
        middle = bisect.bisect_right(listed, seen.start_ns, key=lambda item: item[0])
        # An id is trusted over the clocks, which may be of two machines.
        nearby = listed[max(middle - _NEARBY, 0) : middle + (_NEARBY if by_id else 0)]

        def fit(item: tuple[int, Slot]) -> tuple[object, ...]:
            asked_ns, slot = item
            return (
                asked_ns <= seen.start_ns,
                slot.entry.place.tool is place.tool,
                slot.execution is None,
                slot.call.meaning[1] == asked.meaning[1],
                bool(seen.result and slot.result and agree(seen.result, slot.result.message)),
                -abs(seen.start_ns - asked_ns),
            )

        if not by_id:
            nearby = [
                (asked_ns, slot)
                for asked_ns, slot in nearby
                if slot.entry.place.tool is place.tool
                and (slot.execution is None or slot.call.meaning == asked.meaning)
                and not (seen.call_id and slot.call.id and slot.call.meaning != asked.meaning)
            ]
        return max(nearby, key=fit)[1] if nearby else None


def _keywords(arguments: str) -> str:
    """Decorators record a function's arguments as `args` and `kwargs`, and MCP the request."""
    is_wrapped = arguments.startswith(('{"args"', '{"tool_name"'))
    value = jsontext.parse(arguments) if is_wrapped else None
    if isinstance(value, dict) and value.keys() == {"tool_name", "arguments"}:
        return jsontext.as_text(value["arguments"])
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"} and not value["args"]:
        return jsontext.dump(value["kwargs"])
    return arguments


def record_execution(slot: Slot, seen: Observation) -> Entry | None:
    """Gives the call's result the span's report. Returns an entry if it takes a new one."""
    is_first, slot.execution = slot.execution is None, seen
    ran = Call(None, slot.call.name, _keywords(seen.arguments or ""))
    # LangChain records a tool's only argument without its name.
    is_only_value = jsontext.strings_in(jsontext.parse(slot.call.arguments)) == [ran.arguments]
    if ran.arguments and ran.meaning != slot.call.meaning and not is_only_value:
        if squeeze(ran.arguments).startswith(squeeze(slot.call.arguments)):
            slot.call = dataclasses.replace(slot.call, arguments=ran.arguments)
        elif not squeeze(slot.call.arguments).startswith(squeeze(ran.arguments)):
            slot.executed_arguments = ran.arguments
    entry = slot.result
    if entry and (is_first or not (seen.result or seen.error) or _repeats(seen, entry)):
        entry.sources[:0] = seen.sources
        entry.error = entry.error or seen.error
        if seen.result:
            _reconcile(entry, seen.result)
        return None
    if not (seen.result or seen.error):
        return None
    order = (slot.entry.order[0], LATER, slot.entry.slots.index(slot))
    message = unwrapped(seen.result) if seen.result else Message("tool")
    added = Entry(message, entry.order if entry else order, slot.entry.place, list(seen.sources))
    added.answers, added.error = slot, seen.error
    if entry:
        added.notes.append(("repeated_call", "The tool ran more than once for this call."))
    slot.result = entry or added
    return added


def _repeats(seen: Observation, entry: Entry) -> bool:
    return bool(seen.result and agree(seen.result, entry.message)) and seen.error == entry.error


def _readings(result: Message) -> Iterator[Message]:
    """The result as it is, then as what it would be if its text were an encoding."""
    yield result
    value = jsontext.parse(result.text) if result.text.startswith(('"', "{", "[")) else None
    if isinstance(value, dict):
        for key in ("data", "kwargs"):  # LangChain's ToolMessage
            value = value[key] if isinstance(value.get(key), dict) and "type" in value else value
        if value.keys() == {"result"}:  # OpenLLMetry's MCP client
            value = value["result"]
        else:
            value = value.get("content") if "content" in value else [value]
    if isinstance(value, str) or shapes.are_blocks(value):
        yield shapes.result(value)


def unwrapped(result: Message) -> Message:
    """An MCP result's content, where that is all that it holds."""
    value: Any = jsontext.parse(result.text) if result.is_structured else None
    is_wrapper = isinstance(value, dict) and value.keys() <= {"content", "isError"}
    if is_wrapper and shapes.are_blocks(value.get("content")):
        return shapes.result(value["content"], is_error=value.get("isError") is True)
    return result


def agree(reported: Message, shown: Message) -> bool:
    """Whether a span's result and a history's differ only in how they are written."""
    return any(
        reading.all(File) == other.all(File)
        and (reading.text == other.text or _same_json(reading.text, other.text))
        for reading in _readings(reported)
        for other in _readings(shown)
    )


def _same_json(first: str, second: str) -> bool:
    return first.lstrip()[:1] == second.lstrip()[:1] and (
        jsontext.canonical(first) == jsontext.canonical(second)
    )


def _reconcile(entry: Entry, reported: Message) -> None:
    shown = entry.message
    if reported.all(Lost):
        entry.recovered("The tool's span lacks part of its result. The history was used.")
        return
    keep = {"call_id": shown.call_id, "name": shown.name, "is_error": shown.is_error}
    if agree(reported, shown) and not shown.all(Lost):
        # Some libraries parse a result that looks like JSON, so the span has the true bytes.
        if (
            shown.is_structured
            and not reported.is_structured
            and _same_json(reported.text, shown.text)
        ):
            entry.message = dataclasses.replace(reported, **keep)  # type: ignore[arg-type]
        return
    reported = unwrapped(reported)
    is_start = shown.text.startswith(reported.text.rstrip(jsontext.REPLACEMENT))
    if is_start and not shown.all(Lost) and not reported.all(File):
        if reported.text != shown.text:
            entry.recovered(
                "The tool's span has only the start of its result. The history was used."
            )
        return
    files = [file for file in shown.all(File) if file not in reported.parts]
    if any(file.data for file in reported.all(File)):
        files = [file for file in files if file.data]
    entry.message = dataclasses.replace(reported, parts=(*reported.parts, *files), **keep)  # type: ignore[arg-type]
    if shown.all(Lost):
        entry.recovered("The history lacks this result. The tool's span was used.")
    elif shown.text != reported.text:
        entry.seen_text = shown.text
