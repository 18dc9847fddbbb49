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
from pathlib import Path

from uncut.errors import UncutError
from uncut.recording.credentials import Keys
from uncut.recording.snapshot import (
    HOLDS_KEY,
    IS_REPOSITORY,
    Snapshot,
    left_out_line,
    patches_of,
    path_of,
)

MAX_FILE_BYTES = 4 << 20
MAX_TOTAL_BYTES = 16 << 20
_COPIED_SETTINGS = (
    r"^core\.(filemode|symlinks|ignorecase|autocrlf|eol|precomposeunicode|excludesfile)$"
)
_SETTINGS = (
    "-c",
    "core.fsmonitor=false",
    "-c",
    "core.quotepath=false",
    "-c",
    "core.ignorestat=false",
)
_DIFF = (
    "diff-tree", "-r", "-p", "--binary", "--full-index", "--no-renames", "--no-ext-diff",
    "--no-textconv",
)  # fmt: skip
_BINARY_BLOBS = re.compile(rb"(?m)^index (\w+)\.\.(\w+).*\nGIT binary patch$")


class GitError(UncutError):
    pass


class Workspace:
    """`prefix` is the working directory's path under `root`. A new repository has no `commit`."""

    def __init__(self, root: Path, scratch: Path, excluded: Sequence[Path], keys: Keys) -> None:
        self.root, self._scratch, self._keys = root, scratch, keys
        self.prefix = Path.cwd().relative_to(root).as_posix()
        self.commit = _ask("rev-parse", "--verify", "--quiet", "HEAD")
        inside = (path.resolve() for path in excluded if root in path.resolve().parents)
        self.own_folders = {str(path.relative_to(root)) for path in inside}
        self._paths = [".", *(f":(exclude,literal){path}" for path in self.own_folders)]
        self._is_sparse = _ask("config", "--bool", "core.sparseCheckout") == "true"
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
        self._environment["GIT_DIR"] = str(scratch)
        self._named: set[tuple[bytes, int, int]] = set()
        self._borrow()
        # The files that are marked assume-unchanged or skip-worktree.
        self.hidden = self._reveal()
        # Those of `git add --intent-to-add`.
        self.announced = self._names("diff-files", "--name-only", "--diff-filter=A")
        base = self.commit or self._git("mktree").decode().strip()
        self._start_as_found = self._snapshot(base)
        self.start = self._start_as_found.without(keys.are_in, HOLDS_KEY)

    def start_without_keys(self) -> Snapshot:
        """Of the keys known by now. A masked file would restore wrongly, so it is left out."""
        return self._start_as_found.without(
            lambda patch: self._keys.are_in(patch) or self._encodes_key(patch), HOLDS_KEY
        )

    def now(self) -> Snapshot:
        """Its changes are those since the start."""
        self._reveal()
        return self._snapshot(self.start.tree)

    def sees(self, path: str) -> bool:
        """False if it is absent, or Git ignores it."""
        listing = ("ls-files", "--cached", "--others", "--exclude-standard", "--")
        return bool(self._git(*listing, f":(literal){path}"))

    def ignored_among(self, paths: set[str], commit: str | None) -> set[str]:
        """The ignored files that `paths`, or the commit's files, would replace."""
        if commit and _ask("cat-file", "-e", commit) is not None:
            paths = paths | self._names("ls-tree", "-r", "--name-only", "--", commit)
        ignored = self._names("ls-files", "--others", "--ignored", "--exclude-standard")
        folders = {str(folder) for path in paths for folder in Path(path).parents}
        return {
            name
            for name in ignored
            if name in folders or not paths.isdisjoint([name, *map(str, Path(name).parents)])
        }

    def _names(self, *arguments: str) -> set[str]:
        return set(map(os.fsdecode, self._entries(*arguments)))

    def _entries(self, command: str, *arguments: str) -> list[bytes]:
        return self._git(command, "-z", *arguments).split(b"\0")[:-1]

    def _reveal(self) -> set[str]:
        """Clears the marks in the scratch index, but for files outside a sparse checkout."""
        names = [entry[2:] for entry in self._entries("ls-files", "-v") if entry[:1] in b"hsS"]
        if self._is_sparse:
            names = [name for name in names if os.path.lexists(self.root / os.fsdecode(name))]
        for option in ("--no-assume-unchanged", "--no-skip-worktree") if names else ():
            self._update_index(names, option)
        return set(map(os.fsdecode, names))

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
        listing = ("ls-files", "--modified", "--others", "--exclude-standard", "--")
        names = self._entries(*listing, *self._paths)
        paths = {name: self.root / os.fsdecode(name) for name in names}
        found = {name: status for name, path in paths.items() if (status := _status_of(path))}
        taken, left_out = self._within_limits(found)
        self._update_index(paths.keys() - found.keys(), "--force-remove")
        self._update_index(taken, "--add", "--remove", "--replace")
        tree = self._git("write-tree", "--missing-ok").decode().strip()
        kept, room = [], 2 * MAX_TOTAL_BYTES
        for patch in patches_of(self._git(*_DIFF, base, tree)):
            if len(patch) > min(room, 2 * MAX_FILE_BYTES):  # a large file was deleted or emptied
                left_out.append(left_out_line(path_of(patch), f"{len(patch):,} bytes of changes"))
            elif self._encodes_key(patch):
                left_out.append(left_out_line(path_of(patch), HOLDS_KEY))
            else:
                kept.append(patch)
                room -= len(patch)
        return Snapshot(tree, b"".join(kept), left_out)

    def _encodes_key(self, patch: bytes) -> bool:
        """A binary patch holds the old file as well as the new, and cannot be masked."""
        blobs = _BINARY_BLOBS.search(patch)
        given = b"%b\n%b\n" % blobs.groups() if blobs else b""
        return bool(given) and self._keys.are_in(self._git("cat-file", "--batch", given=given))

    def _within_limits(self, found: dict[bytes, os.stat_result]) -> tuple[list[bytes], list[str]]:
        """Small files go first. One that was left out before is named again only if it changed."""
        taken, left_out, room = [], [], MAX_TOTAL_BYTES
        for name, status in sorted(found.items(), key=lambda item: (item[1].st_size, item[0])):
            path, version = (
                self.root / os.fsdecode(name),
                (name, status.st_size, status.st_mtime_ns),
            )
            if name.endswith(b"/"):
                why = IS_REPOSITORY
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
                left_out.append(left_out_line(os.fsdecode(name), why))
        return taken, sorted(left_out)

    def _update_index(self, names: Iterable[bytes], *options: str) -> None:
        self._git(
            "update-index", *options, "-z", "--stdin", given=b"".join(n + b"\0" for n in names)
        )

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        command = ["git", *_SETTINGS, *arguments]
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
def open_workspace(excluded: Sequence[Path], keys: Keys) -> Iterator[Workspace | None]:
    """None outside a work tree. `excluded` are Uncut's own folders."""
    root = _ask("rev-parse", "--show-toplevel")
    with tempfile.TemporaryDirectory(prefix="uncut-git-") as scratch:
        own = [*excluded, Path(scratch)]
        yield Workspace(Path(root).resolve(), Path(scratch), own, keys) if root else None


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
