"""Find a round's processes by parentage. No other process is ever signalled."""

import ctypes
import os
import resource
import time
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def take_charge() -> None:
    """Keep all that this process starts among its descendants, and forbid core dumps."""
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("cannot become a subreaper, so a leaked process would go unseen")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def ours(pid: int) -> psutil.Process | None:
    """The process with this pid, if it is a living descendant."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if is_alive(process) and psutil.Process() in process.parents():
            return process
    return None


def is_alive(process: psutil.Process) -> bool:
    return _status(process) not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def is_stopped(process: psutil.Process) -> bool:
    return _status(process) == str(psutil.STATUS_STOPPED)


def _status(process: psutil.Process) -> str:
    try:
        return str(process.status())
    except psutil.Error:
        return str(psutil.STATUS_DEAD)


def survivors(seconds: float) -> list[str]:
    """Describe the descendants that are still there after at most this long."""
    deadline = time.monotonic() + seconds
    while _has_children() and time.monotonic() < deadline:
        time.sleep(0.02)
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found.append(f"{' '.join(process.cmdline())[:80]} ({process.status()})")
    return found


def kill_all() -> None:
    while _has_children():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def _has_children() -> bool:
    """Reap the dead, and say whether any child is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
