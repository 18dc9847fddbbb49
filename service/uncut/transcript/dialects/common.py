"""What the readers share: requests and responses kept as JSON, tool definitions, settings."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, Literal

from uncut.otlp import values
from uncut.transcript import jsontext
from uncut.transcript.groups import Group
from uncut.transcript.histories import Histories, looks_like_json
from uncut.transcript.jsontext import NOT_JSON, Buffer, plain
from uncut.transcript.messages import Message, MessageRole, Side, Text
from uncut.transcript.observations import Observation
from uncut.transcript.providers import shapes
from uncut.transcript.records import Attributes, Record, as_integer

_SETTING_NAMES = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stop": "stop_sequences",
    "n": "choice.count",
}
# In a request, but no sampling setting.
_NOT_SETTINGS = frozenset((
    "model", "model_name", "_type", "tools", "functions", "messages", "input", "system",
    "instructions", "prompt", "stream", "stream_options", "streaming", "max_retries", "timeout",
    "extra_headers", "headers", "base_url", "api_key", "metadata", "user",
    "previous_response_id", "conversation", "store", "include",
))  # fmt: skip
# The settings whose values hold text.
_WORDED_SETTINGS = frozenset((
    "stop", "stop_sequences", "tool_choice", "function_call", "response_format", "text", "thinking",
    "reasoning", "reasoning_effort", "verbosity", "output_config", "service_tier", "truncation",
    "modalities", "betas", "prompt_cache_key", "cache_control",
))  # fmt: skip
_HISTORY_KEYS = ("messages", "contents", "input", "prompt")
_SYSTEM_KEYS = ("system", "instructions", "system_instruction")
_REPLY_KEYS = ("choices", "candidates", "output", "generations")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")


@dataclass
class Reading:
    record: Record
    seen: Observation
    histories: Histories
    # Messages 1 to n of a flattened history, which were taken out of the record.
    groups: dict[str, list[Group]]

    @property
    def attributes(self) -> Attributes:
        return self.record.attributes

    def messages(self, key: str, role: MessageRole) -> Side | None:
        return self.histories.of_attribute(self.attributes, key, role)

    def document(self, key: str) -> Buffer | None:
        value = self.attributes.raw(key)
        if value is None or value.kind == values.STRING:
            return value and self.attributes.view(value)
        return jsontext.dump(self.attributes.get(key)).encode()

    def structure(self, key: str) -> Any:
        """The attribute as a Python value, parsed if it is JSON."""
        document = self.document(key)
        value = NOT_JSON if document is None else jsontext.parse(document)
        return None if value is NOT_JSON else value

    def read_tools(self, document: Buffer | None) -> None:
        if document is not None and self.seen.facts.tools is None:
            found = self.histories.once("tools", document, lambda: tools(jsontext.parse(document)))
            self.seen.facts.tools = found

    def read_parameters(self, parameters: Any) -> None:
        if isinstance(parameters, dict):
            model = word(parameters.get("model") or parameters.get("model_name"))
            self.seen.facts.fill(request_model=model, settings=settings(parameters))
            self.seen.facts.fill(tools=tools(parameters.get("tools")))

    def read_request(self, key: str) -> Side | None:
        """An attribute that holds a provider's request, a list of messages, or a prompt."""
        document = self.document(key)
        if document is None:
            return None
        request = jsontext.members(document) or {}
        history = next((name for name in _HISTORY_KEYS if name in request), None)
        if history is None or "role" in request:
            return self.histories.of_json(document, "user", key)
        side = self.histories.of_json(request.pop(history), "user", key)
        self.read_tools(request.pop("tools", None))
        for name in _SYSTEM_KEYS:
            if name in request and request[name] != b"null":
                self.seen.offer("system", self.histories.of_json(request.pop(name), "system", key))
        rest = {name: jsontext.parse(value) for name, value in request.items()}
        self.seen.facts.fill(is_stateful=bool(rest.get("previous_response_id")))
        for name, value in list(rest.items()):
            # A harness may put any content beside its prompt.
            is_setting = name in _WORDED_SETTINGS or (
                name in _NOT_SETTINGS and name not in _HISTORY_KEYS
            )
            if value is NOT_JSON or (not is_setting and any(jsontext.strings_in(value))):
                self.seen.extra[f"{key}: {name}"] = jsontext.decode(request[name])
                del rest[name]
        self.read_parameters(rest)
        return side

    def read_response(self, key: str) -> Side | None:
        """An attribute that holds a provider's response, its messages, or its text."""
        document = self.document(key)
        if document is None:
            return None
        response = jsontext.parse(document)
        if not isinstance(response, dict):
            return self.histories.of_json(document, "assistant", key)
        usage = response.get("usage")
        self.read_usage(usage)
        if usage or "model" in response:
            model, response_id = word(response.get("model")), word(response.get("id"))
            self.seen.facts.fill(response_model=model, response_id=response_id)
        self.seen.facts.fill(finish_reason=word(response.get("stop_reason")))
        name = next((n for n in _REPLY_KEYS if isinstance(response.get(n), list)), None)
        if name is None:
            return Side(shapes.read_or_raw(response, "assistant"))
        replies = [i for item in response[name] for i in (item if type(item) is list else [item])]
        self.seen.has_choices |= name != "output" and len(replies) > 1
        if replies and isinstance(replies[0], dict):
            self.seen.facts.fill(finish_reason=word(replies[0].get("finish_reason")))
        return Side([m for reply in replies for m in shapes.read_or_raw(reply, "assistant")])

    def read_usage(self, usage: Any) -> None:
        if isinstance(usage, dict):
            for name, older in (("input", "prompt"), ("output", "completion")):
                counts = (usage.get(key) for key in (f"{name}_tokens", f"{older}_tokens", name))
                count = next((count for count in counts if count is not None), None)
                self.seen.facts.fill(**{f"{name}_tokens": as_integer(count)})

    def read_wrapped(self, name: Literal["input", "output"], key: str) -> None:
        """What went into or came out of an agent or chain: messages, or anything else."""
        document = self.document(key)
        if document is None:
            return
        state = jsontext.members(document)
        if state and "messages" in state:
            side = self.histories.of_json(state.pop("messages"), "user", key)
            rest = {member: jsontext.parse(value) for member, value in state.items()}
            rest = {member: value for member, value in rest.items() if value is not NOT_JSON}
            side = Side(side.messages + ([_raw(jsontext.dump(rest))] if rest else []))
        elif looks_like_json(document):
            side = self.histories.of_json(document, "raw", key)
        else:
            side = Side([_raw(jsontext.decode(document))])
        self.seen.offer(name, side)

    def read_result(
        self, key: str, is_json: bool = False, holder: Attributes | None = None
    ) -> None:
        """`is_json` is for the dialects that write every result as JSON, text in quotes."""
        value = (holder or self.attributes).get(key)
        if value is None or self.seen.result:
            return
        is_bare = isinstance(value, str)
        if is_json and is_bare:
            parsed = jsontext.parse(value)
            if parsed is NOT_JSON and value.startswith(('"', "{", "[")):
                [self.seen.result] = shapes.cut_off("tool", value)
                return
            if isinstance(parsed, str) or shapes.are_blocks(parsed):
                value, is_bare = parsed, False
        self.seen.result = dataclasses.replace(shapes.result(value), is_bare=is_bare)


