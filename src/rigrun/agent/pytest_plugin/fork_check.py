"""Decide whether a pytest process may be forked into workers.

A fork must behave like a process that had collected for itself. So the `ForkCheck` watches
start-up and collection for anything that one process should own alone. When in doubt it
objects, which costs only time.
"""

import atexit
import os
import random
import socket
import subprocess
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from .. import process_tree
from ..channel import DEVICE_MODEL, WORKER, Channel
from ..settings import Settings
from . import accelerator, code_origin, compat, descriptors
from .device_queries import DeviceQueries
from .forking import quiet_fork
from .import_hooks import ImportHooks
from .patches import Patches
from .xdist_nodes import XDIST_WORKER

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
_STARTED = "started the device"
_getpid = os.getpid


class ForkCheck:
    """Watches from before pytest starts until the end of collection."""

    def __init__(self, channel: Channel, settings: Settings) -> None:
        self.reads: set[str] = set()
        """Which of the workers' variables were read. Every fork must agree with us on those."""
        self.on_risk: Callable[[str, str], None] = lambda objection, variable: None
        """Is called just before what may rule out forking, for all workers or for some."""
        self.imports = ImportHooks()
        self._channel, self._settings = channel, settings
        self._objection = ""
        self._starters: dict[object, str] = {}
        """Where each thread, and the child with each pid, was started."""
        self._pid: int | None = _getpid()
        """The process to watch, or None while rigrun itself is at work in it."""
        self._descriptors = set(descriptors.open_files())
        self._patches = patches = Patches()
        self.device_queries = DeviceQueries(patches, self.imports, self._read, self._may_answer)
        self._watch_environment(frozenset(settings.variables))
        for owner, name in _PRIVATE_THINGS:
            patches.wrap(owner, name, self._private)
        # A generator of the project's own that seeds itself would give every fork one stream.
        patches.wrap(random.SystemRandom, "getrandbits", self._unseeded)  # as NumPy's do
        patches.wrap(random.Random, "seed", self._seeding)
        patches.divert(threading.Thread.start, self._starting)
        patches.divert(subprocess.Popen.__init__, self._starting)
        for module, find in compat.DEVICE_STARTERS.items():
            self.imports.after(module, partial(self._watch_device, find))

    @property
    def _watching(self) -> bool:
        return self._pid == _getpid()

    def _may_answer(self) -> bool:
        """Whether a question about the device may go to a child now."""
        on_device = DEVICE_MODEL in self._settings.variables
        return on_device and self._watching and threading.current_thread().name == "MainThread"

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For rigrun's own work. A fork that leaves this block is watched in its turn."""
        self._pid = None
        try:
            yield
        finally:
            self._pid = _getpid()

    def _announce_risk(self, objection: str = "", variable: str = "") -> None:
        if self._watching and not self._objection and threading.active_count() == 1:
            with self.paused():
                self.on_risk(objection, variable)
        self._objection = self._objection or objection

    # What differs between workers.

    def _read(self, variable: str) -> None:
        if variable not in self.reads:
            if variable in self._settings.announced:
                self._announce_risk(variable=variable)
            self.reads.add(variable)

    def _watch_environment(self, variables: frozenset[str]) -> None:
        plain: Any = type(os.environ)

        def read(environ: object, key: str) -> object:
            if key in variables and self._watching:
                self._read(key)
            # Plugins ask only whether this is a worker.
            elif key == XDIST_WORKER and "-packages/pytest_" not in code_origin.caller().file:
                self.reads.add(WORKER)
            return plain.__getitem__(environ, key)

        watched = type(plain.__name__, (plain,), {"__getitem__": read})
        self._patches.set(os.environ, "__class__", watched)

    def watch_workerinput(self, workerinput: dict[str, Any]) -> dict[str, Any]:
        """A copy that notes when the project reads it, since each worker has its own."""

        def watched(method: Any) -> Any:
            def read(*args: object) -> object:
                caller = code_origin.caller()
                if caller.in_project or "/xdist/" in caller.file:
                    self.reads.add(WORKER)
                return method(*args)

            return read

        methods = {"__getitem__": watched(dict.__getitem__), "get": watched(dict.get)}
        return type("dict", (dict,), methods)(workerinput)  # type: ignore[no-any-return]

    # What one process must own.

    def _blame_the_project(self, what: str) -> None:
        if self._watching and code_origin.caller().in_project:
            self._announce_risk(f"{code_origin.project_line()} {what}")

    def _private(self, real: Any, /, *args: object, **kwargs: object) -> object:
        self._blame_the_project(f"called {code_origin.caller().called or real.__name__}()")
        return real(*args, **kwargs)

    def _unseeded(self, real: Any, /, *args: object, **kwargs: object) -> object:
        self._blame_the_project("made a random generator without a seed")
        return real(*args, **kwargs)

    def _seeding(self, real: Any, generator: object, a: object = None, version: int = 2) -> object:
        return (partial(self._unseeded, real) if a is None else real)(generator, a, version)

    def _starting(self, real: Any, started: Any, /, *args: object, **kwargs: object) -> None:
        """A thread or a child rules out forking only if it is still running in the end."""
        if isinstance(started, threading.Thread) or code_origin.caller().in_project:
            self._announce_risk()
        real(started, *args, **kwargs)
        self._starters[getattr(started, "pid", id(started))] = code_origin.project_line()

    def _watch_device(self, find: Callable[[Any], list[Any]], module: object) -> None:
        def starting(real: Any, /, *args: object, **kwargs: object) -> object:
            before = self._objection
            if self._watching and not before:
                self._announce_risk(f"{code_origin.project_line()} {_STARTED}")
            try:
                return real(*args, **kwargs)
            except Exception:  # There is no device, and the suite was only trying.
                self._objection = before
                raise

        for function in find(module):
            self._patches.divert(function, starting)

    def notice_the_device(self, file: str = "") -> None:
        """Call this now and then: a library may start the device by a way that is not watched."""
        if self._watching and not self._objection and accelerator.in_use():
            self._announce_risk(f"{file or code_origin.project_line()} {_STARTED}")

    # The decision.

    def is_clean(self, config: pytest.Config | None) -> bool:
        """Whether this process could be forked at this moment."""
        self.device_queries.end_child()
        return not any(self._objections(config))

    def objection(self, config: pytest.Config) -> str:
        """Stop watching. Returns why this process must not be forked, or "" if it may be."""
        self._pid = None
        self.imports.stop()
        self.device_queries.end_child()
        self._patches.undo()
        return self._objection or next(self._objections(config), "")

    def _objections(self, config: pytest.Config | None) -> Iterator[str]:
        def started(key: object, what: str) -> str:
            where = self._starters.get(key)
            return f"{where} started {what}" if where else f"{what} is running"

        if accelerator.in_use():
            yield f"collection {_STARTED}"
        if config and compat.temp_is_in_use(config):
            yield "pytest's temporary folder is already in use"
        for thread in threading.enumerate()[1:]:
            yield started(id(thread), f"the thread {thread.name}")
        for process in process_tree.descendants():
            yield started(process.pid, "pid {pid} ({command})".format_map(process.describe()))
        harmless = {*self._descriptors, self._channel.fileno()}
        harmless |= {*descriptors.copies_of_stdout(), *descriptors.outputs()}
        for descriptor, target in descriptors.open_files().items():
            if descriptor not in harmless and not target.startswith(_SHAREABLE_FILES):
                where = code_origin.line_that_keeps(descriptor)
                yield f"{where} left {target} open" if where else f"{target} is open"
        if not _trial_child_is_well():
            yield "a trial child could not use the device"
        # Thread pools that know about fork, such as OpenBLAS's, have just stopped themselves.
        for task in Path("/proc/self/task").iterdir():
            with suppress(OSError):
                name = (task / "comm").read_text().strip()
                if int(task.name) != _getpid() and not name.startswith(_HARMLESS_THREADS):
                    yield f"the native thread {name} is running"


def _trial_child_is_well() -> bool:
    """Whether torch, in a fork, would still agree to start the device."""
    if child := quiet_fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os._exit(any(map(compat.is_in_bad_fork, compat.torch_backends())))
    finally:
        os._exit(1)
