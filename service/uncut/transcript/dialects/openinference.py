"""OpenInference: a call's request and response as JSON, and again as flattened attributes."""

import dataclasses
from collections.abc import Iterator

from uncut.transcript import jsontext
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.dialects import genai
from uncut.transcript.events import Event, ModelCall, ToolRun, merged
from uncut.transcript.flattened import Tree, numbered, unflatten
from uncut.transcript.messages import Message, MessageRole, Side
from uncut.transcript.providers import shapes
from uncut.transcript.providers.facts import Facts, facts_of_parameters, facts_of_tools
from uncut.transcript.reader import RecordReader

_ECHOED_SETTINGS = ("temperature", "top_p", "max_output_tokens", "reasoning", "tool_choice")
INPUT, OUTPUT = "llm.input_messages.", "llm.output_messages."
_NOT_CONVERSATION = ("EMBEDDING", "RETRIEVER", "RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT")


def kind_of(record: RecordReader) -> str:
    # The span's kind is set last, so it is among the first things that a limit takes.
    has_messages = bool(record.groups.get(INPUT) or record.attributes.keys_under(INPUT, OUTPUT))
    return (record.attributes.peek("openinference.span.kind") or "LLM" * has_messages).upper()


def read(record: RecordReader) -> Iterator[Event]:
    attributes, kind = record.attributes, kind_of(record)
    found: Event
    if kind == "LLM":
        found = model_call(record)
    elif kind == "TOOL":
        found = ToolRun(
            origin=record.origin,
            call_id=attributes.text("tool.id", "tool_call.id"),
            name=attributes.text("tool.name") or record.name,
            arguments=record.arguments("input.value"),
            result=record.result("output.value"),
        )
    elif kind in _NOT_CONVERSATION:
        attributes.skip("")
        return
    else:
        agent = attributes.text("agent.name") or record.name if kind == "AGENT" else None
        found = record.wrapper("input.value", "output.value", agent)
        flat = (flat_messages(record, INPUT), flat_messages(record, OUTPUT))
        found = dataclasses.replace(found, echoes=tuple(filter(None, flat)))
    yield genai.read_as(record, found)


def model_call(record: RecordReader) -> ModelCall:
    origin, dropped = record.origin, record.parsed.dropped_attributes
    call = record.model_call("input.value", "output.value")
    request, response = call.input, call.output
    is_request_whole = _is_whole(request) and not _lacks_system(record, call)
    sides: list[Side | None] = []
    for prefix, side, is_whole in (
        (INPUT, request, is_request_whole),
        (OUTPUT, response, _is_whole(response)),
    ):
        flat = None if is_whole else flat_messages(record, prefix)
        record.skip_flattened(prefix)
        if flat and side and not side.flaw:
            # A framework's own objects, of which the flattened messages are the reading.
            texts = (text for m in side.messages for text in (m.text, *m.details))
            record.details[f"{prefix}value"] = "\n".join(texts)
            side = None
        sides += (flat, side)
    flattened = ModelCall(origin=origin, input=sides[0], output=sides[2])
    call = merged(flattened, dataclasses.replace(call, input=sides[1], output=sides[3]))
    if dropped and is_request_whole and _is_whole(response):
        remark = (
            f"The sender dropped {record.take_dropped('attributes'):,} attributes. input.value and "
            "output.value are whole and were used."
        )
        call = dataclasses.replace(call, remarks=(*call.remarks, remark))
    elif sides[0] and sides[0].flaw:
        record.take_dropped("attributes")  # the input's flaw says it
    return dataclasses.replace(call, facts=facts_of(record, call.facts, dropped > 0))


