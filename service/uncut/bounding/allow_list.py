"""What may leave under `--excerpt none`. Whatever is not named here stays in the store."""

import fnmatch
import re
from collections.abc import Iterable

from uncut.otlp.outline import Attribute
from uncut.otlp.values import ARRAY, BOOL, DOUBLE, ELEMENT, INT, STRING, Value, read_value
from uncut.otlp.wire import readable_fields

WITHHELD = b"[uncut: withheld]"

_IDENTIFIER_KEYS = """
    service.name service.namespace service.version service.instance.id deployment.environment
    deployment.environment.name telemetry.sdk.name telemetry.sdk.language telemetry.sdk.version
    host.name host.arch os.type container.id container.name cloud.provider cloud.region
    k8s.cluster.name k8s.namespace.name k8s.node.name k8s.pod.name k8s.pod.uid k8s.job.name
    k8s.deployment.name k8s.container.name server.address http.request.method rpc.system
    error.type exception.type event.name session.id vcs.ref.head.revision mcp.method.name
    eval.run.id eval.trial.id eval.task.id uncut.source.run_id uncut.source.trial_id
    gen_ai.system gen_ai.provider.name gen_ai.operation.name gen_ai.output.type
    gen_ai.request.model gen_ai.response.model gen_ai.response.id gen_ai.response.finish_reasons
    gen_ai.conversation.id gen_ai.agent.id gen_ai.agent.name gen_ai.tool.name gen_ai.tool.type
    gen_ai.tool.call.id openinference.span.kind llm.system llm.provider llm.model_name
    llm.finish_reason llm.request.type tool.name traceloop.span.kind langfuse.observation.type
    langfuse.observation.model.name ai.operationId ai.model.id ai.model.provider ai.response.id
    ai.response.model ai.response.finishReason ai.toolCall.id ai.toolCall.name
"""
_NUMBER_KEYS = re.compile(
    rb"(gen_ai\.(usage|aggregated_usage|request|server)|llm\.(token_count|usage|cost)"
    rb"|ai\.(usage|settings)|uncut\.source)\.[A-Za-z_.]{1,48}"
    rb"|server\.port|process\.pid|http\.response\.status_code|exception\.escaped"
)
_KNOWN_WORDS = """
    chat text_completion generate_content embeddings retrieval execute_tool invoke_agent
    create_agent invoke_workflow execute_event_loop_cycle trial agent tool exception
    ChatCompletion Completion Response Messages openai.chat openai.completion openai.response
    anthropic.chat OpenAI-generation ai.generateText ai.generateText.doGenerate ai.streamText
    ai.streamText.doStream ai.generateObject ai.streamObject ai.toolCall tools/call tools/list
    gen_ai.system.message gen_ai.user.message gen_ai.assistant.message gen_ai.tool.message
    gen_ai.choice gen_ai.client.inference.operation.details gen_ai.evaluation.result
    gen_ai.content.prompt gen_ai.content.completion GET POST PUT PATCH DELETE HEAD
    TRACE DEBUG INFO WARN WARNING ERROR FATAL CRITICAL
"""
_IDENTIFIER = re.compile(rb"[\w.:/@+-]{0,128}")
_SCHEMA_URL = re.compile(rb"https://opentelemetry\.io/schemas/[\d.]{1,16}")


def _any_of(patterns: Iterable[str]) -> re.Pattern[bytes]:
    return re.compile("|".join(map(fnmatch.translate, patterns)).encode() or b"(?!)")


class AllowList:
    def __init__(self, attributes: Iterable[str], names: Iterable[str]) -> None:
        self._identifier_keys = frozenset(_IDENTIFIER_KEYS.encode().split())
        self._words = frozenset(_KNOWN_WORDS.encode().split())
        self._user_keys, self._user_names = _any_of(attributes), _any_of(names)

    def permits(self, data: bytes, attribute: Attribute) -> bool:
        """A known key is not enough: its value must look like an id or be a number."""
        key, value, _ = attribute
        if self._user_keys.match(key):
            return True
        if value.kind in (INT, DOUBLE, BOOL):
            return key in self._identifier_keys or bool(_NUMBER_KEYS.fullmatch(key))
        if key not in self._identifier_keys:
            return False
        if value.kind == ARRAY and value.plain and value.end - value.start <= 128:
            _, _, start, end = readable_fields(data, value.start, value.end)[0][0]
            elements, whole = readable_fields(data, start, end)
            items = [read_value(data, field[2], field[3]) for field in elements]
            if not whole or any(field[0] != ELEMENT for field in elements):
                return False
        else:
            items = [value]
        return all(
            item.kind == STRING and item.plain and _IDENTIFIER.fullmatch(data, item.start, item.end)
            for item in items
        )

    def permits_text(self, key: bytes, content: bytes) -> bool:
        value = Value(STRING, 0, len(content), True)
        return self.permits(content, Attribute(key, value, (0, 0, 0, 0)))

    def name(self, name: bytes, permitted_values: set[bytes]) -> bytes:
        """Frameworks put task text in span names, so each word must be known or leave anyway."""
        if not name or self._user_names.match(name) or _SCHEMA_URL.fullmatch(name):
            return name
        kept: list[bytes] = []
        for word in name.split(b" ", 8):
            if word not in self._words and word not in permitted_values:
                return b" ".join([*kept, WITHHELD])
            kept.append(word)
        return name

    def scope_text(self, content: bytes) -> bytes:
        """A scope's name and version come from code, not from a run."""
        return content if _IDENTIFIER.fullmatch(content) else WITHHELD
