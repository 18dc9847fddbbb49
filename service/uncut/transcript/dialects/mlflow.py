"""MLflow Tracing. A span has its function's inputs and outputs, and every value is JSON."""

import dataclasses
from collections.abc import Iterator

from uncut.transcript import jsontext, states
from uncut.transcript.dialect import Dialect, Keys
from uncut.transcript.events import Event, ModelCall, ToolRun, merged
from uncut.transcript.messages import Message, Side
from uncut.transcript.providers import bodies, shapes, streams
from uncut.transcript.providers.facts import Facts, facts_of_parameters, facts_of_usage, word
from uncut.transcript.reader import RecordReader

_TYPE, _INPUTS, _OUTPUTS = "mlflow.spanType", "mlflow.spanInputs", "mlflow.spanOutputs"
_CHUNK = "mlflow.chunk.value"
_NOT_CONVERSATION = ("EMBEDDING", "RETRIEVER", "RERANKER", "PARSER", "MEMORY", "GUARDRAIL")


def read(record: RecordReader) -> Iterator[Event]:
    kind = record.structure(_TYPE)
    if kind in ("CHAT_MODEL", "LLM"):
        yield _model_call(record)
    elif kind == "TOOL":
        yield ToolRun(
            origin=record.origin,
            call_id=word(record.structure("tool_call_id")),
            name=record.name,
            arguments=record.arguments(_INPUTS),
            result=_result(record),
        )
    elif kind in _NOT_CONVERSATION:
        record.attributes.skip("")
    else:
        yield states.function_span(
            record, _INPUTS, _OUTPUTS, record.name if kind == "AGENT" else None
        )
    for event in record.events:  # the pieces of a stream, which the outputs have joined
        event.attributes.get(_CHUNK, "token", "chunk")


def _model_call(record: RecordReader) -> ModelCall:
    call = record.model_call(_INPUTS, _OUTPUTS)
    facts = (
        call.facts
        | facts_of_parameters(record.structure("invocation_params"))
        | facts_of_usage(record.structure("mlflow.chat.tokenUsage"))
        | record.tools("mlflow.chat.tools")
        | Facts(provider=word(record.structure("mlflow.llm.provider")))
    )
    # Each of the request's members is an attribute as well.
    record.attributes.get(*facts.settings, *facts.setting_names.values(), "tools")
    call = dataclasses.replace(call, facts=facts)
    return merged(ModelCall(origin=record.origin, output=_streamed_reply(record)), call)


def _streamed_reply(record: RecordReader) -> Side | None:
    """The outputs leave out the reasoning that the chunks have."""
    chunks = filter(None, (event.attributes.text(_CHUNK) for event in record.events))
    document = f"[{','.join(chunks)}]".encode()
    if record.parsed.dropped_events or not streams.join(jsontext.parse(document)):
        return None
    return bodies.read_response(document, record.histories, _CHUNK).messages


def _result(record: RecordReader) -> Message | None:
    match record.structure(_OUTPUTS):
        case {"type": "tool", "content": content} as message:  # LangChain's
            return shapes.result(content, is_error=message.get("status") == "error")
    return record.result(_OUTPUTS, is_json=True)


DIALECT = Dialect(
    "mlflow",
    lambda record: "mlflow.traceRequestId" in record.attributes or _TYPE in record.attributes,
    read,
    Keys(
        quoted="eval.run.id eval.trial.id session.id",
        names=f"{_TYPE} mlflow.llm.model mlflow.llm.provider",
        words="Completions Responses Messages.create",
        content=f"{_INPUTS} {_OUTPUTS}",
        metadata="mlflow.* model stream stream_options metadata options batch_size color",
    ),
)
