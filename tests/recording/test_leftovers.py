"""Nothing of a stopped rerun or an erased trial stays behind."""

import shlex

import psutil

from tests.recording.model import Reply
from tests.recording.support import script


def test_until_ends_all_that_the_command_started_and_erase_takes_unsent_spans(project, make_model):
    agent = script("""
        if sys.argv[1:]:
            sh("setsid sleep 300 >/dev/null 2>&1 & echo $! > ../orphan")
        for prompt in "ab":
            print(ask(user(prompt)).status, file=open("results", "a"))
    """)
    wrapper = ["sh", "-c", f'{shlex.join(agent)} "$@"; touch finished', "sh"]
    project.run(wrapper, model=make_model([Reply("One"), Reply("Two")]))
    project.reset()
    project.rerun([*wrapper, "with an orphan"], "--until", 2)
    assert project.sh("cat results; git status --short") == "200\n?? results\n"
    orphan = int(project.sh("cat ../orphan"))
    assert not psutil.pid_exists(orphan) or psutil.Process(orphan).status() == "zombie"

    folders = [project.home / "data/unsent" / project.trial(name).key for name in ("t", "again")]
    for folder in folders:
        folder.mkdir()
        (folder / "000001.otlp").touch()
    project.uncut("erase", "t", "--yes")
    assert [folder.exists() for folder in folders] == [False, True]
