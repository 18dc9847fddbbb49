"""What produced a trial, against what really did."""

import pytest

from tests.support.captures import expected
from tests.trials.support import capture, loaded
from tests.trials.test_captures import INTACT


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
    assert manifest.settings == (None if name == "strands" else settings)
    assert (manifest.tools_sha256 is None) == (name in ("strands", "otel-openai-v2-legacy-logs"))
    assert name == "langfuse" or manifest.environment["vcs.ref.head.revision"] == "0412" * 10
    assert manifest.changes == [] and manifest.started_at < manifest.ended_at
