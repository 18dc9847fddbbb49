"""Settings in an agent's environment that lose data before it reaches Uncut. No I/O."""

from collections.abc import Iterator, Mapping, Set

from uncut.app.admin.agent_checks import check_agents
from uncut.app.admin.findings import Finding, Level

_LIFTED = 100_000
_LENGTH_LIMITS = (
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "OTEL_LOGRECORD_ATTRIBUTE_VALUE_LENGTH_LIMIT",
)
# Each limit, what it falls back on, its default, and the least that a long run needs.
_COUNT_LIMITS = (
    ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT", 128, 1000),
    ("OTEL_SPAN_EVENT_COUNT_LIMIT", "", 128, 1000),
    ("OTEL_BSP_MAX_QUEUE_SIZE", "", 2048, 2048),
    ("OTEL_BLRP_MAX_QUEUE_SIZE", "", 2048, 2048),
)
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# No value of that variable suits every instrumentation. A name here is the start of a package's.
_NEED_TRUE = ("@opentelemetry/instrumentation-openai", "opentelemetry-instrumentation-botocore")
_NEED_A_MODE = ("opentelemetry-instrumentation-genai-",)
_MODES = ("span_only", "event_only", "span_and_event")
# Variables, the values that lose data, and what is lost.
_SWITCHES = (
    ("OTEL_SDK_DISABLED", ("true",), "nothing is traced"),
    ("OTEL_TRACES_EXPORTER", ("none", "console"), "no spans are exported"),
    ("OTEL_LOGS_EXPORTER", ("none", "console"), "content sent as log events is not exported"),
    ("OTEL_TRACES_SAMPLER", ("always_off", "parentbased_always_off"), "no trace is sampled"),
    ("TRACELOOP_TRACE_CONTENT", ("false",), "OpenLLMetry records no content"),
    ("OTEL_INSTRUMENTATION_GENAI_COMPLETION_HOOK", ("upload",), "content goes to another store"),
)


def check_sdk_settings(
    env: Mapping[str, str], packages: Set[str] = frozenset(), codex_config: str = ""
) -> list[Finding]:
    settings = {name: value.strip().lower() for name, value in env.items() if value.strip()}
    found = [
        *_cuts(settings),
        *_counts(settings),
        *_switches(settings),
        *_capture(settings, packages),
    ]
    found += check_agents(settings, packages, codex_config)
    return found or [Finding("sdk", Level.OK, "No setting in this environment loses data.")]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _cuts(settings: Mapping[str, str]) -> Iterator[Finding]:
    for name in _LENGTH_LIMITS:
        if (limit := _number(settings.get(name, ""))) is not None and 0 <= limit < 2**28:
            detail = f"{name}={settings[name]} cuts values in the agent, and leaves no sign."
            yield Finding("sdk", Level.PROBLEM, detail, f"unset {name}")


def _counts(settings: Mapping[str, str]) -> Iterator[Finding]:
    for name, fallback, default, needed in _COUNT_LIMITS:
        given = _number(settings.get(name, settings.get(fallback, "")))
        limit = default if given is None else given
        if limit < needed:
            level = Level.PROBLEM if limit < default else Level.WARNING
            detail = f"{name} is {limit:g}; a long run passes that, and the SDK drops the rest."
            yield Finding("sdk", level, detail, f"export {name}={_LIFTED}")


def _switches(settings: Mapping[str, str]) -> Iterator[Finding]:
    for name, losing, effect in _SWITCHES:
        if settings.get(name) in losing:
            detail = f"With {name}={settings[name]}, {effect}."
            yield Finding("sdk", Level.PROBLEM, detail, f"unset {name}")
    for name in settings:
        if name.startswith("OPENINFERENCE_HIDE_") and settings[name] == "true":
            yield Finding("sdk", Level.PROBLEM, f"{name} hides content.", f"unset {name}")
    ratio = _number(settings.get("OTEL_TRACES_SAMPLER_ARG", "1"))
    if (
        "traceidratio" in settings.get("OTEL_TRACES_SAMPLER", "")
        and ratio is not None
        and ratio < 1
    ):
        detail = f"OTEL_TRACES_SAMPLER keeps only {ratio:.0%} of trials."
        yield Finding("sdk", Level.PROBLEM, detail, "export OTEL_TRACES_SAMPLER=always_on")


def _capture(settings: Mapping[str, str], packages: Set[str]) -> Iterator[Finding]:
    value = settings.get(_CAPTURE)
    need_true = sorted(name for name in packages if name.startswith(_NEED_TRUE))
    need_a_mode = sorted(name for name in packages if name.startswith(_NEED_A_MODE))
    if value != "true" and value not in _MODES:
        level = Level.PROBLEM if value else Level.WARNING
        detail = f"Until {_CAPTURE} is on, OpenTelemetry's GenAI instrumentation omits content."
        wanted = "true" if need_true and not need_a_mode else "span_only"
        yield Finding("sdk", level, detail, f"export {_CAPTURE}={wanted}")
    elif refusing := need_a_mode if value == "true" else need_true:
        detail = f"{_CAPTURE}={value} leaves content off in {', '.join(refusing)}."
        fix = f"export {_CAPTURE}={'span_only' if value == 'true' else 'true'}"
        if need_true and need_a_mode:
            fix += ", if that is what records your model calls; no value suits both kinds"
        yield Finding("sdk", Level.WARNING, detail, fix)
