"""LangSmith's runs, as its OpenTelemetry exporter writes them.

Every run has its inputs in `gen_ai.prompt` and its outputs in `gen_ai.completion`: LangChain's
objects, a provider's request and response, or a function's arguments and value.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from uncut.transcript import jsontext, states
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.dialects import genai
from uncut.transcript.events import Event, ModelCall, ToolRun
from uncut.transcript.messages import Message
from uncut.transcript.providers import shapes
from uncut.transcript.providers.facts import Facts, facts_of_parameters, facts_of_usage, word
from uncut.transcript.reader import RecordReader

_KIND, _METADATA = "langsmith.span.kind", "langsmith.metadata."
_INPUTS, _OUTPUTS = "gen_ai.prompt", "gen_ai.completion"
# What is left of inputs or outputs that are hidden, and of the outputs of a run that failed.
_EMPTY = "{}"
# A model's parameters are mixed in with the user's metadata, so only known names are taken.
_SETTINGS = """temperature top_p top_k seed max_tokens max_completion_tokens max_output_tokens stop
    frequency_penalty presence_penalty logit_bias n thinking reasoning reasoning_effort verbosity
    response_format tool_choice parallel_tool_calls service_tier""".split()  # noqa: SIM905


def read(record: RecordReader) -> Iterator[Event]:
    kind = record.attributes.text(_KIND)
    if kind == "llm":
        yield _model_call(record)
    elif kind == "tool":
        arguments = record.arguments(_INPUTS)
        run = ToolRun(origin=record.origin, arguments=arguments, result=_result(record))
        yield genai.read_as(record, run)
    elif kind == "chain":
        agent = record.attributes.text(_METADATA + "lc_agent_name")
        yield states.function_span(record, _INPUTS, _OUTPUTS, agent)
    else:  # a prompt template, a parser, a retriever or an embedding
        record.attributes.skip("")


def _model_call(record: RecordReader) -> ModelCall:
    attributes = record.attributes
    inputs, outputs = attributes.peek(_INPUTS), attributes.peek(_OUTPUTS)
    call = record.model_call(_INPUTS, _OUTPUTS)
    facts = call.facts | _facts_of_generation(outputs) | _facts_of_metadata(record)
    call = dataclasses.replace(
        call,
        input=None if inputs == _EMPTY else call.input,
        output=None if outputs == _EMPTY else call.output,
        facts=facts,
    )
    return genai.read_as(record, call)


def _facts_of_generation(outputs: str | None) -> Facts:
    match jsontext.parse(outputs or ""):
        case {"generations": [[{"message": {"kwargs": {"response_metadata": dict(said)}}}, *_]]}:
            return Facts(
                response_model=word(said.get("model_name") or said.get("model")),
                response_id=word(said.get("id")),
                finish_reason=word(said.get("finish_reason") or said.get("stop_reason")),
            )
    return Facts()


def _facts_of_metadata(record: RecordReader) -> Facts:
    def value(name: str) -> Any:
        parsed = record.structure(_METADATA + name)
        return record.attributes.get(_METADATA + name) if parsed is None else parsed

    # LangChain's own summary of the settings, for the models that list no parameters.
    summary = {name: value(f"ls_{name}") for name in ("temperature", "max_tokens", "stop")}
    return (
        facts_of_parameters({name: value(name) for name in _SETTINGS})
        | facts_of_parameters(value("model_kwargs"))
        | facts_of_parameters(value("ls_invocation_params"))
        | facts_of_parameters(summary)
        | facts_of_usage(value("usage_metadata"))
        | Facts(provider=word(value("ls_provider")))
    )


def _result(record: RecordReader) -> Message | None:
    if record.attributes.text(_OUTPUTS) == _EMPTY:
        return None
    match record.structure(_OUTPUTS):
        case {"output": {"type": "tool", "content": content} as message}:
            return shapes.result(content, is_error=message.get("status") == "error")
        case {"output": value, **others} if not others:
            return shapes.result(value)
    return record.result(_OUTPUTS, is_json=True)


DIALECT = Dialect(
    "langsmith",
    lambda record: _KIND in record.attributes,
    read,
    Keys(
        run=f"{_METADATA}eval.run.id",
        trial=f"{_METADATA}trial_id {_METADATA}eval.trial.id",
        conversation=f"{_METADATA}thread_id {_METADATA}session_id {_METADATA}conversation_id",
        names=f"{_KIND} {_METADATA}ls_provider {_METADATA}ls_model_name",
        content=f"{_INPUTS} {_OUTPUTS}",
        metadata="langsmith.* gen_ai.serialized.*",
    ),
    replaces=("genai", "openllmetry"),
    fixes={"content_not_captured": "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS."},
)
