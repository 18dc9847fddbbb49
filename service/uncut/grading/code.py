"""Finds the code of a grader without running it, so that a change to it changes its identity."""

import ast
import hashlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from uncut.errors import UsageError

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_CODE_SUFFIX = re.compile(
    r"\.(py|sh|bash|[cm]?[jt]s|rb|pl|[rR]|jl|lua|php|go|java|jar|jq|awk|ya?ml|toml|md|j2|jinja)$"
)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_UNCUT = Path(__file__).resolve().parents[2]


class _Module(NamedTuple):
    name: str
    path: Path


class Code:
    """Files and their hash. No path goes into it, so each machine of a sweep gets the same."""

    def __init__(self, files: Iterable[Path]) -> None:
        try:
            self._states = {path: _state(path) for path in files}
            hashes = sorted(_sha256(path) for path in self._states)
        except OSError as error:
            raise UsageError(f"{error.filename} cannot be read: {error.strerror}") from None
        self.sha256 = hashlib.sha256(b"".join(hashes)).hexdigest()

    def check_unchanged(self) -> None:
        for path, state in self._states.items():
            if not path.exists() or _state(path) != state:
                raise UsageError(
                    f"{path} changed during the sweep. The grades so far are kept under the "
                    "grader as it was; run again to grade with it as it is"
                )


def _state(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def find_module(name: str, search_path: Sequence[str]) -> list[Path]:
    """The files that importing `name` runs, its own last. Empty if there is no such module."""
    return [module.path for module in _modules(name, search_path, whole=True)]


def _modules(name: str, search_path: Sequence[str], whole: bool = False) -> list[_Module]:
    found: list[_Module] = []
    parts, folders = name.split("."), list(search_path)
    for depth, part in enumerate(parts, 1):
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
        if spec is None and depth == 1 and part and part not in sys.stdlib_module_names:
            spec = importlib.util.find_spec(part)  # an editable install may have a finder
        if spec is None:
            return [] if whole else found
        if spec.origin and spec.has_location:
            found.append(_Module(".".join(parts[:depth]), Path(spec.origin).resolve()))
        folders = list(spec.submodule_search_locations or ())
    return found


def with_imports(path: Path, name: str, search_path: Sequence[str]) -> list[Path]:
    """A Python file and all that it imports, even inside functions, of the user's own code.

    Of installed libraries, that is only the package which the grader itself is in.
    """
    path = path.resolve()
    own_package = name.rpartition(".")[0] if path.is_relative_to(_UNCUT) else name.split(".")[0]
    queue = [_Module(name, path)]
    looked_up: set[str] = set()
    for importer in queue:  # which grows
        for imported in sorted(set(_imports(importer)) - looked_up):
            looked_up.add(imported)
            for module in _modules(imported, search_path):
                is_own = f"{module.name}.".startswith(f"{own_package}.")
                if module not in queue and (is_own or not _is_library(module.path)):
                    queue.append(module)
    return [module.path for module in queue]


def of_command(program: Path, arguments: list[str]) -> list[Path]:
    """The program and the scripts that its arguments name, but not a log that it may write."""
    files = [program]
    # Split again, for a script that `sh -c` or `--config=` names.
    for word in {*arguments, *re.split(r"[\s=;|&<'\"]+", " ".join(arguments))}:
        is_code = _CODE_SUFFIX.search(word) or word in arguments[:1] or os.access(word, os.X_OK)
        if is_code and os.path.isfile(word):  # noqa: PTH113 (Path.is_file raises on a long word)
            files.append(Path(word))
    for script in [path for path in files if path.suffix == ".py"]:
        files += with_imports(script, script.stem, [str(script.resolve().parent), *sys.path])
    if "-m" in arguments[:-1]:
        name, search_path = arguments[arguments.index("-m") + 1], [str(Path.cwd()), *sys.path]
        for module in (name, f"{name}.__main__"):
            for path in find_module(module, search_path)[-1:]:
                files += with_imports(path, module, search_path)
    return files


def _is_library(path: Path) -> bool:
    is_shipped = path.is_relative_to(_STANDARD_LIBRARY) or path.is_relative_to(_UNCUT)
    return is_shipped or not _LIBRARY_FOLDERS.isdisjoint(path.parts)


def _imports(module: _Module) -> Iterator[str]:
    yield module.name
    try:
        tree = ast.parse(module.path.read_bytes())
    except (SyntaxError, ValueError, OSError):
        return  # running it will say what is wrong
    package = module.name.split(".")[: None if module.path.stem == "__init__" else -1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            base = [*start, *filter(None, [node.module])]
            yield from (".".join([*base, alias.name]) for alias in node.names)
