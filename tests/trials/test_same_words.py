from tests.trials.support import Run, said


def test_an_unrecorded_reply_with_an_earlier_ones_words_keeps_its_place():
    run, words = Run(), ["work", "OK", "step 0", "OK", "step 1", "end"]
    history = [
        said(role, text) for role, text in zip(["user", "assistant"] * 3, words, strict=True)
    ]
    run.chat(history[:1], history[1])
    run.chat(history[:5], history[5])
    assert [turn.text for turn in run.trial().turns] == words
