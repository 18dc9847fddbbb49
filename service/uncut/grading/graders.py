"""The kinds of grader, and how each is run so that no failure of its own can pass for a score."""

import contextlib
import hashlib
import json
import os
import queue
import re
import reprlib
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import msgspec

from uncut.errors import UsageError
from uncut.grading import worker
from uncut.grading.code import (
    Code,
    find_module,
    of_command,
    with_imports,
)
from uncut.grading.results import MAX_RESULT_BYTES, GraderResult, result_of
from uncut.trials.grades import MAX_NAME_CHARACTERS, GraderIdentity
from uncut.trials.model import Trial

SHIPPED = {"test-config-edits": "uncut.grading.examples.config_edits:grade"}
GraderFunction = Callable[[Trial], object]
_FUNCTION = re.compile(r"(?P<source>[\w.]+|.+\.py):(?P<name>[\w.]+)")
_FORMS = f"a grader is module:function, file.py:function, a command, or {', '.join(SHIPPED)}"
_SHELL_OPERATORS = {"|", "||", "&&", ";", "<", ">", ">>"}
# Importing a large library may take far longer than grading one trial.
_LEAST_LOAD_SECONDS = 120
_SHOWN_OUTPUT_BYTES = 64 << 10
_MAX_OUTPUT_BYTES = 64 << 20
_WATCH_SECONDS = 0.1


class Grader(ABC):
    """Safe to call from several threads. `on_output` gets what it printed, unfiltered."""

    def __init__(self, name: str, files: Iterable[Path], definition: str) -> None:
        self.code = Code(files)
        sha256 = hashlib.sha256(json.dumps([definition, self.code.sha256]).encode()).hexdigest()
        name = name[:MAX_NAME_CHARACTERS].encode(errors="replace").decode()
        self.identity = GraderIdentity(name, sha256)
        self.on_output: Callable[[str], object] = lambda _: None
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self.is_closed = False

    @abstractmethod
    def judge(self, trial: Trial, timeout_seconds: float) -> GraderResult: ...

    def close(self) -> None:
        """Ends whatever is still running."""
        with self._lock:
            self.is_closed = True
            running = list(self._processes)
        for process in running:
            self._end(process)

    def _start(
        self,
        command: Sequence[str],
        stdin: int | IO[bytes],
        stdout: int | IO[bytes],
        stderr: IO[bytes],
    ) -> subprocess.Popen[bytes]:
        """In a session of its own: Ctrl-C must not reach it, and its children must end with it."""
        with self._lock:
            if self.is_closed:
                raise UsageError("the grader was stopped")
            try:
                process = subprocess.Popen(
                    command, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
                )
            except OSError as error:
                raise UsageError(f"{command[0]} cannot be run: {error.strerror}") from None
            self._processes.add(process)
        return process

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        with self._lock:
            if process in self._processes:
                self._processes.remove(process)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    @contextlib.contextmanager
    def _watched(
        self, process: subprocess.Popen[bytes], seconds: float, *outputs: IO[bytes]
    ) -> Iterator[list[str]]:
        """Ends a process that hangs, or would fill the disk. What it yields then says why."""
        faults: list[str] = []
        done, deadline = threading.Event(), time.monotonic() + seconds

        def watch() -> None:
            while not faults and not done.wait(min(seconds, _WATCH_SECONDS)):
                if time.monotonic() >= deadline:
                    faults.append(_no_answer(seconds))
                elif sum(os.fstat(file.fileno()).st_size for file in outputs) > _MAX_OUTPUT_BYTES:
                    faults.append(f"the grader printed more than {_MAX_OUTPUT_BYTES >> 20} MiB")
            if faults:
                self._end(process)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield faults
        finally:
            done.set()
            watcher.join()

    def _take_output(self, file: IO[bytes]) -> str:
        if not (size := file.seek(0, os.SEEK_END)):
            return ""
        file.seek(max(0, size - _SHOWN_OUTPUT_BYTES))
        text = file.read(_SHOWN_OUTPUT_BYTES).decode(errors="replace")
        file.seek(0)
        file.truncate()
        self.on_output(text)
        return text


def _no_answer(seconds: float) -> str:
    return f"the grader gave no answer in {seconds:g} s"


def _ended(status: int, faults: list[str], output: str) -> GraderResult:
    how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
    return GraderResult.failure(faults[0] if faults else f"the grader {how}", output)


class CommandGrader(Grader):
    """A process for each trial, with no shell: the trial on stdin, the result on stdout."""

    def __init__(self, command: str, depends_on: Sequence[Path]) -> None:
        try:
            self._words = words = shlex.split(command)
        except ValueError as error:
            raise UsageError(f"the grader's command cannot be split: {error}") from None
        if not words or not (program := shutil.which(words[0])):
            raise UsageError(f"there is no executable {reprlib.repr(command)}; {_FORMS}")
        if operators := _SHELL_OPERATORS.intersection(shlex.split(command, posix=False)):
            raise UsageError(f"no shell runs a grader, so {min(operators)} needs a script or sh -c")
        files = [*of_command(Path(program), words[1:]), *depends_on]
        super().__init__(command, {path.resolve() for path in files}, shlex.join(words))

    def judge(self, trial: Trial, timeout_seconds: float) -> GraderResult:
        # Files, not pipes: a grader may leave its input unread, or a child that keeps its output.
        with _scratch() as given, _scratch() as result, _scratch() as errors:
            given.write(msgspec.json.encode(trial) + b"\n")
            given.seek(0)
            process = self._start(self._words, given, result, errors)
            with self._watched(process, timeout_seconds, result, errors) as faults:
                process.wait()
            self._end(process)
            output = self._take_output(errors)
            result.seek(0)
            printed = result.read(MAX_RESULT_BYTES + 1)
        if faults or process.returncode:
            return _ended(process.returncode, faults, output)
        try:
            if len(printed) > MAX_RESULT_BYTES:
                raise ValueError
            return result_of(json.loads(printed))
        except (ValueError, RecursionError):
            shown = reprlib.repr(printed.decode(errors="replace"))
            return GraderResult.failure(
                f"the grader printed {shown}, not JSON of at most 1 MiB", output
            )


