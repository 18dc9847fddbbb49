"""Histories spread over attributes such as `gen_ai.prompt.3.tool_calls.0.name`."""

from collections.abc import Callable
from typing import Any

from uncut.transcript.dialects.common import Reading
from uncut.transcript.groups import intern
from uncut.transcript.messages import Flaw, Message, Side

_MAX_KEY_PARTS = 16
Tree = dict[str, Any]


def unflatten(pairs: dict[str, Any]) -> Tree:
    root: Tree = {}
    for key, value in pairs.items():
        *path, last = key.split(".", _MAX_KEY_PARTS)
        node = root
        for depth, part in enumerate(path):
            if not isinstance(node.setdefault(part, {}), dict):
                last = ".".join([*path[depth:], last])
                break
            node = node[part]
        node[f"{last}=" if last in node else last] = value
    return root


def numbered(tree: Any) -> dict[int, Tree]:
    """The members 0, 1, 2 and so on of an unflattened list."""
    items = tree.items() if isinstance(tree, dict) else ()
    found = {int(k): v for k, v in items if _is_index(k) and isinstance(v, dict)}
    return dict(sorted(found.items()))


def _is_index(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10


def read_messages(
    reading: Reading, prefix: str, convert: Callable[[Tree], list[Message]]
) -> Side | None:
    attributes, grouped = reading.attributes, dict[int, Tree]()
    for key in attributes.keys_under(prefix):
        number, _, rest = key[len(prefix) :].partition(".")
        if _is_index(number) and rest:
            grouped.setdefault(int(number), {})[rest] = attributes.get(key)
    groups = dict(enumerate(reading.groups.pop(prefix, ()), 1))
    for index, pairs in grouped.items():
        earlier = groups[index].pairs if index in groups else {}
        added = {f"{key}#2" if key in earlier else key: value for key, value in pairs.items()}
        groups[index] = intern(reading.histories, prefix, earlier | added)
    if not groups:
        return None
    messages: list[Message] = []
    indexes = sorted(groups)
    for group in map(groups.__getitem__, indexes):
        if group.messages is None:
            group.messages = convert(unflatten(group.pairs))
        messages += group.messages
    if indexes[-1] - indexes[0] >= len(indexes):
        return Side(messages, Flaw("dropped_attributes", f"Some of {prefix}* are missing."))
    if indexes[0] > 1 or (indexes[0] == 1 and reading.record.dropped_attributes):
        flaw = Flaw("dropped_attributes", f"{prefix}* starts at {indexes[0]}.")
        # The oldest attributes were evicted, so the first message may be only a part of one.
        return Side(messages[1:], flaw, messages[0].text if messages else "", ends_whole=True)
    if dropped := reading.record.dropped_attributes:
        detail = f"The sender dropped {dropped:,} attributes, which may be of {prefix}*."
        return Side(messages, Flaw("dropped_attributes", detail))
    return Side(messages)
