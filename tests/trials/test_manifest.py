"""What produced a trial, against what really did."""

import json

import pytest

from tests.support.captures import expected
from tests.trials.support import Run, capture, loaded, said, short_run
from tests.trials.test_captures import INTACT
from uncut.trials.diff import compare
from uncut.trials.model import Difference


@pytest.mark.parametrize("name", [*INTACT, "langfuse", "strands"])
def test_the_manifest_has_what_was_recorded_and_nothing_else(name):
    manifest, truth = loaded(capture(name)).trial.manifest, expected(name)
    assert manifest.request_model == (None if name == "langfuse" else truth["request_model"])
    assert manifest.response_model == (None if name == "strands" else truth["response_model"])
    assert manifest.system_prompt_sha256 == truth["turns"][0]["sha256"]
    settings = {"temperature": 0.2, "top_p": 0.95, "seed": 412, "max_tokens": 4096}
    if name.startswith("openllmetry") or name == "otel-genai-responses":
        del settings["seed"]
    if name == "langfuse":
        settings |= {"frequency_penalty": 0, "presence_penalty": 0}
    if manifest.settings:
        assert manifest.settings.pop("tool_choice", None) in (None, {"type": "auto"})
    assert manifest.settings == (None if name == "strands" else settings)
    assert (manifest.tools_sha256 is None) == (name in ("strands", "otel-openai-v2-legacy-logs"))
    assert name == "langfuse" or manifest.environment["vcs.ref.head.revision"] == "0412" * 10
    assert manifest.changes == [] and manifest.started_at < manifest.ended_at


def test_libraries_are_listed_with_their_versions():
    versions = expected("openinference")["versions"]
    assert loaded(capture("openinference")).trial.manifest.libraries == {
        "openinference.instrumentation.openai": versions["openinference-instrumentation-openai"],
        "opentelemetry-python": versions["opentelemetry-sdk"],
    }


def test_a_setting_that_is_only_on_the_agent_span_counts():
    run = Run({"gen_ai.operation.name": "invoke_agent", "gen_ai.request.seed": 7})
    run.chat([said("user", "go")], said("assistant", "done"), extra={"gen_ai.request.top_p": 0.5})
    assert run.trial().manifest.settings == {"seed": 7, "top_p": 0.5}


def test_gemini_tool_sets_hash_by_their_functions():
    def digest(definitions):
        run, extra = Run(), {"gen_ai.tool.definitions": json.dumps(definitions)}
        run.chat([said("user", "go")], said("assistant", "done"), extra=extra)
        return run.trial().manifest.tools_sha256

    read, write = ({"name": name, "parameters": {"type": "object"}} for name in ("read", "write"))
    declared = digest([{"function_declarations": [read]}])
    assert declared == digest([{"type": "function", "function": read}])
    assert declared != digest([{"function_declarations": [write]}])


def test_a_step_has_its_cached_and_reasoning_tokens():
    usage = {"input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 25}
    usage["output_tokens_details"] = {"thinking_tokens": 20}
    response = {"type": "message", "role": "assistant", "content": "done", "usage": usage}
    run, request = Run(), {"model": "m", "messages": [{"role": "user", "content": "go"}]}
    bodies = {"input.value": json.dumps(request), "output.value": json.dumps(response)}
    run.add({"openinference.span.kind": "LLM", **bodies})
    [step] = run.trial().steps
    assert (step.input_tokens, step.cached_input_tokens) == (90, 60)
    assert (step.output_tokens, step.reasoning_tokens) == (25, 20)


def test_a_diff_names_the_library_whose_version_changed():
    def trial(version):
        sdk = {"telemetry.sdk.name": "opentelemetry", "telemetry.sdk.version": version}
        return loaded([("traces", short_run().request(sdk))]).trial

    differences = compare(trial("1.0"), trial("1.1")).manifest
    assert differences == [Difference("libraries.opentelemetry", "1.0", "1.1")]
