"""The switches of agent frameworks and coding agents that lose content. No I/O.

A program is checked only where there is a sign that it is in use. If the sign is just that its
package is installed, the finding is a warning.
"""

import tomllib
from collections.abc import Iterator, Mapping, Set
from typing import Any

from uncut.app.admin.findings import Finding, Level

Settings = Mapping[str, str]

_ON = ("1", "true", "yes", "on")
_WHOLE = 100_000_000
# Switches that must be on, with what is lost while they are off.
_CLAUDE_CODE = {
    "OTEL_LOG_RAW_API_BODIES": "what the model was sent and what it replied",
    "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "the span that shows a run's end",
}
_PACKAGES = {
    "agent-framework-core": {"ENABLE_INSTRUMENTATION": "spans", "ENABLE_SENSITIVE_DATA": "content"},
    "litellm": {"USE_OTEL_LITELLM_REQUEST_SPAN": "all but the last call under each parent span"},
}
_MODEL_INSTRUMENTORS = frozenset(
    f"openinference-instrumentation-{name}"
    for name in ("openai", "anthropic", "litellm", "google-genai", "bedrock")
)


def check_agents(settings: Settings, packages: Set[str], codex_config: str) -> Iterator[Finding]:
    """`settings` is the environment, with its values in lower case."""
    yield from _frameworks(settings, packages)
    if settings.get("LANGSMITH_TRACING") in _ON:
        yield from _langsmith(settings)
    if settings.get("CLAUDE_CODE_ENABLE_TELEMETRY") in _ON:
        yield from _claude_code(settings)
    if settings.get("GEMINI_TELEMETRY_ENABLED") in _ON:
        yield from _gemini_cli(settings)
    try:
        otel = tomllib.loads(codex_config).get("otel")
    except tomllib.TOMLDecodeError as error:
        detail = f"Codex's config.toml is not valid, so it was not checked: {error}."
        yield Finding("codex", Level.WARNING, detail, "correct the file")
    else:
        yield from _codex(otel if isinstance(otel, dict) else {})


def _needed(
    check: str, level: Level, settings: Settings, switches: Mapping[str, str]
) -> Iterator[Finding]:
    for name, lost in switches.items():
        if settings.get(name) not in _ON:
            yield Finding(check, level, f"Without {name}, it omits {lost}.", f"export {name}=true")


def _frameworks(settings: Settings, packages: Set[str]) -> Iterator[Finding]:
    for package, switches in _PACKAGES.items():
        if package in packages:
            yield from _needed(package, Level.WARNING, settings, switches)
    endpoints = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"}
    if packages & {"mlflow", "mlflow-tracing"} and endpoints.isdisjoint(settings):
        fix = "export OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:4318/v1/traces"
        yield Finding("mlflow", Level.WARNING, "Without an endpoint, it sends no OTLP.", fix)
    if "openinference-instrumentation-crewai" in packages and not packages & _MODEL_INSTRUMENTORS:
        detail = "CrewAI's instrumentor records no model call by itself."
        fix = "add the instrumentor of your model's SDK, like openinference-instrumentation-openai"
        yield Finding("crewai", Level.WARNING, detail, fix)


def _langsmith(settings: Settings) -> Iterator[Finding]:
    yield from _needed("langsmith", Level.PROBLEM, settings, {"LANGSMITH_OTEL_ENABLED": "OTLP"})
    for name in ("LANGSMITH_HIDE_INPUTS", "LANGSMITH_HIDE_OUTPUTS"):
        if settings.get(name) in _ON:
            yield Finding("langsmith", Level.PROBLEM, f"{name} hides content.", f"unset {name}")


def _claude_code(settings: Settings) -> Iterator[Finding]:
    yield from _needed("claude-code", Level.PROBLEM, settings, _CLAUDE_CODE)
    for name, lost in (("OTEL_LOGS_EXPORTER", "content"), ("OTEL_TRACES_EXPORTER", "a run's end")):
        if "otlp" not in settings.get(name, ""):
            detail = f"Unless {name} names otlp, it does not send {lost}."
            yield Finding("claude-code", Level.PROBLEM, detail, f"export {name}=otlp")
    name = "CLAUDE_CODE_OTEL_CONTENT_MAX_LENGTH"
    limit = settings.get(name, "")
    # A context of a million tokens is about four million characters.
    if not limit.isdecimal() or float(limit) < 10_000_000:
        detail = f"It cuts each request at {name}, which is 60 KB unless you raise it."
        yield Finding("claude-code", Level.PROBLEM, detail, f"export {name}={_WHOLE}")


def _gemini_cli(settings: Settings) -> Iterator[Finding]:
    name = "GEMINI_TELEMETRY_LOG_PROMPTS"
    if name in settings:  # It is on by default.
        yield from _needed("gemini-cli", Level.PROBLEM, settings, {name: "all content"})
    traces = {"GEMINI_TELEMETRY_TRACES_ENABLED": "tool definitions"}
    yield from _needed("gemini-cli", Level.WARNING, settings, traces)


def _codex(otel: Mapping[str, Any]) -> Iterator[Finding]:
    def finding(detail: str, line: str) -> Finding:
        return Finding("codex", Level.PROBLEM, detail, f"under [otel] in config.toml, set {line}")

    if not isinstance(otel.get("exporter"), dict):
        if isinstance(otel.get("trace_exporter"), dict):
            yield finding("Its content is in its logs, and only spans are exported.", "exporter")
        return
    for name, lost in (("log_user_prompt", "prompts"), ("log_agent_responses", "final answers")):
        if otel.get(name) is not True:
            yield finding(f"Without {name}, it omits {lost}.", f"{name} = true")
    match otel.get("tool_result"):
        case {"max_bytes": int(limit)} if limit >= 1_000_000:
            pass
        case _:
            detail = "It cuts tool results at tool_result.max_bytes, 2 kB unless you raise it."
            yield finding(detail, f"tool_result = {{ max_bytes = {_WHOLE} }}")
