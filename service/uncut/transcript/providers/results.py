"""The ways in which one tool result gets written: as text, as JSON, or inside a message."""

from collections.abc import Iterator
from typing import Any

from uncut.transcript import jsontext
from uncut.transcript.messages import File, Message
from uncut.transcript.providers import shapes


def _readings(result: Message) -> Iterator[Message]:
    """The result as it is, then as what it would be if its text were an encoding."""
    yield result
    value = jsontext.parse(result.text) if result.text.startswith(('"', "{", "[")) else None
    if isinstance(value, dict):
        for key in ("data", "kwargs"):  # LangChain's ToolMessage
            value = value[key] if isinstance(value.get(key), dict) and "type" in value else value
        if value.keys() == {"result"}:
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
        and (reading.text == other.text or same_json(reading.text, other.text))
        for reading in _readings(reported)
        for other in _readings(shown)
    )


def same_json(first: str, second: str) -> bool:
    return first.lstrip()[:1] == second.lstrip()[:1] and (
        jsontext.canonical(first) == jsontext.canonical(second)
    )
