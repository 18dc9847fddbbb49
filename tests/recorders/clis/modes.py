"""How each program is set up for each recording. The recipes are those of docs/coding-agents.md."""

import json
from dataclasses import dataclass, field, replace

import apis
from servers import MODEL_PORT
from task import PROMPT, SECOND_PROMPT

MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}"
MODULES = "/srv/node_modules"


@dataclass(frozen=True)
class Mode:
    package: str
    api: object
    env: dict
    commands: tuple
    files: dict = field(default_factory=dict)
    reasons: bool = True  # whether the model sends its reasoning
    has_two_sub_agents: bool = False
    has_request_ids: bool = True  # a gateway may drop the header
    ending: str = "answer"  # or "error", or "kill" while it waits for the last answer

    def without(self, *names):
        return replace(self, env={k: v for k, v in self.env.items() if k not in names})

    def then(self, *commands):
        return replace(self, commands=self.commands + commands)


CLAUDE_CONTENT = {
    "OTEL_LOG_USER_PROMPTS": "1",
    "OTEL_LOG_ASSISTANT_RESPONSES": "1",
    "OTEL_LOG_TOOL_DETAILS": "1",
    "OTEL_LOG_TOOL_CONTENT": "1",
    "OTEL_LOG_RAW_API_BODIES": "1",
}
CLAUDE_RECIPE = {
    "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
    "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
    "CLAUDE_CODE_OTEL_CONTENT_MAX_LENGTH": "100000000",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    "OTEL_LOGS_EXPORTER": "otlp",
    "OTEL_TRACES_EXPORTER": "otlp",
    "OTEL_LOGS_EXPORT_INTERVAL": "500",
    "OTEL_TRACES_EXPORT_INTERVAL": "500",
} | CLAUDE_CONTENT
_claude = (
    f"{MODULES}/@anthropic-ai/claude-code-linux-x64/claude",
    *("--model", "claude-sonnet-4-6", "--permission-mode", "default"),
    *("--tools", "Bash,Write,Agent", "--allowedTools", "Bash,Write,Agent"),
)
CLAUDE = Mode(
    "@anthropic-ai/claude-code",
    apis.Anthropic(),
    CLAUDE_RECIPE
    | {"ANTHROPIC_BASE_URL": MODEL_URL, "ANTHROPIC_API_KEY": "dummy"}
    | dict.fromkeys(
        (
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
            "DISABLE_TELEMETRY",
            "DISABLE_ERROR_REPORTING",
            "DISABLE_AUTOUPDATER",
        ),
        "1",
    ),
    ((*_claude, "-p", PROMPT),),
    reasons=False,
)

CODEX_RECIPE = """\
[otel]
log_user_prompt = true
log_agent_responses = true
tool_result = { max_bytes = 100000000 }
exporter = { otlp-http = { endpoint = "http://127.0.0.1:4318/v1/logs", protocol = "binary" } }
metrics_exporter = "none"
"""
_CODEX_SETUP = f"""\
model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false
approval_policy = "never"
sandbox_mode = "workspace-write"
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}
[model_providers.mock]
name = "mock"
base_url = "{MODEL_URL}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
"""
_codex = (f"{MODULES}/.bin/codex", "exec", "--skip-git-repo-check")
CODEX = Mode(
    "@openai/codex",
    apis.Responses(),
    {"MOCK_KEY": "dummy"},
    ((*_codex, PROMPT),),
    {".codex/config.toml": _CODEX_SETUP + CODEX_RECIPE},
)
_CODEX_TRACES = (
    _CODEX_SETUP
    + CODEX_RECIPE
    + 'trace_exporter.otlp-http = { endpoint = "http://127.0.0.1:4318/v1/traces", '
    + 'protocol = "binary" }\n'
)
_CODEX_HIDDEN = _CODEX_SETUP + CODEX_RECIPE.replace("true", "false")

GEMINI_RECIPE = {
    "GEMINI_TELEMETRY_ENABLED": "true",
    "GEMINI_TELEMETRY_TRACES_ENABLED": "true",
    "GEMINI_TELEMETRY_LOG_PROMPTS": "true",
    "GEMINI_TELEMETRY_OTLP_ENDPOINT": "http://127.0.0.1:4318",
    "GEMINI_TELEMETRY_OTLP_PROTOCOL": "http",
}
_GEMINI_SETUP = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}
_gemini_routed = (f"{MODULES}/.bin/gemini", "--approval-mode", "yolo")
_gemini = (*_gemini_routed, "-m", "gemini-2.5-pro")
GEMINI = Mode(
    "@google/gemini-cli",
    apis.Gemini(),
    GEMINI_RECIPE
    | {"GOOGLE_GEMINI_BASE_URL": MODEL_URL, "GEMINI_API_KEY": "dummy"}
    | {"GEMINI_CLI_TRUST_WORKSPACE": "true", "NO_UPDATE_NOTIFIER": "1"},
    ((*_gemini, "-p", PROMPT),),
    {".gemini/settings.json": json.dumps(_GEMINI_SETUP)},
)

_claude_again = (*_claude, "--continue", "-p", SECOND_PROMPT)
MODES = {
    "claude-code-resumed": CLAUDE.then(_claude_again),
    "claude-code-compacted": CLAUDE.then((*_claude, "--continue", "-p", "/compact"), _claude_again),
    "claude-code-background": CLAUDE.without("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"),
    "claude-code-parallel": replace(CLAUDE, has_two_sub_agents=True, has_request_ids=False),
    "claude-code-no-traces": CLAUDE.without("OTEL_TRACES_EXPORTER"),
    "claude-code-no-bodies": CLAUDE.without("OTEL_LOG_RAW_API_BODIES"),
    "claude-code-traces-only": CLAUDE.without("OTEL_LOGS_EXPORTER"),
    "claude-code-hidden": CLAUDE.without(*CLAUDE_CONTENT),
    "claude-code-refused": replace(CLAUDE, ending="error"),
    "claude-code-killed": replace(CLAUDE, ending="kill"),
    "codex-resumed": CODEX.then((*_codex, "resume", "--last", SECOND_PROMPT)),
    "codex-sub-agent": replace(CODEX, files={".codex/config.toml": _CODEX_TRACES}),
    "codex-hidden": replace(CODEX, files={".codex/config.toml": _CODEX_HIDDEN}),
    "codex-killed": replace(CODEX, ending="kill"),
    "gemini-cli-resumed": GEMINI.then((*_gemini, "--resume", "latest", "-p", SECOND_PROMPT)),
    "gemini-cli-routed": replace(GEMINI, commands=((*_gemini_routed, "-p", PROMPT),)),
    "gemini-cli-parallel": replace(GEMINI, has_two_sub_agents=True),
    "gemini-cli-no-traces": GEMINI.without("GEMINI_TELEMETRY_TRACES_ENABLED"),
    "gemini-cli-hidden": replace(
        GEMINI, env=GEMINI.env | {"GEMINI_TELEMETRY_LOG_PROMPTS": "false"}
    ),
    "gemini-cli-refused": replace(GEMINI, ending="error"),
    "gemini-cli-killed": replace(GEMINI, ending="kill"),
}
