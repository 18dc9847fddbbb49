"""One run with reasoning, errors and a sub-agent, as ten set-ups report it."""

import gzip
from pathlib import Path

import pytest

from tests.trials.support import loaded

CAPTURES = Path(__file__).parent / "captures"
NAMES = sorted(path.name.removesuffix(".pb.gz") for path in CAPTURES.glob("*.pb.gz"))
FAILURE = "whatever the framework makes of the tool's exception"
TURNS = [
    ("system", "You fix code.", []),
    ("user", "Fix the tests.", []),
    ("assistant", "I will read it.", ["read_file", "read_file"]),
    ("tool", "print(1)\n", []),
    ("tool", '{ "scale": 1.10, "id": 9007199254740993 }\n', []),
    ("assistant", "", ["run_command"]),
    ("tool", FAILURE, []),
    ("assistant", "Asking for help.", ["ask_helper"]),
    ("system", "You help.", []),
    ("user", "HELPER: what is 2+2?", []),
    ("assistant", "", ["read_file"]),
    ("tool", "4", []),
    ("assistant", "It is 4.", []),
    ("tool", "It is 4.", []),
    ("assistant", "Done: 41 passed ✓", []),
]


def load(name):
    return loaded([("traces", gzip.decompress((CAPTURES / f"{name}.pb.gz").read_bytes()))])


@pytest.mark.parametrize("name", NAMES)
def test_each_set_up_gives_the_same_turns(name):
    trial = load(name).trial
    assert trial.coverage.gaps == []
    failed = [turn for turn in trial.turns if turn.role == "assistant" and turn.error]
    assert len(failed) == name.startswith("anthropic")
    turns = [turn for turn in trial.turns if turn not in failed]
    turns[6].text, turns[13].text = FAILURE, turns[13].text.strip()
    assert [(t.role, t.text, [call.name for call in t.tool_calls]) for t in turns] == TURNS
    assert all(result for _, result in trial.tool_calls())
    if not name.startswith(("langchain", "pydantic")):  # the chat API returns no reasoning
        assert turns[2].reasoning == "Look first."
    has_tool_spans = not name.startswith("anthropic") and name != "openai-agents-openllmetry"
    assert [t.depth for t in turns] == [0] * 8 + [has_tool_spans] * 5 + [0] * 2
    if has_tool_spans:
        assert turns[6].error and trial.manifest.changes == []
