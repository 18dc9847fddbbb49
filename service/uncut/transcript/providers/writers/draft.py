"""What the writers share: the call in a form that any API can take, and a list of what is lost."""

import base64
import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from uncut.transcript import jsontext
from uncut.transcript.messages import Call, File, Message, Part, Reasoning, Unknown
from uncut.transcript.providers.blocks import first
from uncut.transcript.providers.facts import Api, Facts, tool_options, word

Json = dict[str, Any]

_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class RequestDraft:
    def __init__(self, messages: list[Message], facts: Facts, api: Api, own: Api) -> None:
        self.facts, self.api, self.own = facts, api, own
        # Signatures, built-in tools and most settings mean something only to their own API.
        self.is_native = api == own
        self.model = facts.request_model or facts.response_model
        self._settings = dict(facts.settings)
        if self._settings.get("choice.count") == 1:  # every API's default
            del self._settings["choice.count"]
        self._unrecorded: dict[str, None] = {}
        self._notes: dict[str, None] = {}
        self._left_out: set[str] = set(facts.other_members or ())
        self.messages = [message for message in messages if message.role != "raw"]
        if api != "gemini":
            self.messages = list(self._with_ids(self.messages))
        self._calls = {call.id: call for message in self.messages for call in message.calls}

    def note(self, text: str) -> None:
        self._notes[text] = None

    def leave_out(self, part: Part | str) -> None:
        if isinstance(part, Reasoning):
            self.note(
                "Earlier reasoning is left out: this format does not take it as it was recorded."
            )
        elif isinstance(part, Unknown | str):
            self._left_out.add(part if isinstance(part, str) else f"{part.kind} parts")
        elif isinstance(part, File) and (part.data or part.uri):
            self._left_out.add(f"{part.media_type or 'linked'} files")

    def may_lack(self, name: str) -> None:
        """For what the record is silent on. Only a recorded body shows that it was not sent."""
        if self.is_native and not self.facts.has_body:
            self._unrecorded[name] = None

    def notes(self) -> list[str]:
        notes = list(self._notes)
        if left_out := sorted(self._left_out | self._settings.keys()):
            notes.append(f"These have no place in this format: {', '.join(left_out)[:500]}.")
        if self._unrecorded:
            names = ", ".join(self._unrecorded)
            notes.append(f"The record does not say whether these were sent: {names}.")
        return notes

    def take(self, name: str) -> Any:
        """A setting's value. Those that no writer takes are reported as left out."""
        if name not in self.facts.settings:
            self.may_lack(name)
        return self._settings.pop(name, None)

    def settings(self, portable: dict[str, str], native: Sequence[str]) -> Json:
        """`portable` maps the settings that carry over between APIs to this one's names."""
        names = portable | {name: name for name in native if self.is_native}
        return present({sent: self.take(name) for name, sent in names.items()})

    def tool_choice(self) -> tuple[str | None, str | None]:
        """`auto`, `none` or `required`, and the one tool that is required."""
        key = "tool_config" if "tool_config" in self._settings else "tool_choice"
        given = self.take(key)
        if given is None:
            return None, None
        choice = given if isinstance(given, dict) else {"type": given}
        choice = first(choice, "functionCallingConfig", "function_calling_config") or choice
        if isinstance(choice, dict):
            function = choice.get("function")
            name = word(
                first(function if isinstance(function, dict) else choice, "name", "toolName")
            )
            allowed = first(choice, "allowedFunctionNames", "allowed_function_names")
            name = word(allowed[0]) if isinstance(allowed, list) and len(allowed) == 1 else name
            mode = "required" if name else _MODES.get(str(first(choice, "type", "mode")).lower())
            if mode and (name or not allowed) and "tools" not in choice:
                if choice.get("disable_parallel_tool_use"):
                    self._settings["parallel_tool_calls"] = False
                return mode, name
        self.leave_out(key)
        return None, None

    def tools(self, shape: Callable[[Json], Json], *options: str) -> list[Json]:
        """`shape` writes a function, which has those of `options` that it was sent with."""
        listed, sent = [], tool_options(self.facts)
        for tool in self.facts.tools or ():
            name = word(tool.get("name"))
            if name and "type" not in tool:
                kept = {key: sent.get(name, {}).get(key) for key in options}
                schema = tool.get("parameters")
                if is_gemini_schema(schema) and self.api != "gemini":
                    schema = _with_small_types(schema)
                listed.append(shape(present(tool | {"parameters": schema} | kept)))
                if schema is None:
                    self.may_lack("a tool's parameters")
                if kept.get("strict", False) is None:  # clients add both to what is recorded
                    self.may_lack("a tool's strict and additionalProperties")
            elif self.is_native:
                listed.append(tool)
            elif name and tool["type"] == "custom":
                self.note(f"The tool {name} took free text, which is now its argument `input`.")
                described = {"name": name, "description": tool.get("description")}
                listed.append(shape(present(described) | {"parameters": _FREE_TEXT}))
            else:
                self.leave_out(f"the tool {name or tool.get('type') or '/'.join(tool)}")
        return listed

    def call_of(self, result: Message) -> Call | None:
        return self._calls.get(result.call_id) if result.call_id else None

    def own_block(self, part: Part) -> Json | None:
        """A block of a kind that Uncut does not read can still go back to where it came from."""
        value = as_object(part.text) if self.is_native and isinstance(part, Unknown) else None
        is_block = isinstance(part, Unknown) and value and value.get("type", "part") == part.kind
        return value if is_block else None

    def arguments(self, call: Call) -> Json:
        """For the APIs that take arguments as an object."""
        value = as_object(call.arguments or "{}")
        if value is None:
            self.note("Arguments that are no JSON object are given as the argument `input`.")
        return {"input": call.arguments} if value is None else value

    def arguments_text(self, call: Call) -> str:
        """A model's broken JSON goes back as it was, but a free-text tool's input is no JSON."""
        is_free_text = call.block.get("type") in ("custom", "custom_tool_call")
        return jsontext.dump({"input": call.arguments}) if is_free_text else call.arguments or "{}"

    def system(self) -> list[Part]:
        """For the APIs that have one system prompt, before the messages."""
        roles = [message.role == "system" for message in self.messages]
        if roles != sorted(roles, reverse=True):
            self.note("System messages from within the history are moved to the system prompt.")
        return [part for m in self.messages if m.role == "system" for part in m.parts]

    def turns(self, model: str, member: str, write: Callable[[Message], list[Json]]) -> list[Json]:
        """For the APIs that have only two roles, and put results in a user's turn."""
        turns: list[Json] = []
        last_role = None
        for message in self.messages:
            if message.role == "system" or not (blocks := write(message)):
                continue
            role = model if message.role == "assistant" else "user"
            was_apart = self.is_native and last_role == message.role == "user"
            if turns and turns[-1]["role"] == role and not was_apart:
                turns[-1][member] += blocks
            else:
                turns.append({"role": role, member: blocks})
            last_role = message.role
        return turns

    def _with_ids(self, messages: list[Message]) -> Iterator[Message]:
        """Gemini pairs calls and results by name and order. The other APIs need ids."""
        waiting: dict[str | None, deque[str]] = defaultdict(deque)
        for number, message in enumerate(messages):
            if message.calls:
                waiting.clear()
            if any(call.id is None for call in message.calls):
                self.note("Tool calls had no ids, which this format needs, and are numbered.")
                parts = list(message.parts)
                for index, part in enumerate(parts):
                    if isinstance(part, Call) and part.id is None:
                        waiting[part.name].append(f"call_{number}_{index}")
                        parts[index] = dataclasses.replace(part, id=waiting[part.name][-1])
                yield dataclasses.replace(message, parts=tuple(parts))
            elif message.role == "tool" and message.call_id is None and waiting[message.name]:
                yield dataclasses.replace(message, call_id=waiting[message.name].popleft())
            else:
                yield message


def present(members: Json) -> Json:
    return {key: value for key, value in members.items() if value is not None}


def as_object(text: str) -> Json | None:
    value = jsontext.parse(text)
    value = jsontext.plain(value) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else None


def media_type(file: File) -> str:
    """Only images are commonly sent without one."""
    return file.media_type or "image/png"


def encoded(file: File) -> str:
    return base64.b64encode(file.data or b"").decode()


def url_of(file: File) -> str | None:
    if file.data:
        return f"data:{media_type(file)};base64,{encoded(file)}"
    return file.uri if (file.uri or "").startswith(("http://", "https://")) else None


def is_gemini_schema(schema: Any) -> bool:
    """Gemini's own kind of schema names its types in capitals."""
    return isinstance(schema, dict) and schema.get("type") == "OBJECT"


def _with_small_types(node: Any) -> Any:
    if isinstance(node, list):
        return [_with_small_types(item) for item in node]
    if not isinstance(node, dict):
        return node
    found = {key: _with_small_types(value) for key, value in node.items()}
    return found | {"type": node["type"].lower()} if word(node.get("type")) else found
