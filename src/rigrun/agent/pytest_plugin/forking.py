"""Decide whether a collected pytest process may be forked into workers, and fork it.

A fork must behave like a process that had collected for itself. So the `ForkCheck` watches
start-up and collection for anything that one process should own alone. When in doubt it
objects, which costs only time: each worker then collects for itself.
"""

import atexit
import functools
import os
import random
import socket
import sys
import sysconfig
import tempfile
import threading
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

from .. import tree
from . import accelerator, compat

# What a project calls at import time to make something unique to, or owned by, one process.
_PRIVATE_THINGS: list[tuple[Any, str]] = [
    (atexit, "register"),
    (os, "getpid"),
    (socket.socket, "bind"),
    (tempfile, "mkdtemp"),
    (tempfile, "mkstemp"),
    (uuid, "uuid4"),
]
# Hooks that undo or sum up what the start of a session did, and so must run once for each start.
_CLOSING_HOOKS = ("pytest_runtestloop", "pytest_sessionfinish", "pytest_unconfigure")
_VENDORS_FILES = filter(None, os.environ.get("RIGRUN_SHAREABLE_FILES", "").split(","))
_SHAREABLE_FILES = ("/dev/null", "/dev/random", "/dev/urandom", *_VENDORS_FILES)
_HARMLESS_THREADS = ("jemalloc_bg_thd",)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_AGENT = str(Path(__file__).parent.parent)


class ForkCheck:
    """Watches from before pytest starts until the end of collection."""

    def __init__(self, variables: Iterable[str]) -> None:
        self.reads: set[str] = set()
        """Which of `variables` were read. Every fork must agree with this process on those."""
        self._objection = ""
        self._descriptors = set(_open_files())
        self._random_state = random.getstate()
        self._undo = ExitStack()
        self._watch_environment(frozenset(variables))
        for owner, name in _PRIVATE_THINGS:
            self._watch_calls(owner, name)

    def _watch_environment(self, variables: frozenset[str]) -> None:
        plain: Any = type(os.environ)

        def read(environ: object, key: str) -> object:
            if key in variables:
                self.reads.add(key)
            return plain.__getitem__(environ, key)

        os.environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": read})
        self._undo.callback(setattr, os.environ, "__class__", plain)

    def _watch_calls(self, owner: Any, name: str) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def watched(*args: object, **kwargs: object) -> object:
            if _is_project(caller := _caller()):
                self._objection = self._objection or f"{Path(caller).name} called {name}()"
            return original(*args, **kwargs)

        def restore() -> None:
            if getattr(owner, name) is watched:
                setattr(owner, name, original)

        setattr(owner, name, watched)
        self._undo.callback(restore)

    def objection(self, config: pytest.Config) -> str:
        """Stop watching. Returns why this process must not be forked, or "" if it may be."""
        self._undo.close()
        return self._objection or next(self._objections(config), "")

    def _objections(self, config: pytest.Config) -> Iterator[str]:
        if accelerator.in_use():
            yield "collection started to use the device"
        for hook in _CLOSING_HOOKS:
            for implementation in getattr(config.hook, hook).get_hookimpls():
                code = getattr(implementation.function, "__code__", None)
                if code and _is_project(code.co_filename):
                    yield f"{Path(code.co_filename).name} defines {hook}"
        if compat.temp_is_in_use(config):
            yield "pytest's temporary folder is already in use"
        for thread in threading.enumerate()[1:]:
            yield f"the thread {thread.name} is running"
        for process in tree.descendants():
            yield "pid {pid} ({command}) is running".format_map(process.describe())
        for descriptor, target in _open_files().items():
            opened = descriptor not in self._descriptors and not _is_log(descriptor)
            if opened and not target.startswith(_SHAREABLE_FILES):
                yield f"{target} is open"
        if not _trial_child_is_well():
            yield "a trial child could not use the device"
        # Thread pools that know about fork, such as OpenBLAS's, have just stopped themselves.
        for task in Path("/proc/self/task").iterdir():
            with suppress(OSError):
                name = (task / "comm").read_text().strip()
                if int(task.name) != os.getpid() and not name.startswith(_HARMLESS_THREADS):
                    yield f"the native thread {name} is running"

    def fork(self, mark: tree.Mark) -> bool:
        """Fork a process whose parent is the agent. True in that process, False in this one."""
        state = random.getstate()
        if middle := _fork():
            os.waitpid(middle, 0)
            return False
        middle = os.getpid()
        mark.apply()
        if _fork():
            os._exit(0)
        os.setsid()
        while os.getppid() == middle:
            time.sleep(0.001)
        tree.signal_when_parent_dies()
        if state != self._random_state:
            random.setstate(state)  # The suite seeded it, and Python reseeds at a fork.
        # Clean-ups that libraries registered at import are the parent's: other forks share them.
        compat.disown_finalizers()
        return True


def redirect_output(log: str) -> None:
    """Point every copy of stdout, such as faulthandler's, at another file."""
    copies = [descriptor for descriptor in _open_files() if _is_log(descriptor)]
    with Path(log).open("ab") as file:
        for descriptor in copies:
            os.dup2(file.fileno(), descriptor, os.get_inheritable(descriptor))


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of any thread. They have been checked.
        return os.fork()


def _trial_child_is_well() -> bool:
    if child := _fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os._exit(any(map(compat.is_in_bad_fork, compat.torch_backends())))
    finally:
        os._exit(1)


def _open_files() -> dict[int, str]:
    files = {}
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError):
            files[int(link.name)] = str(link.readlink())
    return files


def _is_log(descriptor: int) -> bool:
    return os.path.sameopenfile(descriptor, 1)


def _caller() -> str:
    """The file of the nearest caller outside the standard library."""
    frame: FrameType | None = sys._getframe(2)
    while frame and _is_standard(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>":
            return ""  # A standard module is setting itself up, whoever imported it.
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages/" not in file


def _is_project(file: str) -> bool:
    name = file.rpartition("/")[2]
    if name == "conftest.py" or name.startswith("test_"):
        return True
    return bool(file) and not (
        _is_standard(file) or "-packages/" in file or file.startswith(_AGENT)
    )
