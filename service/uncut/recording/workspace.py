"""Reads the state of a Git work tree, and writes nothing to its repository.

Git runs in a scratch repository that borrows the real one's objects. That also keeps it from
running any filter or hook that an agent writes into the real one's configuration.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from uncut.errors import UncutError

MAX_FILE_BYTES = 4 << 20
MAX_TOTAL_BYTES = 16 << 20
_COPIED_SETTINGS = (
    r"^core\.(filemode|symlinks|ignorecase|autocrlf|eol|precomposeunicode|excludesfile)$"
)
_DIFF = (
    "diff-tree", "-r", "-p", "--binary", "--full-index", "--no-renames", "--no-ext-diff",
    "--no-textconv",
)  # fmt: skip


class GitError(UncutError):
    pass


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


class Workspace:
    """`prefix` is the working directory's path under `root`. A new repository has no `commit`."""

    def __init__(self, root: Path, scratch: Path, excluded: Sequence[Path]) -> None:
        self.root, self._scratch = root, scratch
        self.prefix = Path.cwd().relative_to(root).as_posix()
        self.commit = _ask("rev-parse", "--verify", "--quiet", "HEAD")
        inside = (path.resolve() for path in excluded if root in path.resolve().parents)
        self._paths = [".", *(f":(exclude,literal){path.relative_to(root)}" for path in inside)]
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
        self._environment["GIT_DIR"] = str(scratch)
        self._oversized: set[tuple[bytes, int, int]] = set()
        self._borrow()
        self.start = self._snapshot(self.commit or self._git("mktree").decode().strip())

    def now(self) -> Snapshot:
        """Its changes are those since the start."""
        return self._snapshot(self.start.tree)

    def _borrow(self) -> None:
        object_format = _ask("rev-parse", "--show-object-format")
        self._git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        self._environment["GIT_WORK_TREE"] = str(self.root)
        objects, index, exclude = (
            Path(_ask("rev-parse", "--git-path", name) or "").resolve()
            for name in ("objects", "index", "info/exclude")
        )
        (self._scratch / "objects/info/alternates").write_bytes(os.fsencode(objects))
        (self._scratch / "info").mkdir(exist_ok=True)
        # The index knows which files are unchanged, which spares reading them all.
        copies = {index: "index", exclude: "info/exclude"}
        copies |= {shared: shared.name for shared in index.parent.glob("sharedindex.*")}
        for source, name in copies.items():
            if source.is_file():
                shutil.copy2(source, self._scratch / name)
        for line in (_ask("config", "--get-regexp", _COPIED_SETTINGS) or "").splitlines():
            name, _, value = line.partition(" ")
            self._git("config", name, value or "true")

    def _snapshot(self, base: str) -> Snapshot:
        listing = ("ls-files", "-z", "--modified", "--others", "--exclude-standard", "--")
        names = dict.fromkeys(self._git(*listing, *self._paths).split(b"\0")[:-1])
        taken, left_out = self._within_limits(list(names))
        update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        self._git(*update, given=b"".join(name + b"\0" for name in taken))
        tree = self._git("write-tree", "--missing-ok").decode().strip()
        kept, room = [], 2 * MAX_TOTAL_BYTES
        for patch in re.split(rb"(?m)^(?=diff --git )", self._git(*_DIFF, base, tree)):
            if len(patch) > min(room, 2 * MAX_FILE_BYTES):  # a large file was deleted or emptied
                title = patch.partition(b"\n")[0].decode(errors="backslashreplace")
                left_out.append(f"{title} ({len(patch):,} bytes)")
            else:
                kept.append(patch)
                room -= len(patch)
        return Snapshot(tree, b"".join(kept), left_out)

    def _within_limits(self, names: list[bytes]) -> tuple[list[bytes], list[str]]:
        """Small files go first. One that was left out before is named again only if it changed."""
        found = sorted((*_size_and_time(self.root / os.fsdecode(name)), name) for name in names)
        taken, left_out, room = [], [], MAX_TOTAL_BYTES
        for size, modified_ns, name in found:
            is_repository = name.endswith(b"/")
            if (name, size, modified_ns) in self._oversized:
                continue
            if is_repository or size > min(room, MAX_FILE_BYTES):
                self._oversized.add((name, size, modified_ns))
                why = "another repository" if is_repository else f"{size:,} bytes"
                left_out.append(f"{name.decode(errors='backslashreplace')!r} ({why})")
            else:
                taken.append(name)
                room -= max(size, 0)
        return taken, left_out

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        command = ["git", "-c", "core.fsmonitor=false", "-c", "core.quotepath=false", *arguments]
        try:
            done = subprocess.run(
                command,
                input=given,
                capture_output=True,
                cwd=self.root,
                env=self._environment,
                start_new_session=True,  # a second Ctrl-C must not cost the final state
            )
        except OSError as error:
            raise GitError(f"git {arguments[0]}: {error.strerror}") from None
        if done.returncode:
            raise GitError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout


@contextlib.contextmanager
def open_workspace(excluded: Sequence[Path]) -> Iterator[Workspace | None]:
    """None outside a work tree. `excluded` are Uncut's own folders."""
    root = _ask("rev-parse", "--show-toplevel")
    with tempfile.TemporaryDirectory(prefix="uncut-git-") as scratch:
        own = [*excluded, Path(scratch)]
        yield Workspace(Path(root).resolve(), Path(scratch), own) if root else None


def _size_and_time(path: Path) -> tuple[int, int]:
    try:
        status = path.lstat()
    except OSError:  # deleted
        return -1, 0
    return status.st_size, status.st_mtime_ns


def _ask(*arguments: str) -> str | None:
    """Of the real repository, before the agent runs. None if Git is absent or has no answer."""
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")
