import time

import litellm
from opentelemetry import trace
from script import TOOLS

from agents import MODE, export_spans
from agents.by_hand import chat_loop, joined

tracer = export_spans()
litellm.callbacks = ["otel"]


def complete(**request):
    request |= {"model": "openai/coder-latest", "max_retries": 1}
    if MODE == "streaming":
        request |= {"stream": True, "stream_options": {"include_usage": True}}
        parent = {"litellm_parent_otel_span": trace.get_current_span()}
        return joined(litellm.completion(metadata=parent, **request))
    return litellm.completion(**request).choices[0].message.model_dump(exclude_none=True)


with tracer.start_as_current_span("trial"):
    chat_loop(complete, TOOLS)
    time.sleep(2)  # LiteLLM writes its spans from another thread, after the call returns
