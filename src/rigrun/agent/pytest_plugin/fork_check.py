"""Decide whether a collected pytest process may be forked into workers.

A fork must behave like a process that had collected for itself. So the `ForkCheck` watches
start-up and collection for anything that one process should own alone. When in doubt it
objects, which costs only time.
"""

import atexit
import functools
import gc
import os
import random
import socket
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

import pytest

from .. import tree
from ..channel import WORKER
from . import accelerator, compat, descriptors, origins
from .forking import quiet_fork
from .nodes import XDIST_WORKER

# What a project calls at import time to make something unique to, or owned by, one process.
_PRIVATE_THINGS: list[tuple[Any, str]] = [
    (atexit, "register"),
    (os, "getpid"),
    (socket.socket, "bind"),
    (tempfile, "mkdtemp"),
    (tempfile, "mkstemp"),
    (uuid, "uuid4"),
]
_VENDORS_FILES = filter(None, os.environ.get("RIGRUN_SHAREABLE_FILES", "").split(","))
_SHAREABLE_FILES = ("/dev/null", "/dev/random", "/dev/urandom", *_VENDORS_FILES)
_HARMLESS_THREADS = ("jemalloc_bg_thd",)


class ForkCheck:
    """Watches from before pytest starts until the end of collection."""

    def __init__(self, variables: Iterable[str]) -> None:
        self.reads: set[str] = set()
        """Which of `variables` were read. Every fork must agree with this process on those."""
        self._objection = ""
        self._descriptors = set(descriptors.open_files())
        self._undo = ExitStack()
        self._wrappers: list[Any] = []
        self._watch_environment(frozenset(variables))
        for owner, name in _PRIVATE_THINGS:
            self._watch_calls(owner, name, f"called {name}()")
        # A generator of the project's own that seeds itself would give every fork one stream.
        unseeded = "made a random generator without a seed"
        self._watch_calls(random.SystemRandom, "getrandbits", unseeded)  # as NumPy's do
        self._watch_calls(random.Random, "seed", unseeded, lambda _, a=None, version=2: a is None)

    def _watch_environment(self, variables: frozenset[str]) -> None:
        plain: Any = type(os.environ)

        def read(environ: object, key: str) -> object:
            if key in variables:
                self.reads.add(key)
            # Plugins ask only whether this is a worker.
            elif key == XDIST_WORKER and "-packages/pytest_" not in origins.caller():
                self.reads.add(WORKER)
            return plain.__getitem__(environ, key)

        os.environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": read})
        self._undo.callback(setattr, os.environ, "__class__", plain)

    def watch_workerinput(self, workerinput: dict[str, Any]) -> dict[str, Any]:
        """A copy that notes when the project reads it, since each worker has its own."""

        def watched(method: Any) -> Any:
            def read(*args: object) -> object:
                if origins.is_project(caller := origins.caller()) or "/xdist/" in caller:
                    self.reads.add(WORKER)
                return method(*args)

            return read

        methods = {"__getitem__": watched(dict.__getitem__), "get": watched(dict.get)}
        return type("dict", (dict,), methods)(workerinput)  # type: ignore[no-any-return]

    def _watch_calls(
        self, owner: Any, name: str, what: str, counts: Callable[..., bool] | None = None
    ) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def watched(*args: object, **kwargs: object) -> object:
            caller = origins.caller()
            if origins.is_project(caller) and (not counts or counts(*args, **kwargs)):
                self._objection = self._objection or f"{Path(caller).name} {what}"
            return original(*args, **kwargs)

        setattr(owner, name, watched)
        self._wrappers.append(watched)
        self._undo.callback(lambda: _restore(owner, name, original, self._wrappers))

    def objection(self, config: pytest.Config) -> str:
        """Stop watching. Returns why this process must not be forked, or "" if it may be."""
        self._undo.close()
        _unwrap_everywhere(self._wrappers)
        return self._objection or next(self._objections(config), "")

    def _objections(self, config: pytest.Config) -> Iterator[str]:
        if accelerator.in_use():
            yield "collection started to use the device"
        if compat.temp_is_in_use(config):
            yield "pytest's temporary folder is already in use"
        for thread in threading.enumerate()[1:]:
            yield f"the thread {thread.name} is running"
        for process in tree.descendants():
            yield "pid {pid} ({command}) is running".format_map(process.describe())
        harmless = {*self._descriptors, *descriptors.copies_of_stdout(), *descriptors.outputs()}
        for descriptor, target in descriptors.open_files().items():
            if descriptor not in harmless and not target.startswith(_SHAREABLE_FILES):
                yield f"{target} is open"
        if not _trial_child_is_well():
            yield "a trial child could not use the device"
        # Thread pools that know about fork, such as OpenBLAS's, have just stopped themselves.
        for task in Path("/proc/self/task").iterdir():
            with suppress(OSError):
                name = (task / "comm").read_text().strip()
                if int(task.name) != os.getpid() and not name.startswith(_HARMLESS_THREADS):
                    yield f"the native thread {name} is running"


def _restore(owner: object, name: str, original: object, wrappers: list[Any]) -> None:
    """Unless the suite has put something of its own there since."""
    if getattr(owner, name) in wrappers:
        setattr(owner, name, original)


def _unwrap_everywhere(wrappers: list[Any]) -> None:
    """Mend the names that were bound while a wrapper stood in, as by `from uuid import uuid4`."""
    originals = {id(wrapper): wrapper.__wrapped__ for wrapper in wrappers}

    def unwrap(value: object) -> object:
        return originals.get(id(value), value)

    holders = [holder for holder in gc.get_referrers(*wrappers) if holder is not wrappers]
    for holder in holders:
        if type(holder) is dict:
            holder.update({k: unwrap(v) for k, v in holder.items() if id(v) in originals})
        elif type(holder) is list:
            holder[:] = map(unwrap, holder)
        elif type(holder) is CellType:
            holder.cell_contents = unwrap(holder.cell_contents)
        elif type(holder) is not tuple:
            for name in (*getattr(type(holder), "__slots__", ()), *getattr(holder, "__dict__", ())):
                with suppress(Exception):
                    if id(value := getattr(holder, name)) in originals:
                        setattr(holder, name, unwrap(value))
    tuples = [each for each in holders if type(each) is tuple and list(each) != wrappers]
    for function in gc.get_referrers(*tuples) if tuples else ():
        if type(function) is FunctionType and function.__defaults__:
            function.__defaults__ = tuple(map(unwrap, function.__defaults__))


def _trial_child_is_well() -> bool:
    if child := quiet_fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os._exit(any(map(compat.is_in_bad_fork, compat.torch_backends())))
    finally:
        os._exit(1)
