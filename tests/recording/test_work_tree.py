"""What is read of a work tree, and the commands that put one back."""

import os
from types import SimpleNamespace

import pytest

from tests.recording.support import KEY, NOWHERE, scrubbed_env
from uncut.errors import ConflictError
from uncut.recording.credentials import Keys
from uncut.recording.original import Start
from uncut.recording.start_check import check_start
from uncut.recording.workspace import MAX_FILE_BYTES, open_workspace

NO_COMMIT = "git update-ref -d HEAD; git rm -qr --cached ."
UNRESTORABLE = f'echo {KEY} > "it\'s (a) key"; truncate -s {MAX_FILE_BYTES + 1} large; echo 1 > x'


@pytest.fixture
def look(project, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.setattr(os, "environ", scrubbed_env(project.home, NOWHERE))
    return lambda key=KEY: open_workspace([project.path / "store"], Keys({"OPENAI_API_KEY": key}))


def test_a_binary_file_with_the_key_is_named_and_left_out(project, look):
    project.sh(f"printf '\\0{KEY}' > old; git add old; git commit -qm old")
    with look() as workspace:
        project.sh(f"printf '\\0{KEY}' > 'né\"w'; rm old; printf '\\0other' > plain")
        (project.path / "wide").write_text(KEY, "utf-16")
        state = workspace.now()
    assert state.left_out == [f"{name!r} (holds an API key)" for name in ('né"w', "old", "wide")]
    assert state.changes.count(b"diff --git") == 1


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_is_told_to_overlook_is_seen(mark, project, look):
    project.sh(f"git update-index {mark} notes.txt")
    with look() as workspace:
        project.sh("echo hack > notes.txt")
        assert b"+hack" in workspace.now().changes
    assert project.sh("git status --short") == ""


def test_files_outside_a_sparse_checkout_are_not_deleted_ones(project, look):
    project.sh(
        "mkdir far; echo 1 > far/x; git add far; git commit -qm far; git sparse-checkout set"
    )
    with look() as workspace:
        assert workspace.start.changes == b""


@pytest.mark.parametrize(
    ("before", "since"),
    [
        (UNRESTORABLE, "echo 2 > y; echo 2 > x; git rm -q notes.txt"),
        (UNRESTORABLE, "echo 2 > y; git add -A; git commit -qm all"),
        (f"{NO_COMMIT}; echo 1 > x", "echo 2 > y; git add x"),
        (f"{NO_COMMIT}; {UNRESTORABLE}", "echo 2 > y; git add -A; git commit -qm all"),
        ("git update-index --skip-worktree notes.txt", "echo 2 > y; echo hack > notes.txt"),
        ("echo 1 > x; git add -N x", "echo 2 > y; echo 2 > x"),
        ("echo 1 > y", "echo y > .gitignore; git commit -qam more; echo 2 > y"),
        (
            "echo 1 > y; git add y; git commit -qm y",
            "git rm -q --cached y; echo y > .gitignore; git commit -qam more; echo 2 > y",
        ),
        ("mkdir store; echo 1 > store/x", "echo 2 > y"),
    ],
)
def test_the_printed_commands_restore_the_start_and_lose_nothing(before, since, project, look):
    def files():
        return project.sh("find . -name .git -prune -o -type f -exec cksum {} + | sort")

    def check(key=KEY):
        with look(key) as now:
            check_start(SimpleNamespace(start=start), now, "cat ../patch")

    project.sh(before)
    expected = files()
    with look() as then:
        start = Start(str(then.root), then.prefix, then.commit, then.start)
    assert KEY.encode() not in start.state.changes
    (project.path / "../patch").write_bytes(start.state.changes)
    project.sh(since)
    with pytest.raises(ConflictError) as refusal:
        check()
    project.sh(" &&".join(str(refusal.value).splitlines()[1:]))
    assert files() == expected
    assert "y" in project.sh("git stash show --include-untracked --name-only").split()
    check()
    check(key="")
