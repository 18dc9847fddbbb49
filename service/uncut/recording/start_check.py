"""Refuses to rerun in a work tree that is not as the original found it."""

import os
import shlex
from pathlib import Path

from uncut.errors import ConflictError
from uncut.recording.original import Original, Start
from uncut.recording.snapshot import IS_REPOSITORY
from uncut.recording.workspace import Workspace

# Git cannot stash before the first commit, so this one is made and then taken back.
_EMPTY_COMMIT = (
    "git -c user.name=uncut -c user.email= commit --quiet --allow-empty --only --no-verify "
    "--no-gpg-sign --message empty"
)


def check_start(original: Original, workspace: Workspace | None, print_changes: str) -> None:
    """`print_changes` is the command that prints the original's uncommitted changes."""
    start = original.start
    if start is None:
        return
    if workspace is None:
        raise ConflictError(f"this is no Git work tree, and the trial ran in {start.root!r}")
    if str(workspace.root) != start.root and any(
        start.root in call.arguments for call, _ in original.trial.tool_calls()
    ):
        raise ConflictError(
            f"the recorded tool calls name {start.root!r}, so they would act there, and not on "
            "this work tree. Rerun in that directory, or in a container with this one mounted there"
        )
    if steps := _steps_to(start, workspace, print_changes):
        commands = "".join(f"\n  {step}" for step in steps)
        raise ConflictError(
            f"the work tree is not in the trial's starting state. To put it there:{commands}"
        )
    if workspace.start.identity != start.state.identity:
        raise ConflictError(
            "the record names files that it does not hold, and they differ. "
            f"The trial began with: {', '.join(start.state.left_out) or 'none'}. "
            f"Here are: {', '.join(workspace.start.left_out) or 'none'}"
        )


def _steps_to(start: Start, workspace: Workspace, print_changes: str) -> list[str]:
    steps, prefix = [], workspace.prefix
    # The record cannot bring these back, so no step may touch them.
    spared = start.state.paths_left_out() | workspace.start.paths_left_out(IS_REPOSITORY)
    if _differs_beside(spared, start, workspace):
        if prefix != ".":  # the steps may remove this folder
            steps.append(shlex.join(["cd", str(workspace.root)]))
            prefix = "."
        steps += _steps_to_commit(start, workspace, spared)
        if start.state.changes:
            steps.append(f"{print_changes} | git apply --whitespace=nowarn")
    if prefix != start.prefix:
        folder = shlex.quote(str(workspace.root / start.prefix))
        steps += [f"mkdir -p {folder}"] * (start.prefix != ".") + [f"cd {folder}"]
    return steps


def _differs_beside(spared: set[str], start: Start, workspace: Workspace) -> bool:
    now, then = workspace.start, start.state
    if workspace.commit != start.commit:
        return True
    if now.identity == then.identity:
        return False
    return now.changes_beside(spared) != then.changes_beside(spared) or bool(
        now.paths_left_out() - spared
    )


def _steps_to_commit(start: Start, workspace: Workspace, spared: set[str]) -> list[str]:
    """Whatever they take out of the work tree goes into a stash."""
    commit, now, steps = start.commit, workspace.start, []
    # Git would overwrite the first kind without a word, and cannot stash the second.
    in_the_way = workspace.ignored_among(start.state.paths, commit) | workspace.announced
    changed = (now.paths | now.paths_left_out() | in_the_way) - spared
    if added := sorted(in_the_way - spared):
        steps.append(
            shlex.join(["git", "add", "--force", "--", *(f":(literal){p}" for p in added)])
        )
    if hidden := sorted(changed & workspace.hidden):  # a stash would pass them over
        for option in ("--no-assume-unchanged", "--no-skip-worktree"):
            steps.append(shlex.join(["git", "update-index", option, "--", *hidden]))
    inside = (p for p in spared if not Path(p).is_absolute() and ".." not in Path(p).parts)
    present = sorted(filter(workspace.sees, [*inside, *workspace.own_folders]))
    excluded = ["--", ".", *(f":(exclude,literal){path}" for path in present)] if present else []
    stash = shlex.join(["git", "stash", "push", "--include-untracked", *excluded])
    branch = f"rerun-{os.urandom(3).hex()}"
    if workspace.commit and commit != workspace.commit and present:
        # A switch would remove a spared file that has been committed since.
        unstage = shlex.join(
            ["git", "reset", "--quiet", "--", *(f":(literal){p}" for p in present)]
        )
        if commit:
            return [*steps, "git switch --detach", f"git reset --soft {commit}", unstage, stash]
        orphan = f"git checkout --orphan {branch}"
        return [*steps, orphan, _EMPTY_COMMIT, unstage, stash, "git update-ref -d HEAD"]
    if changed:
        steps += [stash] if workspace.commit else [_EMPTY_COMMIT, stash, "git update-ref -d HEAD"]
    if commit != workspace.commit:
        place = f"--detach {commit}" if commit else f"--orphan {branch}"
        steps.append(f"git switch --no-overwrite-ignore {place}")
    return steps
