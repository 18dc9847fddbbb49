"""Runs one framework against the mock model, and keeps the OTLP that it sends.

Run it with the Python that has the framework, where only loopback exists:

    unshare -n sh -c 'ip link set lo up && python record.py NAME FOLDER'

NAME is a module of agents/, and then any mode of it, as in `smolagents-code`. A capture's
expected.json lists the packages that it needs.
"""

import gzip
import hashlib
import importlib.metadata
import json
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from filler import fill
from mock_model import RETURNED_MODEL, MockModel

HERE = Path(__file__).resolve().parent
ADDRESS = ("127.0.0.1", 18741)
URL = "http://{}:{}".format(*ADDRESS)
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
ENVIRONMENT = {
    "OTEL_EXPORTER_OTLP_ENDPOINT": URL,
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    CAPTURE: "span_only",
    "OTEL_ATTRIBUTE_COUNT_LIMIT": "100000",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "100000",
    "OTEL_SPAN_EVENT_COUNT_LIMIT": "100000",
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "8",
    "OPENAI_BASE_URL": f"{URL}/v1",
    "ANTHROPIC_BASE_URL": URL,
    "GOOGLE_GEMINI_BASE_URL": URL,
    **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "dummy"),
}
# What each program needs in order to trace, and to call nobody but the mock.
SWITCHES = {
    "adk": {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"},
    "agent_framework": {"ENABLE_INSTRUMENTATION": "true", "ENABLE_SENSITIVE_DATA": "true"},
    "agno": {"AGNO_TELEMETRY": "false"},
    "autogen": {},
    "crewai": {
        "CREWAI_DISABLE_TELEMETRY": "true",
        "CREWAI_DISABLE_TRACKING": "true",
        "CREWAI_DISABLE_VERSION_CHECK": "true",
        "CREWAI_TRACING_ENABLED": "false",
        "ANONYMIZED_TELEMETRY": "False",
    },
    "haystack": {"HAYSTACK_CONTENT_TRACING_ENABLED": "true", "HAYSTACK_TELEMETRY_ENABLED": "False"},
    "langsmith": {
        "LANGSMITH_TRACING": "true",
        "LANGSMITH_OTEL_ENABLED": "true",
        "LANGSMITH_OTEL_ONLY": "true",
        "LANGSMITH_ENDPOINT": URL,
        "LANGSMITH_API_KEY": "dummy",
    },
    "litellm": {
        "USE_OTEL_LITELLM_REQUEST_SPAN": "true",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_TELEMETRY": "False",
    },
    "llamaindex": {},
    "mlflow": {"MLFLOW_DISABLE_TELEMETRY": "true"},
    "smolagents": {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
}
UNSET = {CAPTURE: "", "OTEL_SEMCONV_STABILITY_OPT_IN": ""}
MODES = {
    **dict.fromkeys(("adk-1", "adk-1-logs", "adk-no-content"), UNSET),
    "adk-1-only-logs": UNSET | {CAPTURE: "true", "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS": "false"},
    "langsmith-hidden": {"LANGSMITH_HIDE_INPUTS": "true", "LANGSMITH_HIDE_OUTPUTS": "true"},
    "llamaindex-hidden": {"OPENINFERENCE_HIDE_INPUTS": "true"},
}
LIBRARIES = re.compile(
    "agent-framework|agno|anthropic|autogen|crewai$|haystack|google-(adk|genai)|langchain|langgraph$|"
    "langsmith|litellm|llama-index|mlflow|openai|openinference-i|opentelemetry-sdk|smolagents"
)


def serve(model, exports):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.path in ("/v1/traces", "/v1/logs", "/v1/metrics"):
                if self.path != "/v1/metrics":
                    exports.append((self.path, body))
                return self.reply(200, "application/x-protobuf", "")
            status, answer = model.answer(self.path, json.loads(body))
            if isinstance(answer, dict):
                return self.reply(status, "application/json", json.dumps(answer))
            events = "".join(f"data: {json.dumps(event)}\n\n" for event in answer)
            return self.reply(status, "text/event-stream", events)

        def reply(self, status, content_type, text):
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    threading.Thread(
        target=ThreadingHTTPServer(ADDRESS, Handler).serve_forever, daemon=True
    ).start()


def without_local_paths(body):
    """Stack traces name this machine's folders. Equal lengths keep protobuf's framing valid."""
    for folder in (sys.prefix, sys.base_prefix, str(HERE)):
        body = body.replace(folder.encode(), b"/opt/".ljust(len(folder.encode()), b"x"))
    return body


def record(name, folder):
    program = next(key for key in SWITCHES if name.replace("-", "_").startswith(key))
    mode = name[len(program) + 1 :]
    environment = ENVIRONMENT | SWITCHES[program] | MODES.get(name, {})
    model, exports = MockModel(writes_code=mode == "code"), []
    serve(model, exports)
    command = ["-m", f"agents.{program}", mode]
    with tempfile.TemporaryDirectory() as home:
        local = {"HOME": home, "PYTHONPATH": str(HERE), "PYTHONDONTWRITEBYTECODE": "1"}
        run = [sys.executable, *command]
        subprocess.run(run, env=environment | local, cwd=home, check=True, timeout=300)

    folder.mkdir(parents=True)
    requests = []
    for number, (path, sent) in enumerate(exports, 1):
        body, file = without_local_paths(sent), f"{number:03}.{path.split('/')[-1]}.pb.gz"
        (folder / file).write_bytes(gzip.compress(body, mtime=0))
        requests.append({"file": file, "path": path, "sha256": hashlib.sha256(body).hexdigest()})
    installed = {found.name: found.version for found in importlib.metadata.distributions()}
    expected = {
        "dialect": name,
        "versions": {
            key: installed[key]
            for key in sorted(installed)
            if LIBRARIES.match(key.replace("_", "-"))
        },
        "env": environment,
        "command": ["python", *command],
        "requests": requests,
        "request_model": model.requests[0].get("model")
        or re.split("[/:]", model.calls[0]["path"])[3],
        "response_model": RETURNED_MODEL,
        "model_calls": len(model.calls),
        "calls": model.calls,
        "turns": model.turns,
    }
    (folder / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", "utf-8")
    packed = gzip.compress(json.dumps(model.requests).encode(), mtime=0)
    (folder / "model-requests.json.gz").write_bytes(packed)
    fill(folder)


if __name__ == "__main__":
    record(sys.argv[1], Path(sys.argv[2]))
