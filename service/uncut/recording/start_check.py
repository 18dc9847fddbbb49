"""Refuses to rerun in a work tree that is not as the original found it."""

import shlex

from uncut.errors import ConflictError
from uncut.recording.original import Original, Start
from uncut.recording.workspace import Workspace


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
    if workspace.start.left_out != start.state.left_out:
        raise ConflictError(
            "the record names files that it does not hold, and they differ. "
            f"The trial began with: {', '.join(start.state.left_out) or 'none'}. "
            f"Here are: {', '.join(workspace.start.left_out) or 'none'}"
        )


def _steps_to(start: Start, workspace: Workspace, print_changes: str) -> list[str]:
    steps = []
    if (workspace.commit, workspace.start.tree) != (start.commit, start.state.tree):
        if workspace.start.changes or workspace.start.left_out:
            steps.append("git stash push --include-untracked")
        if workspace.commit != start.commit:
            place = f"--detach {start.commit}" if start.commit else "--orphan rerun"
            steps.append(f"git switch {place}")
        if start.state.changes:
            steps.append(f"{print_changes} | git -C {shlex.quote(str(workspace.root))} apply")
    if workspace.prefix != start.prefix:
        steps.append(f"cd {shlex.quote(str(workspace.root / start.prefix))}")
    return steps
