"""The process that runs a Python grader: one line of JSON in and one out for each trial."""

import asyncio
import importlib
import importlib.util
import inspect
import operator
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import msgspec

from uncut.grading.results import GraderResult, result_of
from uncut.trials.model import Trial


def judge(function: Callable[[Trial], object], trial: Trial) -> GraderResult:
    try:
        returned = function(trial)
        return result_of(asyncio.run(returned) if inspect.iscoroutine(returned) else returned)
    except BaseException as error:  # sys.exit(0) is no pass either
        return _raised(error)


def _raised(error: BaseException) -> GraderResult:
    frames = error.__traceback__ and error.__traceback__.tb_next
    details = "".join(traceback.format_exception(type(error), error, frames))
    return GraderResult.failure(f"{type(error).__name__}: {error}".partition("\n")[0], details)


def _import(source: str) -> ModuleType:
    if source.endswith(".py"):
        path = Path(source)
        taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
        spec = importlib.util.spec_from_file_location("_grader" if taken else path.stem, path)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(source)
    return module


def main(source: str, name: str, *search_path: str) -> None:
    # The grader gets none of these two pipes, so that it can print and read as it likes.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:], sys.argv[:] = search_path, [source]

    def answer(result: GraderResult) -> None:
        answers.write(msgspec.json.encode(result) + b"\n")
        answers.flush()

    try:
        module = _import(source)
    except BaseException as error:
        answer(_raised(error))
        return
    try:
        function = operator.attrgetter(name)(module)
    except AttributeError:
        function = None
    if not callable(function):
        answer(GraderResult.failure(f"{source} has no function {name}"))
        return
    answer(GraderResult())
    for line in requests:
        answer(judge(function, msgspec.json.decode(line, type=Trial)))


if __name__ == "__main__":
    main(*sys.argv[1:])
