"""tests/data/format-2/recording holds a recorded run and its rerun. It is never regenerated."""

import shutil
import sys
from pathlib import Path

from tests.recording.support import final_state, gaps

STORE = Path(__file__).parents[1] / "data/format-2/recording/store"


def test_a_stored_recording_opens_and_reruns(project):
    shutil.copytree(STORE, project.home / "data/store")
    original, served = project.trial(), project.trial("served")
    assert (gaps(original), original.coverage.basis, gaps(served)) == ([], "counted", [])
    assert original.turns[-2].text == "Done: the test suite passes."
    assert [step.is_served for step in served.steps] == [True, True, False]
    assert served.manifest.environment["uncut.rerun.of"] == original.key

    project.sh("git switch -q --orphan empty; uncut rerun t --starting-changes | git apply")
    project.rerun([sys.executable, "agent.py"])
    assert final_state(project.trial("again")) == final_state(original)
