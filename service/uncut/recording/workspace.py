"""Reads the state of a Git work tree, and writes nothing to its repository.

Git runs in a scratch repository that borrows the real one's objects. That also keeps it from
running any filter or hook that an agent writes into the real one's configuration.
"""

import contextlib
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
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
        self._named: set[tuple[bytes, int, int]] = set()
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
        names = self._git(*listing, *self._paths).split(b"\0")[:-1]
        paths = {name: self.root / os.fsdecode(name) for name in names}
        found = {name: status for name, path in paths.items() if (status := _status_of(path))}
        taken, left_out = self._within_limits(found)
        self._update_index(paths.keys() - found.keys(), "--force-remove")
        self._update_index(taken, "--add", "--remove", "--replace")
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

    def _within_limits(self, found: dict[bytes, os.stat_result]) -> tuple[list[bytes], list[str]]:
        """Small files go first. One that was left out before is named again only if it changed."""
        taken, left_out, room = [], [], MAX_TOTAL_BYTES
        for name, status in sorted(found.items(), key=lambda item: (item[1].st_size, item[0])):
            path, version = (
                self.root / os.fsdecode(name),
                (name, status.st_size, status.st_mtime_ns),
            )
            if name.endswith(b"/"):
                why = "another repository"
            elif not (path.is_symlink() or os.access(path, os.R_OK)):
                why = "unreadable"
            elif status.st_size > min(room, MAX_FILE_BYTES) or version in self._named:
                why = f"{status.st_size:,} bytes"
            else:
                taken.append(name)
                room -= status.st_size
                continue
            if version not in self._named:
                self._named.add(version)
                left_out.append(f"{name.decode(errors='backslashreplace')!r} ({why})")
        return taken, sorted(left_out)

    def _update_index(self, names: Iterable[bytes], *options: str) -> None:
        self._git(
            "update-index", *options, "-z", "--stdin", given=b"".join(n + b"\0" for n in names)
        )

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


def _status_of(path: Path) -> os.stat_result | None:
    """None if Git would call it deleted: a folder or a link may have taken its place."""
    try:
        status = path.lstat()
    except OSError:
        return None
    is_entry = stat.S_ISREG(status.st_mode) or path.is_symlink() or os.path.lexists(path / ".git")
    return status if is_entry and os.path.realpath(path.parent) == str(path.parent) else None


def _ask(*arguments: str) -> str | None:
    """Of the real repository, before the agent runs. None if Git is absent or has no answer."""
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")