def facts_of(record: RecordReader, of_bodies: Facts, has_dropped: bool) -> Facts:
    attributes = record.attributes
    parameters = record.structure("llm.invocation_parameters")
    if isinstance(parameters, dict) and "created_at" in parameters:  # it is the response
        parameters = {key: parameters[key] for key in _ECHOED_SETTINGS if key in parameters}
    listed = numbered(unflatten(attributes.under("llm.tools."))).values()
    schemas = [_member(item, "tool").get("json_schema") for item in listed]
    stated = Facts(
        request_model=attributes.text("llm.request.model_name"),
        response_model=attributes.text("llm.response.model_name"),
        provider=attributes.text("llm.provider", "llm.system"),
        finish_reason=attributes.text("llm.finish_reason"),
        input_tokens=attributes.integer("llm.token_count.prompt"),
        output_tokens=attributes.integer("llm.token_count.completion"),
        cached_input_tokens=attributes.integer("llm.token_count.prompt_details.cache_read"),
        reasoning_tokens=attributes.integer("llm.token_count.completion_details.reasoning"),
    )
    facts = facts_of_parameters(parameters) | of_bodies | stated
    if facts.tools is None and schemas and not has_dropped:
        facts |= facts_of_tools(schemas)
    # It starts as the model that was sent, and is overwritten if a response names one.
    name = attributes.text("llm.model_name")
    if facts.request_model is None and facts.response_model is None:
        return facts | Facts(request_model=name)
    return facts if name == facts.request_model else facts | Facts(response_model=name)


def _is_whole(side: Side | None) -> bool:
    """A framework's own objects, which read as raw or as bare text, do not count."""
    if side is None or side.flaw or not side.messages:
        return False
    return not any(message.role == "raw" or message.is_bare for message in side.messages)


def _lacks_system(record: RecordReader, call: ModelCall) -> bool:
    """OpenAI Agents leaves its instructions out of `input.value`."""
    has_one = call.system or (call.input and call.input.messages[0].role == "system")
    return not has_one and record.attributes.peek(f"{INPUT}0.message.role") == "system"


def flat_messages(record: RecordReader, prefix: str) -> Side | None:
    role: MessageRole = "user" if prefix == INPUT else "assistant"
    return record.flattened(prefix, lambda tree: _message(tree, role))


def _member(tree: Tree, key: str) -> Tree:
    return tree[key] if isinstance(tree.get(key), dict) else tree


def _message(tree: Tree, role: MessageRole) -> list[Message]:
    message = {"role": role, **_member(tree, "message")}
    if message.get("tool_call_id"):
        message["role"] = "tool"
    calls = numbered(message.get("tool_calls")).values()
    message["tool_calls"] = [_member(call, "tool_call") for call in calls]
    if "function_call_name" in message:
        arguments = message.pop("function_call_arguments_json", None)
        message["function_call"] = {"name": message.pop("function_call_name"), "input": arguments}
    contents = numbered(message.pop("contents", None)).values()
    if blocks := [_block(item) for item in contents]:
        text = message.get("content")
        is_repeat = text is None or any(text in jsontext.strings_in(block) for block in blocks)
        message["content"] = blocks if is_repeat else [text, *blocks]
    return shapes.read_encoded(message, role)


def _block(item: Tree) -> Tree:
    if "tool_call" in item:
        return {**_member(item, "tool_call"), "type": "tool_call"}
    return _member(item, "message_content")


DIALECT = Dialect(
    "openinference",
    lambda record: bool(kind_of(record)),
    read,
    Keys(
        names="""openinference.span.kind llm.system llm.provider llm.model_name llm.finish_reason
            tool.name""",
        numbers="llm.token_count.* llm.cost.*",
        words="ChatCompletion Completion Response Messages",
        content=f"input.value output.value {INPUT}* {OUTPUT}*",
        flattened=INPUT,
        metadata="""openinference.* input.mime_type output.mime_type metadata tag.tags graph.node.*
            tool.description tool.parameters tool.json_schema llm.tools.* llm.prompt_template.*
            llm.invocation_parameters""",
    ),
    replaces=("genai",),
    placeholder="__REDACTED__",
)
