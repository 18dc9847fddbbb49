"""A store in a local directory: one file per object."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from uncut.errors import Outcome, OutcomeError
from uncut.files import TEMPORARY_PREFIX, make_directories, sync_directory, write_durably
from uncut.store.base import Listed, Store


# A delete may remove the empty folder between the two steps.
@retry(retry=retry_if_exception_type(FileNotFoundError), stop=stop_after_attempt(5), reraise=True)
def _write(path: Path, data: bytes) -> None:
    make_directories(path.parent)
    write_durably(path, data)


class DirectoryStore(Store):
    def __init__(self, root: Path, create: bool = False) -> None:
        super().__init__()
        self._root = root.absolute()
        self.location = str(self._root)
        if create:
            with self._named_failures():
                make_directories(self._root)

    def put(self, key: str, data: bytes) -> None:
        path = self._path(key)
        with self._named_failures():
            if path.exists():
                sync_directory(path.parent)  # its writer may have died just before doing so
                return
            self._require_root()
            _write(path, data)

    def get(self, key: str) -> bytes | None:
        with self._named_failures():
            try:
                return self._path(key).read_bytes()
            except (FileNotFoundError, IsADirectoryError):
                self._require_root()
                return None

    def list(self, prefix: str) -> Iterator[Listed]:
        with self._named_failures():
            self._require_root()
            for key, entry in self._walk(prefix):
                if not entry.name.startswith(TEMPORARY_PREFIX):
                    with contextlib.suppress(FileNotFoundError):
                        yield Listed(key, entry.stat().st_size)

    def folders(self, prefix: str) -> Iterator[str]:
        with self._named_failures():
            self._require_root()
            yield from (entry.name for entry in self._entries(prefix) if entry.is_dir())

    def delete(self, keys: Sequence[str]) -> None:
        with self._named_failures():
            for path in map(self._path, keys):
                path.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # stops at the first that holds something
                    for folder in path.relative_to(self._root).parents[:-2]:
                        (self._root / folder).rmdir()

    def purge(self, prefix: str) -> int:
        with self._named_failures():
            self._require_root()
            keys = [key for key, _ in self._walk(prefix)]
        self.delete(keys)
        return len(keys)

    def _walk(self, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        folder = prefix[: prefix.rfind("/") + 1]
        for entry in self._entries(folder, prefix[len(folder) :]):
            key = folder + entry.name
            yield from self._walk(key + "/") if entry.is_dir() else [(key, entry)]

    def _entries(self, folder: str, start: str = "") -> Sequence[os.DirEntry[str]]:
        try:
            with os.scandir(self._path(folder)) as entries:
                wanted = [entry for entry in entries if entry.name.startswith(start)]
                return sorted(wanted, key=lambda entry: entry.name + "/" * entry.is_dir())
        except (FileNotFoundError, NotADirectoryError):
            return ()

    def _path(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/"):
            raise OutcomeError(Outcome.INVALID, "bad_request", "A key may not leave the store.")
        return self._root / key

    def _require_root(self) -> None:
        if not self._root.is_dir():
            detail = f"There is no store at {self._root}. Check --store, and that it is mounted."
            raise OutcomeError(Outcome.UNAVAILABLE, "no_bucket", detail)

    @contextlib.contextmanager
    def _named_failures(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            detail = f"This user may not use {self._root}. Check its owner and permissions."
            raise OutcomeError(Outcome.DENIED, "store_policy", detail) from None
        except OSError as error:
            detail = f"The store at {self._root} failed: {error.strerror}."
            raise OutcomeError(Outcome.UNAVAILABLE, "store_down", detail) from None
