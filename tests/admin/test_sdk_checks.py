import json

import pytest

from tests.support.captures import CAPTURES
from tests.support.processes import run_uncut
from uncut.app.admin.sdk_checks import check_sdk_settings

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
SOUND = {
    "OTEL_ATTRIBUTE_COUNT_LIMIT": "100000",
    "OTEL_SPAN_EVENT_COUNT_LIMIT": "100000",
    CAPTURE: "SPAN_ONLY",
}
JS_OPENAI = "@opentelemetry/instrumentation-openai"
BOTOCORE = "opentelemetry-instrumentation-botocore"
GENAI_OPENAI = "opentelemetry-instrumentation-genai-openai"
CREWAI = "openinference-instrumentation-crewai"


def fixes(env, packages=(), codex_config=""):
    findings = check_sdk_settings(SOUND | env, set(packages), codex_config)
    return [finding.fix for finding in findings if finding.fix]


def assert_fixes(found, wanted):
    assert len(found) == len(wanted), found
    assert all(words in fix for fix, words in zip(found, wanted, strict=True)), found


@pytest.mark.parametrize(
    ("value", "packages", "wanted"),
    [
        ("span_only", [JS_OPENAI], ["=true"]),
        ("span_only", [BOTOCORE], ["=true"]),
        ("", [BOTOCORE], ["=true"]),
        ("true", [JS_OPENAI, BOTOCORE], []),
        ("true", [GENAI_OPENAI], ["=span_only"]),
        ("event_only", [GENAI_OPENAI], []),
        ("span_only", [GENAI_OPENAI, BOTOCORE], ["no value suits both"]),
        ("1", [], ["=span_only"]),
    ],
)
def test_capture_needs_the_value_that_the_instrumentation_accepts(value, packages, wanted):
    assert_fixes(fixes({CAPTURE: value}, packages), wanted)


@pytest.mark.parametrize(
    ("env", "packages", "wanted"),
    [
        ({"ENABLE_INSTRUMENTATION": "true"}, ["agent-framework-core"], ["ENABLE_SENSITIVE_DATA"]),
        ({}, ["litellm"], ["USE_OTEL_LITELLM_REQUEST_SPAN"]),
        ({"USE_OTEL_LITELLM_REQUEST_SPAN": "True"}, ["litellm"], []),
        ({}, ["mlflow-tracing"], ["TRACES_ENDPOINT"]),
        ({}, [CREWAI], ["instrumentor"]),
        ({}, [CREWAI, "openinference-instrumentation-anthropic"], []),
        ({}, ["langsmith"], []),
        (
            {"LANGSMITH_TRACING": "true", "LANGSMITH_HIDE_INPUTS": "true"},
            [],
            ["LANGSMITH_OTEL_ENABLED", "unset LANGSMITH_HIDE_INPUTS"],
        ),
    ],
)
def test_frameworks(env, packages, wanted):
    assert_fixes(fixes(env, packages), wanted)


@pytest.mark.parametrize(
    ("capture", "wanted"),
    [
        ("claude-code-resumed", []),
        ("claude-code-bodies", ["CONTENT_MAX_LENGTH"]),
        ("claude-code-no-bodies", ["OTEL_LOG_RAW_API_BODIES"]),
        ("claude-code-no-traces", ["OTEL_TRACES_EXPORTER=otlp"]),
        ("claude-code-traces-only", ["OTEL_LOGS_EXPORTER=otlp"]),
        ("codex-resumed", []),
        ("codex", ["log_agent_responses", "max_bytes"]),
        ("codex-hidden", ["log_user_prompt", "log_agent_responses"]),
        ("codex-traces-only", ["set exporter"]),
        ("gemini-cli-resumed", []),
        ("gemini-cli-hidden", ["GEMINI_TELEMETRY_LOG_PROMPTS"]),
        ("gemini-cli-no-traces", ["GEMINI_TELEMETRY_TRACES_ENABLED"]),
    ],
)
def test_the_settings_of_recorded_coding_agents(capture, wanted):
    path = CAPTURES.parent / "agents" / capture / "expected.json"
    setup = json.loads(path.read_text("utf-8"))
    config = setup.get("config_files", {}).get(".codex/config.toml", "")
    assert_fixes(fixes(setup["env"], codex_config=config), wanted)


@pytest.mark.parametrize(("config", "wanted"), [("[otel", ["correct"]), ("otel = 3", [])])
def test_a_damaged_codex_config(config, wanted):
    assert_fixes(fixes({}, codex_config=config), wanted)


def test_doctor_finds_packages_and_the_codex_config(tmp_path):
    (tmp_path / "node_modules" / JS_OPENAI).mkdir(parents=True)
    (tmp_path / "litellm-1.0.dist-info").mkdir()
    (tmp_path / "litellm-1.0.dist-info" / "METADATA").write_text("Name: LiteLLM\n")
    (tmp_path / "config.toml").write_text("[otel.exporter.otlp-http]\n")
    env = SOUND | {"CODEX_HOME": tmp_path, "PYTHONPATH": tmp_path}
    (tmp_path / "store").mkdir()
    result = run_uncut("doctor", "--store", tmp_path / "store", env=env, cwd=tmp_path)
    assert result.returncode == 1
    for words in (JS_OPENAI, "USE_OTEL_LITELLM_REQUEST_SPAN", "log_user_prompt = true"):
        assert words in result.stdout.decode()
