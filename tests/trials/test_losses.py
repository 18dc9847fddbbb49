"""Without any one request or record, or any tail, a trial is unchanged or incomplete."""

import itertools
import random

import pytest
from hypothesis import settings

from tests.trials.recordings import NAMES, requests_in, verified
from uncut.transcript.jsontext import canonical
from uncut.transcript.reading import read_transcript

# `make fuzz` tries every loss. Otherwise each capture gets a sample of each kind.
TRIES = None if not settings().derandomize else 6

# No other record shows that these spans were sent. docs/coverage.md lists their kinds.
UNREVEALED = {
    "smolagents-code": ("SimpleTool", "FinalAnswerTool"),
    "mlflow-langchain": ("Completions",),
}


class Either:
    """A result as the tool gave it and as the model got it. Either will do for the other."""

    def __init__(self, *texts):
        self.texts = {canonical(text.strip()) for text in texts}

    def __eq__(self, other):
        return bool(self.texts & other.texts)


def told(transcript):
    """What the model was told and what it did. A failed call that was tried again is neither."""
    failed = {turn.index for turn in transcript.turns if turn.role == "assistant" and turn.error}
    # A framework and its client library may each write one result in a way of their own.
    noted = {note.turn for note in transcript.coverage.notes if note.reason == "history_changed"}
    turns = [turn for turn in transcript.turns if turn.role != "tool" or turn.index not in noted]
    return [
        (
            turn.role,
            Either(turn.text, turn.text_seen_by_model or turn.text),
            turn.reasoning,
            [(call.name, canonical(call.arguments)) for call in turn.tool_calls],
            [media.sha256 for media in turn.media],
        )
        for turn in turns
        if turn.index not in failed or turn.text or turn.tool_calls
    ], sum(step.turn not in failed for step in transcript.steps)


def losses(name, requests, whole):
    """The numbers of the records that each loss takes."""
    ends = list(itertools.accumulate(map(len, requests)))
    batches = [range(end - len(batch), end) for end, batch in zip(ends, requests, strict=True)]
    in_turns = {int(source.ref[3:]) for turn in whole.turns for source in turn.sources}
    singles = range(ends[-1]) if TRIES is None else sorted(in_turns)
    # Where a later process goes on with a session, nothing tells of it if all its records are lost.
    is_continued = name.endswith(("-resumed", "-compacted")) and "genai" not in name
    tails = [] if is_continued else [range(start, ends[-1]) for start in singles if start]
    rng, count = random.Random(name), TRIES and (TRIES if not whole.coverage.gaps else 1)
    for kind in (batches, [range(number, number + 1) for number in singles], tails):
        yield from kind if count is None else kind[-1:] + rng.sample(kind, min(count, len(kind)))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_loss_leaves_a_trial_unchanged_or_incomplete(name):
    requests = requests_in(name)
    records = [verified(record, n) for n, record in enumerate(itertools.chain(*requests))]
    sent = [record.message for record in itertools.chain(*requests)]
    whole = read_transcript(records)
    for lost in losses(name, requests, whole):
        if len(lost) == 1 and getattr(sent[lost.start], "name", "") in UNREVEALED.get(name, ()):
            continue
        rest = read_transcript(records[: lost.start] + records[lost.stop :])
        if not rest.coverage.gaps:
            assert told(rest) == told(whole), lost
