"""Replay of real traffic, against the requests that the mock model received."""

import gzip
import json
import re

import pytest

import uncut
from tests.support.model_requests import TYPES, api_of, differences, normal, unknown_members
from tests.trials.recordings import FILES, NAMES, requests_in, verified
from tests.trials.support import Run, Shelf, answers, asks, said
from uncut.transcript.reading import read_transcript
from uncut.transcript.replay import replay

# What each capture's model got.
ORIGINALS = {
    name: files[0].parent
    / ("anthropic-requests.json.gz" if name.startswith("anthropic-") else "model-requests.json.gz")
    for name, files in FILES.items()
}
HISTORY = ("messages", "input", "contents", "system", "systemInstruction", "previous_response_id")
# What a note says, where that is not the name of the member that differs.
WORDING = {
    "model": "The model that was asked for",
    "max_tokens": "max_(completion_)?tokens",
    "tools": "tool definitions",
    "stop": "stop_sequences",
    "role": "developer as the system role",
    "thought": "mark as a thought",
    "thought_signature": "thoughtSignature",
    "parameters_json_schema": "a tool's parameters",
    "additional_properties": "additionalProperties",
    "max_output_tokens": "max_tokens",
    "reasoning_content": "Earlier reasoning|reasoning of earlier|a reply's reasoning",
}
TOOL_OPTIONS = ("strict", "additionalProperties", "parametersJsonSchema")
REASONING = ("thinking", "redacted_thinking", "reasoning")


def load(name):
    records = [record for request in requests_in(name) for record in request]
    return read_transcript(verified(record, n) for n, record in enumerate(records))


def sent(name):
    return json.loads(gzip.decompress(ORIGINALS[name].read_bytes()))


def without_reasoning(node):
    if isinstance(node, dict):
        return {key: without_reasoning(value) for key, value in node.items()}
    if not isinstance(node, list):
        return node
    return [
        without_reasoning(item)
        for item in node
        if not (isinstance(item, dict) and (item.get("type") in REASONING or item.get("thought")))
    ]


def unexplained(found, original):
    """Where a replay differs from the original, and no gap or note says that it may."""
    notes = " ".join(found.notes)
    ours, theirs = normal(found.request), normal(original)
    if "only new messages" in notes and theirs.pop("previous_response_id", None):
        # The provider held what lies between the instructions and the new items.
        new = [item for item in theirs["input"] if item.get("role") != "system"]
        ours["input"] = (
            ours["input"][: len(theirs["input"]) - len(new)] + ours["input"][-len(new) :]
        )
    if re.search(WORDING["reasoning_content"], notes):
        ours, theirs = without_reasoning(ours), without_reasoning(theirs)
    for request in (ours, theirs):
        request |= request.pop("generationConfig", {})

    def is_explained(path):
        if path[0] in HISTORY and found.gaps:
            return True
        name = "tools" if path[0] == "tools" and path[-1] not in TOOL_OPTIONS else path[-1]
        if path[0] not in (*HISTORY, "model", "tools") and "No sampling settings" in notes:
            return True
        name = re.sub("([A-Z])", r"_\1", str(name)).lower()
        wording = WORDING.get(name, rf"[:,s] {name}\b")
        return name not in (*HISTORY, "content") and re.search(wording, notes)

    return [path for path in differences(ours, theirs) if not is_explained(path)]


@pytest.mark.parametrize("name", [name for name in NAMES if ORIGINALS[name].exists()])
def test_each_step_is_what_the_model_got_or_says_how_it_differs(name):
    transcript, originals = load(name), sent(name)
    own, waiting = api_of(originals[0]), iter(originals)
    assert transcript.steps or transcript.coverage.gaps
    for step in transcript.steps:
        found = replay(transcript, step.number, own)
        assert replay(transcript, step.number, None).format == own or found.gaps
        # A retry inside a client, or a lost record, makes a request that is no step.
        is_matched = any(not unexplained(found, original) for original in waiting)
        assert is_matched, (step.number, min((unexplained(found, o) for o in originals), key=len))

    for api in TYPES if transcript.steps else ():
        found = replay(transcript, len(transcript.steps), api)
        if found.request["model"] and not found.gaps:
            allowed = {"name", "status", "reasoning_content"} if api == own else set()
            assert unknown_members(api, found.request) <= allowed


@pytest.mark.parametrize(
    "name",
    [
        *("openinference", "openinference-70turns", "anthropic-openinference"),
        *("otel-genai-span", "otel-genai-events", "otel-genai-compacted"),
    ],
)
def test_a_whole_record_gives_each_request_back_exactly(name):
    transcript = load(name)
    for number, original in enumerate(sent(name), 1):
        found = replay(transcript, number, None)
        assert (found.gaps, normal(found.request)) == ([], normal(original))
        assert found.notes == [] or name.startswith("otel")


def test_calls_that_sent_only_new_results_get_their_history_back():
    transcript = load("otel-genai-responses")
    for number, original in enumerate(sent("otel-genai-span"), 1):
        found = replay(transcript, number, "openai")
        assert normal(found.request)["messages"] == normal(original)["messages"]


@pytest.mark.parametrize(
    "name",
    [
        *("langfuse", "strands", "otel-genai-upload", "otel-genai-limit2000"),
        "openllmetry-openai-lost-input",
    ],
)
def test_replay_of_a_lossy_call_has_a_gap(name):
    assert replay(load(name), 5, None).gaps


def test_reasoning_that_a_recorded_history_lacks_is_named():
    reply = asks("c1")
    thought = reply | {"parts": [{"type": "reasoning", "content": "Hm."}, *reply["parts"]]}
    run = Run()
    run.chat([said("user", "go")], thought)
    run.chat([said("user", "go"), reply, answers("c1", "ok")], said("assistant", "done"))
    transcript = run.loaded().transcript
    named = [
        any("reasoning of earlier" in n for n in replay(transcript, s, None).notes) for s in (1, 2)
    ]
    assert named == [False, True]


def test_a_placeholder_for_an_images_url_is_a_gap_and_no_image():
    image = {"type": "image_url", "image_url": {"url": "__REDACTED__"}}
    run = Run().converse({"role": "user", "content": [image]}, said("assistant", "a cat"))
    found = replay(run.loaded().transcript, 1, None)
    assert [gap.reason for gap in found.gaps] == ["content_not_captured"]
    assert "base64" not in json.dumps(found.request)


def test_resuming_takes_the_results_of_one_attempt():
    shelf = Shelf()
    for number, result in enumerate(("old", "new")):
        run = Run({"eval.run.id": "r", "eval.trial.id": "t", "uncut.source.attempt_id": result})
        run.converse(said("user", "go"), asks("c1"), answers("c1", result), said("assistant", "ok"))
        for span in run.spans:
            span.start_time_unix_nano += number * 10**13
            span.end_time_unix_nano += number * 10**13
        shelf.send(run.request())
    trial = shelf.load("t", "r").trial
    tools = [uncut.RecordedTools(trial, step, lambda *_: "live") for step in (2, 4)]
    assert [[t("bash", {}), t("bash", {})] for t in tools] == [["old", "live"], ["new", "live"]]
