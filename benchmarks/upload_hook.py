"""OpenTelemetry's upload hook on the `sweep` workload. Prints its figures as JSON.

The hook runs inside an agent, so only its own calls are timed, on messages built beforehand.
It stores the messages of model calls alone, and is credited with the whole workload's bytes.
"""

import json
import sys
import time

from opentelemetry.util.genai import types
from opentelemetry.util.genai._upload.completion_hook import UploadCompletionHook

from benchmarks import workloads
from tests.support.records import records_of

PARTS = {
    "text": types.TextPart,
    "tool_call": types.ToolCallRequestPart,
    "tool_call_response": types.ToolCallResponsePart,
}


def messages(document, kind, **extra):
    return [
        kind(message["role"], [PARTS[part["type"]](**part) for part in message["parts"]], **extra)
        for message in json.loads(document)
    ]


def main(base_path):
    size, calls = 0, []
    for body in workloads.sweep():
        size += len(body)
        for sent in (record.attributes for record in records_of("traces", body)):
            if "gen_ai.input.messages" in sent:
                inputs = messages(sent["gen_ai.input.messages"], types.InputMessage)
                reply = sent["gen_ai.output.messages"]
                calls.append((inputs, messages(reply, types.OutputMessage, finish_reason="stop")))
    hook = UploadCompletionHook(base_path=base_path, max_queue_size=4 * len(calls))
    cpu, started = time.process_time(), time.perf_counter()
    for inputs, outputs in calls:
        hook.on_completion(inputs=inputs, outputs=outputs, system_instruction=[])
    hook.shutdown(timeout_sec=600)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - started
    print(json.dumps({"mb_per_cpu_s": size / 1e6 / cpu, "mb_per_s": size / 1e6 / wall}))


if __name__ == "__main__":
    main(sys.argv[1])
