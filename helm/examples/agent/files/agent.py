"""Stands in for an agent: one trial with a long prompt, and with --repeat one a minute."""

import json
import signal
import sys
import time

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# Python flushes spans on a normal exit, and not when SIGTERM ends it.
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("example")


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


log = "".join(f"test_{number} passed\n" for number in range(5000))
chat = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "example",
    "gen_ai.input.messages": messages("user", f"Summarize this log.\n{log}"),
    "gen_ai.output.messages": messages("assistant", "All 5,000 tests passed."),
}
while True:
    with tracer.start_as_current_span("trial"):
        tracer.start_span("chat example", attributes=chat).end()
    if "--repeat" not in sys.argv:
        break
    time.sleep(60)
