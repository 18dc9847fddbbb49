"""The state of a work tree, as the record holds it. No I/O."""

import ast
import contextlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

HOLDS_KEY, IS_REPOSITORY = "holds an API key", "another repository"


@dataclass(frozen=True)
class Snapshot:
    """`tree` is Git's hash of the files. `changes` is a patch, which `git apply` takes."""

    tree: str
    changes: bytes
    # A line for each changed path that is not in the patch.
    left_out: list[str]

    @property
    def text(self) -> str:
        named = "".join(f"Left out: {line}\n" for line in self.left_out)
        return named + self.changes.decode(errors="backslashreplace")

    @property
    def unread(self) -> list[str]:
        """A file that is left out for its key still counts in `tree`."""
        return [line for line in self.left_out if not line.endswith(f"({HOLDS_KEY})")]

    @property
    def identity(self) -> tuple[str, list[str]]:
        return self.tree, self.unread

    def paths_left_out(self, why: str = "") -> set[str]:
        paths = set()
        for line in self.left_out:
            with contextlib.suppress(ValueError, SyntaxError):  # anyone can write a record
                if line.endswith(f"{why})"):
                    paths.add(str(ast.literal_eval(line.rpartition(" (")[0])))
        return paths

    def without(self, is_unfit: Callable[[bytes], bool], why: str) -> "Snapshot":
        kept, left_out = [], list(self.left_out)
        for patch in patches_of(self.changes):
            if is_unfit(patch):
                left_out.append(left_out_line(path_of(patch), why))
            else:
                kept.append(patch)
        return Snapshot(self.tree, b"".join(kept), left_out)

    @property
    def paths(self) -> set[str]:
        return {path_of(patch) for patch in patches_of(self.changes)}

    def changes_beside(self, paths: set[str]) -> list[bytes]:
        return [patch for patch in patches_of(self.changes) if path_of(patch) not in paths]


def left_out_line(path: str, why: str) -> str:
    return f"{path!r} ({why})"


def patches_of(changes: bytes) -> list[bytes]:
    return re.split(rb"(?m)^(?=diff --git )", changes)[1:]


def path_of(patch: bytes) -> str:
    """Without renames, the first line names one path twice."""
    names = patch.partition(b"\n")[0].removeprefix(b"diff --git ")
    name = names[: len(names) // 2]
    if name.startswith(b'"'):
        name = name[1:-1].decode("unicode_escape", "replace").encode("latin-1", "replace")
    return os.fsdecode(name.removeprefix(b"a/"))