def word(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """Keyed as under `gen_ai.request.`."""
    found = {}
    for key, value in parameters.items():
        name = re.sub("(?<=[a-z])([A-Z])", r"_\1", key).lower()
        if name not in _NOT_SETTINGS and value not in (None, [], {}, ""):
            name = _SETTING_NAMES.get(name, name)
            found[name] = [value] if name == "stop_sequences" and word(value) else plain(value)
    return found


def tools(listed: Any) -> list[dict[str, Any]] | None:
    """Function tools as name, description and parameters, so that their hash is of no dialect."""
    if not isinstance(listed, list):
        return None
    found = []
    for item in listed:
        item = _parsed(item)
        if not isinstance(item, dict):
            return None
        inner = item.get("function") or item.get("toolSpec")
        item = inner if isinstance(inner, dict) else item
        schema = _parsed(next((item[key] for key in _SCHEMA_KEYS if item.get(key)), None))
        if isinstance(schema, dict) and schema.keys() == {"json"}:  # Bedrock's
            schema = schema["json"]
        if schema is not None or item.get("type", "function") == "function":
            item = {"name": item.get("name"), "description": item.get("description")}
            item = {k: v for k, v in {**item, "parameters": schema}.items() if v is not None}
        found.append({key: plain(value) for key, value in item.items()})
    return found


def _parsed(value: Any) -> Any:
    parsed = jsontext.parse(value) if isinstance(value, str) else value
    return value if parsed is NOT_JSON else parsed


def _raw(text: str) -> Message:
    return Message("raw", (Text(text),))
