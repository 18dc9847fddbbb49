"""Where two trials part. Call ids and times always differ, so they do not count."""

import dataclasses
import itertools
from typing import Any

from uncut.transcript.jsontext import canonical
from uncut.trials.model import Diff, Difference, Manifest, Trial, Turn

_NOT_COMPARED = ("started_at", "ended_at", "tools")


def compare(a: Trial, b: Trial) -> Diff:
    first, second = _fields(a.manifest), _fields(b.manifest)
    differences = [
        Difference(name, first.get(name), second.get(name))
        for name in first | second
        if first.get(name) != second.get(name)
    ]
    shared, a_turn, b_turn = 0, None, None
    for mine, theirs in itertools.zip_longest(_trajectory(a), _trajectory(b)):
        if mine is None or theirs is None or _meaning(mine) != _meaning(theirs):
            a_turn, b_turn = mine, theirs
            break
        shared += 1
    is_same = a_turn is None and b_turn is None
    return Diff(a.summary(), b.summary(), differences, is_same, shared, a_turn, b_turn)


def _trajectory(trial: Trial) -> list[Turn]:
    """Raw turns are mostly log lines, with times in them, unless they are all that there is."""
    return [turn for turn in trial.turns if turn.role != "raw"] or trial.turns


def _fields(manifest: Manifest) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in dataclasses.asdict(manifest).items():
        if name in ("settings", "environment", "libraries"):
            found |= {f"{name}.{key}": item for key, item in (value or {}).items()}
        elif name not in _NOT_COMPARED:
            found[name] = value
    return found


def _meaning(turn: Turn) -> tuple[object, ...]:
    calls = [(call.name, canonical(call.arguments)) for call in turn.tool_calls]
    media = [item.sha256 or item.uri for item in turn.media]
    said = (turn.text, turn.reasoning, turn.text_seen_by_model, turn.error is None)
    return turn.role, turn.depth, said, calls, media