def _scratch() -> IO[bytes]:
    return tempfile.TemporaryFile(buffering=0)


class PythonGrader(Grader):
    """Worker processes that import the function once, and are replaced when they die or hang."""

    def __init__(self, spec: str, source: str, name: str, depends_on: Sequence[Path]) -> None:
        if source.endswith(".py"):
            path = Path(source).expanduser().resolve()
            search_path, module, source = [str(path.parent), *sys.path], path.stem, str(path)
            found = [path] if path.is_file() else []
        else:
            search_path, module = [*sys.path] if spec in SHIPPED else ["", *sys.path], source
            search_path = [str(Path(folder).absolute()) for folder in search_path]
            found = find_module(module, search_path)
        if not found:
            raise UsageError(f"{source} was not found; {_FORMS}")
        files = {*with_imports(found[-1], module, search_path), *depends_on}
        super().__init__(spec, files, f"{module}:{name}")
        # -B, because cached bytecode can miss an edit made in the second that it was written.
        python = [sys.executable, "-P", "-u", "-B", "-m", worker.__name__]
        self._command = [*python, source, name, *search_path]
        self._idle: queue.SimpleQueue[tuple[subprocess.Popen[bytes], IO[bytes]]] = (
            queue.SimpleQueue()
        )

    def judge(self, trial: Trial, timeout_seconds: float) -> GraderResult:
        try:
            process, output = self._idle.get_nowait()
        except queue.Empty:
            output = _scratch()
            process = self._start(self._command, subprocess.PIPE, subprocess.PIPE, output)
            loading = self._ask(process, output, b"", max(timeout_seconds, _LEAST_LOAD_SECONDS))
            if loading.error:
                self._retire(process, output)
                raise UsageError(f"the grader cannot be loaded: {loading.error}") from None
        result = self._ask(process, output, msgspec.json.encode(trial) + b"\n", timeout_seconds)
        if process.returncode is None:
            self._idle.put((process, output))
        else:
            self._retire(process, output)
        return result

    def _ask(
        self, process: subprocess.Popen[bytes], output: IO[bytes], request: bytes, seconds: float
    ) -> GraderResult:
        assert process.stdin and process.stdout
        with self._watched(process, seconds, output) as faults:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(request)
                process.stdin.flush()
            if not (answer := process.stdout.readline()).endswith(b"\n"):
                process.wait()
        printed = self._take_output(output)
        if answer.endswith(b"\n"):
            return msgspec.json.decode(answer, type=GraderResult)
        return _ended(process.returncode, faults, printed)

    def _retire(self, process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
        self._end(process)
        for file in filter(None, (process.stdin, process.stdout, output)):
            with contextlib.suppress(BrokenPipeError):
                file.close()

    def close(self) -> None:
        while not self._idle.empty():
            process, output = self._idle.get()
            assert process.stdin
            # An idle worker ends by itself, which lets it flush its own files.
            with contextlib.suppress(BrokenPipeError, subprocess.TimeoutExpired):
                process.stdin.close()
                process.wait(2)
            self._retire(process, output)
        super().close()


class LiveGrader(Grader):
    """A function of this process, such as a notebook's. One that hangs is left behind."""

    def __init__(
        self, function: GraderFunction, depends_on: Sequence[Path], version: str | None
    ) -> None:
        self._function, named = function, getattr(function, "func", function)
        named = named if hasattr(named, "__qualname__") else type(named)
        # Nothing shows what else it depends on, so without a version it matches no earlier one.
        version = secrets.token_hex() if version is None else version
        definition = json.dumps([named.__module__, named.__qualname__, version])
        super().__init__(named.__name__, depends_on, definition)

    def judge(self, trial: Trial, timeout_seconds: float) -> GraderResult:
        results: list[GraderResult] = []
        thread = threading.Thread(
            target=lambda: results.append(worker.judge(self._function, trial)), daemon=True
        )
        thread.start()
        thread.join(timeout_seconds)
        return results[0] if results else GraderResult.failure(_no_answer(timeout_seconds))


def open_grader(
    grader: str | GraderFunction, depends_on: Sequence[Path] = (), version: str | None = None
) -> Grader:
    if version is not None and not (isinstance(version, str) and version):
        raise UsageError('version must be text, such as "3"')
    if not isinstance(grader, str):
        return LiveGrader(grader, depends_on, version)
    if version is not None:
        raise UsageError("version is for a function object; a grader given as text is hashed")
    if match := _FUNCTION.fullmatch(SHIPPED.get(grader, grader)):
        return PythonGrader(grader, match["source"], match["name"], depends_on)
    return CommandGrader(grader, depends_on)
