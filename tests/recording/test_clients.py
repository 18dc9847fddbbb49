"""The providers' own clients, recorded against a scripted model, and run again without it."""

import json

import pytest

from tests.recording.model import MODEL, SCRIPT
from tests.recording.support import AGENT, KEY, final_state, gaps


@pytest.mark.parametrize("mode", ["whole", "stream"])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini"])
@pytest.mark.slow
def test_a_client_gives_an_exact_trial_that_reruns(api, mode, project, make_model):
    model = make_model()
    assert project.run([*AGENT, api, mode], model=model).stdout == "Done ✓\n"

    trial = project.trial()
    assert (gaps(trial), trial.coverage.basis) == ([], "counted")
    roles = ["user", "assistant", "tool", "assistant", "tool", "assistant", "environment"]
    assert [(turn.role, turn.depth) for turn in trial.turns] == [(role, 0) for role in roles]
    replies = [trial.turns[step.turn] for step in trial.steps]
    assert [(t.text, t.reasoning or "") for t in replies] == [(r.text, r.reasoning) for r in SCRIPT]
    commands = [json.loads(call.arguments)["command"] for call, _ in trial.tool_calls()]
    assert commands == [reply.command for reply in SCRIPT[:2]]
    assert "one" in trial.turns[2].text
    facts = {(s.request_model, s.response_model, s.output_tokens) for s in trial.steps}
    assert facts == {("coder", MODEL, 4)}
    assert "+café" in final_state(trial)
    for asked, reply in zip(model.asked, replies, strict=True):
        record = project.reader.fetch(reply.sources[0].ref)
        assert asked.body in record
        assert asked.answer in record
        assert KEY in str(asked.headers)
        assert KEY.encode() not in record

    project.reset()
    assert "no real difference" in project.rerun([*AGENT, api, mode]).stderr
    again = project.trial("again")
    assert (gaps(again), final_state(again)) == ([], final_state(trial))
    assert len(model.asked) == 3
