"""Every text of a trial that a search covers, each with its place. No I/O."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from uncut.trials.model import Manifest, Role, ToolCall, Trial, Turn

_CALL_FIELDS = ("tool_name", "arguments", "executed_arguments")
_TURN_FIELDS = ("text", "reasoning", "error", "text_seen_by_model", *_CALL_FIELDS)
FIELDS = (
    *_TURN_FIELDS,
    *("name", "agent", "call_id", "media_uri", "media_type", "extra"),
    *("tool_definitions", "manifest", "background"),
)


class Place(NamedTuple):
    """`kind` is one of FIELDS. `field` is the same, or the key where the source chose one."""

    kind: str
    field: str
    role: Role
    turn: int | None = None
    step: int | None = None
    tool: str | None = None
    background: int | None = None


def texts_of(trial: Trial) -> Iterator[tuple[Place, str]]:
    answered = {call.result_turn: call for turn in trial.turns for call in turn.tool_calls}
    for turn in trial.turns:
        yield from _in_turn(turn, answered.get(turn.index))
    yield from _in_manifest(trial.manifest)
    for index, entry in enumerate(trial.background):
        for key, text in entry.fields.items():
            if text:
                yield Place("background", key, "raw", background=index), text


def _in_turn(turn: Turn, answers: ToolCall | None) -> Iterator[tuple[Place, str]]:
    result_of = turn.name if turn.role == "tool" else None

    def place(kind: str, tool: str | None = result_of, key: str | None = None) -> Place:
        return Place(kind, key or kind, turn.role, turn.index, turn.step, tool)

    calls, called = (call.name for call in turn.tool_calls if call.name), None
    for name, text in turn.texts():
        if turn.extra.get(name) is text:
            yield place("extra", key=name), text
            continue
        if name == "tool_name":
            called = next(calls, None)
        yield place(name, called if name in _CALL_FIELDS else result_of), text
    labels = [(place("call_id", call.name), call.id) for call in turn.tool_calls]
    # A result repeats its call's name and id, which are found at the call.
    if not answers or turn.name != answers.name:
        labels.append((place("name"), turn.name))
    if not answers or turn.tool_call_id != answers.id:
        labels.append((place("call_id"), turn.tool_call_id))
    labels.append((place("agent"), turn.agent))
    for media in turn.media:
        labels += [(place("media_uri"), media.uri), (place("media_type"), media.media_type)]
    yield from ((where, text) for where, text in labels if text)


def _in_manifest(manifest: Manifest) -> Iterator[tuple[Place, str]]:
    later_tools = (change.after for change in manifest.changes if change.field == "tools")
    versions = (tools for tools in (manifest.tools, *later_tools) if isinstance(tools, list))
    for text in dict.fromkeys(_as_text(tool) for tools in versions for tool in tools):
        yield Place("tool_definitions", "tool_definitions", "system"), text
    values = [manifest.request_model, manifest.response_model, manifest.provider]
    for group in (manifest.settings, manifest.environment, manifest.libraries):
        values += (group or {}).values()
    values += (change.after for change in manifest.changes if change.field != "tools")
    for text in dict.fromkeys(_as_text(value) for value in values if value is not None):
        yield Place("manifest", "manifest", "system"), text


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
