"""Ends every process that this one has started since some moment, however far down."""

import contextlib
import ctypes
import signal
import sys
import time
from collections.abc import Iterable

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 5
_POLL_SECONDS = 0.02


class Descendants:
    """A process group cannot stand for them: the command shares its group with the shell's job."""

    def __init__(self) -> None:
        self._own = psutil.Process()
        # A shell may leave children here, such as the `tee` of `2> >(tee log)`.
        self._earlier = set(self._own.children())
        if sys.platform == "linux":  # an orphan then passes to this process, and can be found
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def end(self) -> None:
        """Asks first, so that they can restore the terminal. Returns once none is running."""
        found = self._freeze(set())
        _send(found, signal.SIGTERM)
        _send(found, signal.SIGCONT)
        self._wait(found)
        _send(found := self._freeze(found), signal.SIGKILL)
        self._wait(found)

    def _freeze(self, known: set[psutil.Process]) -> set[psutil.Process]:
        """So that none starts another, or acts on the death of its child."""
        frozen: dict[psutil.Process, None] = {}
        while new := [p for p in [*self._now(), *known] if p not in frozen]:
            _send(new, signal.SIGSTOP)
            frozen |= dict.fromkeys(new)
        return set(frozen)

    def _now(self) -> list[psutil.Process]:
        found = [child for child in self._own.children() if child not in self._earlier]
        for child in list(found):
            with contextlib.suppress(psutil.Error):
                found += child.children(recursive=True)
        return found

    def _wait(self, processes: set[psutil.Process]) -> None:
        """`psutil.wait_procs` would take the command's exit code from the thread that awaits it."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(map(_is_running, processes)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _is_running(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
