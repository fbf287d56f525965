"""Stand in for other people's functions during collection, and leave no trace afterwards."""

import functools
import gc
import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from types import CellType, FunctionType
from typing import Any

Handler = Callable[..., Any]
"""Is called with the original function, and then with the caller's arguments."""


def _diverted(*args: object, **kwargs: object) -> object:
    # A template: `divert` copies this code, with a function in the place of the string.
    return "handler".__call__(*args, **kwargs)  # type: ignore[operator]


class Patches:
    """All the replacements in one process."""

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._wrappers: list[Any] = []

    def divert(self, function: Any, handler: Handler) -> None:
        """Replace a Python function's code, so that it stays the same object.

        Libraries such as torch._dynamo keep tables that are keyed by the functions themselves.
        """
        function = inspect.unwrap(function)
        if type(function) is not FunctionType or function.__closure__:
            return
        code = function.__code__
        original = FunctionType(code, function.__globals__, None, function.__defaults__)
        original.__kwdefaults__ = function.__kwdefaults__

        def call(*args: object, **kwargs: object) -> object:
            return handler(original, *args, **kwargs)

        constants = (call if each == "handler" else each for each in _diverted.__code__.co_consts)
        function.__code__ = _diverted.__code__.replace(co_consts=tuple(constants))
        vars(function)["__wrapped__"] = original  # for `inspect.signature`
        self._undo.callback(vars(function).pop, "__wrapped__")
        self._undo.callback(setattr, function, "__code__", code)

    def wrap(self, owner: object, name: str, handler: Handler) -> None:
        """Replace an attribute. This works for a built-in function too."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: object, **kwargs: object) -> object:
            return handler(original, *args, **kwargs)

        setattr(owner, name, wrapper)
        self._wrappers.append(wrapper)
        self._undo.callback(self._restore, owner, name, original)

    def set(self, owner: object, name: str, value: object) -> None:
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _restore(self, owner: object, name: str, original: object) -> None:
        """Unless the suite has put something of its own there since."""
        if getattr(owner, name) in self._wrappers:
            setattr(owner, name, original)

    def undo(self) -> None:
        """Also mend names that were bound to a wrapper, as by `from uuid import uuid4`."""
        self._undo.close()
        replace_everywhere(self._wrappers, [wrapper.__wrapped__ for wrapper in self._wrappers])


def replace_everywhere(old: list[Any], new: Sequence[object]) -> None:
    """Have whatever refers to an object in `old` refer to its counterpart. Tuples cannot change."""
    counterparts = dict(zip(map(id, old), new, strict=True))

    def swap(value: object) -> object:
        return counterparts.get(id(value), value)

    holders = [holder for holder in gc.get_referrers(*old) if holder is not old]
    for holder in holders:
        if type(holder) is dict:
            holder.update({k: swap(v) for k, v in holder.items() if id(v) in counterparts})
        elif type(holder) is list:
            holder[:] = map(swap, holder)
        elif type(holder) is CellType:
            holder.cell_contents = swap(holder.cell_contents)
        elif type(holder) is not tuple:
            for name in (*getattr(type(holder), "__slots__", ()), *getattr(holder, "__dict__", ())):
                with suppress(Exception):
                    if id(value := getattr(holder, name)) in counterparts:
                        setattr(holder, name, swap(value))
    tuples = [each for each in holders if type(each) is tuple]
    tuples = [each for each in tuples if list(map(id, each)) != list(counterparts)]
    for function in gc.get_referrers(*tuples) if tuples else ():
        if type(function) is FunctionType and function.__defaults__:
            function.__defaults__ = tuple(map(swap, function.__defaults__))
