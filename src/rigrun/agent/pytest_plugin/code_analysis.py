"""Find out which names and data some functions use, without running them."""

import dis
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from . import code_origin

PYTESTS_OBJECTS = ("config", "cfg", "session", "item", "node", "pytest")
"""A variable whose name ends in one of these is taken to hold an object of pytest's."""
_MUTATORS = {
    *("append", "extend", "insert", "add", "update", "setdefault"),
    *("pop", "popitem", "remove", "discard", "clear"),
}


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def place(code: CodeType) -> tuple[str, int, str]:
    return code.co_filename, code.co_firstlineno, code.co_name


def describe(code: CodeType) -> str:
    return f"{code.co_name} ({Path(code.co_filename).name}:{code.co_firstlineno})"


def _is_a(value: object, kind: Any) -> bool:
    """`isinstance` would ask a lazy proxy for its class, which makes it load its target."""
    return issubclass(type(value), kind)


def is_defined_in(value: Any, is_own: Callable[[str], bool]) -> bool:
    """Whether a module, a class, or an object's class comes from a file that `is_own` accepts."""
    kind = value if _is_a(value, type) else type(value)
    module = value if _is_a(value, ModuleType) else sys.modules.get(kind.__module__)
    return bool(module) and is_own(vars(module).get("__file__") or "")


class References:
    """The names and data that some functions use, themselves or through functions they name.

    Only code in the files that `is_own` accepts is followed.
    """

    UNIMPORTED: list[object] = []
    """Stands for a module of theirs that is not imported yet, and may hold anything."""

    def __init__(
        self, functions: Iterable[Any], is_own: Callable[[str], bool] = code_origin.is_project
    ) -> None:
        self._is_own = is_own
        self.names: set[str] = set()
        self.codes: list[CodeType] = []
        self.places: set[tuple[str, int, str]] = set()
        self.state: dict[str, object] = {}
        """The data that they name: globals, and attributes of their own classes and objects."""
        self.files: set[str] = set()
        self._spaces: dict[int, Any] = {}
        self._followed: set[tuple[int, str]] = set()
        for function in functions:
            self._follow("", function)
        while found := [
            (key, name)
            for key, space in self._spaces.items()
            for name in self.names
            if name in space and (key, name) not in self._followed and not name.startswith("__")
        ]:
            self._followed.update(found)
            for key, name in found:
                self._follow(name, self._spaces[key][name])

    def _follow(self, name: str, value: Any) -> None:
        if _is_a(value, MethodType):
            self._follow("", value.__self__)
        if _is_a(value, MethodType | staticmethod | classmethod | property):
            value = getattr(value, "__func__", None) or getattr(value, "fget", None)
        if _is_a(value, FunctionType):
            if self._is_own(value.__code__.co_filename):
                self._enter(value)
        elif _is_a(value, ModuleType | type):
            for owner in getattr(value, "__mro__", [value]):
                if is_defined_in(owner, self._is_own):
                    self._spaces[id(owner)] = vars(owner)
                    self.files.update(filter(None, [vars(owner).get("__file__")]))
        else:
            if name:
                self.state[name] = value
            if is_defined_in(value, self._is_own):
                self._spaces[id(value)] = getattr(value, "__dict__", {})
                self._follow("", type(value))

    def _import(self, name: str, package: str | None, code: CodeType) -> None:
        """An import within a function binds no global. It may be relative, and may be the first."""
        for module in (name, f"{package}.{name}".rstrip(".")):
            for whole in (module, *(f"{module}.{member}" for member in code.co_names)):
                self._follow("", sys.modules.get(whole))
        spec = None if name in sys.modules else PathFinder.find_spec(name)
        if spec and spec.origin and self._is_own(spec.origin):
            self.state[name] = self.UNIMPORTED

    def _enter(self, function: FunctionType) -> None:
        self.files.add(function.__code__.co_filename)
        self._spaces[id(function.__globals__)] = function.__globals__
        for code in nested(function.__code__):
            self.codes.append(code)
            self.places.add(place(code))
            self.names.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
            for step in dis.get_instructions(code):
                if step.opname == "IMPORT_NAME":
                    self._import(step.argval, function.__globals__.get("__package__"), code)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            with suppress(ValueError):
                self.names.add(name)
                self._spaces[id(cell)] = {name: cell.cell_contents}


def functions_in(file: str) -> list[CodeType]:
    """The code in a file that runs after its import."""
    try:
        module = compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):  # Such as a file of doctests.
        return []
    return [code for code in nested(module) if _is_function(code)]


def _is_function(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED) and code.co_name != "__init__"


def stores_of(code: CodeType) -> Iterator[tuple[str, bool]]:
    """The globals and attributes that a function sets, and whether on an object of pytest's."""
    if not (code.co_names or code.co_freevars):
        return
    if "setattr" in code.co_names:
        yield from ((name, True) for name in code.co_consts if isinstance(name, str))
    owner = False
    for step in dis.get_instructions(code):
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            yield step.argval, owner and step.opname == "STORE_ATTR"
        elif step.opname.startswith("LOAD_"):
            last = (
                step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
            )
            owner = isinstance(last, str) and last.endswith(PYTESTS_OBJECTS)


def mutates(code: CodeType) -> bool:
    """Whether a function changes any collection."""
    steps = {step.opname for step in dis.get_instructions(code)}
    return bool(steps & {"STORE_SUBSCR", "DELETE_SUBSCR"} or _MUTATORS & {*code.co_names})


def reads_items(code: CodeType) -> bool:
    """Whether a function uses `session.items` for more than its length."""
    loads = [step.argval for step in dis.get_instructions(code) if step.opname.startswith("LOAD_")]
    triples = zip([None, *loads], loads, loads[1:], strict=False)
    return any(call != "len" and rest == ["session", "items"] for call, *rest in triples)
