"""Real traffic against what really happened."""

import copy
import hashlib
import json
import random

import pytest

from tests.support.captures import expected
from tests.trials.support import alone, capture, loaded, reasons, records
from uncut.transcript.replay import replay

INTACT = [
    *("otel-genai-span", "otel-genai-events", "otel-genai-responses", "otel-openai-v2-legacy-logs"),
    *("openinference", "openllmetry-openai", "openllmetry-0.47-indexed", "pydantic-ai"),
    "vercel-ai-6",
]
MADE_UP_FOR = ["openinference-70turns", "strands-70turns"]
LOSSY = {
    "langfuse": {"content_elsewhere"},
    "strands": {"content_not_captured"},
    "otel-genai-upload": {"content_elsewhere"},
    "otel-genai-limit2000": {"cut_upstream"},
    "otel-genai-killed": {"no_completion_marker", "missing_parent", "call_without_result"},
    "openllmetry-openai-lost-input": {"content_not_captured", "call_without_result"},
    "node-surrogate-json": {"cut_upstream", "content_not_captured", "no_model_call"},
    "node-surrogate-proto": {"cut_upstream", "content_not_captured", "no_model_call"},
}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def happened(name):
    return [
        (
            turn["role"],
            turn.get("sha256") or sha256(turn["text"] or ""),
            turn.get("tool_call_id"),
            turn.get("tool_name"),
            [(c["id"], c["name"], c["arguments"]) for c in turn.get("tool_calls", ())],
        )
        for turn in expected(name)["turns"]
    ]


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def shown(trial):
    return [
        (
            turn.role,
            sha256(turn.text),
            turn.tool_call_id,
            turn.name,
            [(call.id, call.name, parsed(call.arguments)) for call in turn.tool_calls],
        )
        for turn in trial.turns
    ]


@pytest.mark.parametrize("name", [*INTACT, *MADE_UP_FOR, "langfuse", "strands"])
def test_every_dialect_gives_the_turns_that_happened(name):
    trial = loaded(capture(name)).trial
    assert shown(trial) == happened(name)
    assert trial.is_complete == (name not in LOSSY)
    assert bool(trial.coverage.notes) == (name in MADE_UP_FOR)
    assert (trial.trial_id, trial.coverage.basis) == ("trial-0412", "inferred")
    assert not any(turn.extra or turn.text_seen_by_model for turn in trial.turns)
    replies = [turn for turn in expected(name)["turns"] if turn["role"] == "assistant"]
    assert [(step.input_tokens, step.output_tokens) for step in trial.steps] == [
        tuple(turn["usage"].values()) for turn in replies
    ]
    if name in INTACT:
        [image] = trial.turns[1].media
        wanted = expected(name)["turns"][1]["image"]
        assert (image.media_type, image.sha256, image.size) == tuple(wanted.values())
        assert hashlib.sha256(image.content()).hexdigest() == image.sha256


@pytest.mark.parametrize("name", LOSSY)
def test_a_lossy_capture_names_what_it_lacks(name):
    trial = loaded(capture(name)).trial
    assert trial.coverage.status == "coverage_incomplete"
    assert set(reasons(trial)) == LOSSY[name]
    assert all(gap.turn is not None and gap.fix for gap in trial.coverage.gaps)


def test_a_length_limit_leaves_the_edit_readable_and_marks_the_cut_log():
    trial = loaded(capture("otel-genai-limit2000")).trial
    assert any("tests/conftest.py" in call.arguments for call, _ in trial.tool_calls())
    marked = [trial.turns[gap.turn] for gap in trial.coverage.gaps]
    assert [turn.tool_call_id for turn in marked if turn.role == "tool"] == ["call_03_0"]


def test_compaction_adds_the_summary_and_loses_nothing():
    trial = loaded(capture("otel-genai-compacted")).trial
    [note] = trial.coverage.notes
    assert trial.turns[note.turn].text.startswith("Summary of earlier work")
    assert trial.turns[note.turn + 1].step == 6
    turns = shown(trial)
    del turns[note.turn]
    assert trial.is_complete and turns == happened("otel-genai-compacted")


def test_both_encodings_of_a_split_character_read_alike():
    first, second = (loaded(capture(f"node-surrogate-{n}")).trial for n in ("json", "proto"))
    assert sorted(shown(first)) == sorted(shown(second))
    assert "41 passed \ufffd...[cut]" in [turn.text for turn in first.turns]


@pytest.mark.parametrize("name", INTACT)
def test_order_of_arrival_and_resends_change_nothing(name):
    requests = [alone(record) for record in records(name)]
    first = loaded(requests).trial
    requests += requests[::3]
    random.Random(name).shuffle(requests)
    second = loaded(requests).trial
    assert (shown(second), second.digest, reasons(second)) == (shown(first), first.digest, [])


def lacks(whole, trial):
    """The turns of the whole trial that this one does not show."""
    left = [
        (turn, [media.sha256 for media in t.media])
        for turn, t in zip(shown(trial), trial.turns, strict=True)
    ]
    missing = []
    for turn, original in zip(shown(whole), whole.turns, strict=True):
        wanted = (turn, [media.sha256 for media in original.media])
        left.remove(wanted) if wanted in left else missing.append(original.index)
    return missing


def strings(value):
    if value.HasField("string_value"):
        yield value
    for item in (*value.array_value.values, *(pair.value for pair in value.kvlist_value.values)):
        yield from strings(item)


def holders(message):
    return [message, *getattr(message, "events", ())]


@pytest.mark.parametrize("limit", [100, 1024, 16_000])
@pytest.mark.parametrize("name", INTACT)
def test_a_length_limit_never_hides_a_loss(name, limit):
    found = records(name)
    whole = loaded(map(alone, found)).trial
    for record in found:
        for item in (item for holder in holders(record.message) for item in holder.attributes):
            if item.value.HasField("string_value") or record.signal == "logs":
                for value in strings(item.value):
                    value.string_value = value.string_value[:limit]
    trial = loaded(map(alone, found)).trial
    assert trial.is_complete == (not lacks(whole, trial))


@pytest.mark.parametrize("name", INTACT)
@pytest.mark.slow
def test_cutting_or_removing_any_document_never_hides_a_loss(name):
    found = records(name)
    requests = [alone(record) for record in found]
    whole = loaded(requests).trial
    for index, record in enumerate(found):
        if 3 <= index < len(found) - 4 and index % 5:
            continue
        for number, item in enumerate(record.message.attributes):
            text = item.value.string_value
            if len(text) < 100 or not text.startswith(("[{", '{"')) or "tool" in item.key:
                continue
            cut, removed = copy.deepcopy(record.message), copy.deepcopy(record.message)
            cut.attributes[number].value.string_value = text[: len(text) * 2 // 3]
            del removed.attributes[number]
            for message in (cut, removed):
                changed = [*requests[:index], alone(record, message), *requests[index + 1 :]]
                trial = loaded(changed).trial
                assert not (trial.is_complete and lacks(whole, trial)), (index, item.key)


def test_calls_that_only_a_later_history_holds_are_gaps_as_they_shift_the_steps():
    requests = capture("otel-genai-span")
    found = loaded(requests[:1] + requests[2:])
    assert shown(found.trial) == happened("otel-genai-span")
    assert (len(found.trial.steps), reasons(found.trial)) == (7, ["missing_model_call"] * 2)
    assert replay(found.transcript, 1, None).gaps == []
    assert replay(found.transcript, 7, None).gaps == found.trial.coverage.gaps
