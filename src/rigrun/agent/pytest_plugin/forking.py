"""Fork a worker that is like a new process of the agent's, and end it."""

import ctypes
import gc
import os
import time
import warnings
from typing import NoReturn

from .. import process_tree
from ..channel import Channel
from . import compat


def quiet_fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of any thread. They have been checked.
        return os.fork()


def fork(channel: Channel, mark: process_tree.Mark) -> bool:
    """Fork a process whose parent is the agent. True in that process, False in this one.

    The new process has a channel of its own, which came with the order to fork.
    """
    descriptor = channel.descriptors.popleft()
    gc.freeze()  # Or each fork would copy the heap at its first full collection.
    if middle := quiet_fork():
        os.close(descriptor)
        os.waitpid(middle, 0)
        return False
    middle = os.getpid()
    mark.apply()
    os.setpgid(0, 0)  # The worker must not lead its group itself, or it could not call setsid().
    if quiet_fork():
        os._exit(0)
    while os.getppid() == middle:
        time.sleep(0.001)
    process_tree.signal_when_parent_dies()
    # Clean-ups that libraries registered at import are the parent's: other forks share them.
    compat.disown_finalizers()
    channel.switch(descriptor)
    channel.send("alive")
    return True


def leave(status: int) -> NoReturn:
    """Exit as Python does, with its exit hooks and destructors, but without unwinding.

    The callers are the session's code, whose closing hooks are not for a fork to run.
    """
    gc.freeze()  # Saves a second of the interpreter's exit, with torch loaded.
    ctypes.pythonapi.Py_Exit(status)
    raise AssertionError("Py_Exit does not return")
