"""Answer what a suite asks about its device at import, without starting the device here.

A process that has started a device cannot be forked. So a child asks the real function, and ends
with the collection. Each worker then starts the device for itself, as a new process would have.
"""

import gc
import os
import pickle
import signal
import socket
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from .. import process_tree
from ..channel import DEVICE_COUNT, DEVICE_MODEL
from . import accelerator, compat
from .forking import quiet_fork
from .import_hooks import ImportHooks
from .patches import Patches, replace_everywhere

_TORCH_QUESTIONS = (
    *("is_available", "device_count", "current_device", "is_bf16_supported", "mem_get_info"),
    *("get_device_name", "get_device_capability", "get_device_properties"),
)
_PLAIN = (bool, int, float, str, type(None))
_IDENTIFYING = ("uuid", "pci_")
"""Properties that differ between devices of one model."""

Environment = dict[bytes, bytes]


class _Reply(NamedTuple):
    """What the child has found."""

    value: object
    attributes: dict[str, object] | None
    """If the value is an object that cannot leave the child. `value` is then its `repr`."""
    started: bool
    """Whether torch has started the device there."""


class _Properties:
    """Stands for a device's properties. One that the child could not send is asked for real."""

    def __init__(self, reply: _Reply, ask: Callable[[], object]) -> None:
        self._shown, self._known, self.ask = str(reply.value), reply.attributes or {}, ask

    def __getattr__(self, name: str) -> object:
        if name not in vars(self).get("_known", ()):
            raise AttributeError(name)
        return getattr(self.ask(), name) if self._known[name] is ... else self._known[name]

    def __repr__(self) -> str:
        return self._shown


class DeviceQueries:
    """Stands in for torch's and numba's questions, from their import until `patches` are undone."""

    def __init__(
        self,
        patches: Patches,
        imports: ImportHooks,
        read: Callable[[str], None],
        may_answer: Callable[[], bool],
    ) -> None:
        """`read` is told of the variable that an answer depends on, before it is given."""
        self._patches, self._read, self._may_answer = patches, read, may_answer
        self._child: tuple[int, socket.socket] | None = None
        self._functions: list[Any] = []
        self._start: tuple[Callable[[], object], Environment] | None = None
        """The first question that would have started the device, and the variables then."""
        self._properties: weakref.WeakSet[_Properties] = weakref.WeakSet()
        imports.after("torch", self._stand_in_for_torch)
        imports.after("numba.cuda", partial(self._stand_in, names=["is_available"]))

    def _stand_in_for_torch(self, _torch: object) -> None:
        for backend in compat.torch_backends():
            self._stand_in(backend, _TORCH_QUESTIONS)

    def _stand_in(self, module: object, names: Collection[str]) -> None:
        for name in (name for name in names if hasattr(module, name)):
            number = len(self._functions)
            self._functions.append(function := getattr(module, name))
            self._patches.divert(function, partial(self._answer, name, number))
        self.end_child()  # It is a copy of this process from before that import.

    def _answer(self, name: str, number: int, real: Any, /, *args: Any, **kwargs: Any) -> object:
        ask = partial(real, *args, **kwargs)
        if not self._may_answer():
            return ask()
        self._read(DEVICE_COUNT if name == "device_count" else DEVICE_MODEL)
        if accelerator.in_use() or not (reply := self._ask_child(number, args, kwargs)):
            self._read(DEVICE_COUNT)  # It may have named a device that this process lacks.
            return ask()
        if reply.started and not self._start:
            self._start = ask, dict(os.environb)
        if reply.attributes is None:
            return reply.value
        self._properties.add(properties := _Properties(reply, ask))
        return properties

    def _ask_child(self, *question: object) -> _Reply | None:
        """None if it raised, so that the real function raises here too."""
        with suppress(Exception):
            _, connection = self._child or self._fork()
            connection.sendall(pickle.dumps((*question, dict(os.environb))))
            with connection.makefile("rb") as file:
                return _Reply(*pickle.load(file))
        self.end_child()
        return None

    def _fork(self) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        if pid := quiet_fork():
            theirs.close()
            ours.settimeout(None)  # The suite may have set a default.
            self._child = pid, ours
            return self._child
        try:
            process_tree.signal_when_parent_dies()
            theirs.settimeout(None)
            self._serve(theirs)
        finally:
            os._exit(0)

    def _serve(self, connection: socket.socket) -> None:
        """In the child."""
        file = connection.makefile("rb")
        while True:
            number, args, kwargs, environment = pickle.load(file)
            _become(environment)
            reply = _reply(self._functions[number](*args, **kwargs))
            connection.sendall(pickle.dumps(tuple(reply)))

    def end_child(self) -> None:
        """The next question starts another."""
        if self._child:
            (pid, connection), self._child = self._child, None
            connection.close()
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def catch_up(self, own: Collection[str]) -> None:
        """In a worker: start the device if the questions would have, and drop what stood in.

        `own` are the variables that set this worker apart.
        """
        start, self._start = self._start, None
        with suppress(Exception):  # The tests will meet the same error, and report it.
            if start:
                ask, then = start
                now = {name: os.environb[name] for name in map(str.encode, own)}
                with _environment(then | now):
                    ask()
            if kept := list(self._properties):
                self._properties.clear()
                gc.unfreeze()  # Frozen objects cannot be searched.
                replace_everywhere(kept, [properties.ask() for properties in kept])
                gc.freeze()


@contextmanager
def _environment(other: Environment) -> Iterator[None]:
    before = dict(os.environb)
    _become(other)
    try:
        yield
    finally:
        _become(before)


def _become(environment: Environment) -> None:
    for name in os.environb.keys() - environment.keys():
        del os.environb[name]
    os.environb.update(environment.items() - os.environb.items())


def _reply(value: object) -> _Reply:
    started = accelerator.torch_is_using_it()
    if _is_plain(value):
        return _Reply(value, None, started)
    names = [name for name in dir(value) if not name.startswith("_")]
    found = {name: getattr(value, name) for name in names if not name.startswith(_IDENTIFYING)}
    plain = {name: each for name, each in found.items() if _is_plain(each)}
    return _Reply(repr(value), dict.fromkeys(names, ...) | plain, started)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        value = tuple(value.items())
    return all(map(_is_plain, value)) if type(value) in (tuple, list) else type(value) in _PLAIN
