"""Read the project's hooks, to learn whether its tests can run outside the session's process.

Plain pytest is one process, and a conftest may rely on that: a fixture tallies leaks in a global,
and `pytest_sessionfinish` fails the run for them. This looks only at the names that code uses, so
it errs towards one process.
"""

import dis
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import pytest

from . import origins

CLOSING_HOOKS = ("pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")
_LISTENERS = (
    *CLOSING_HOOKS,
    *("pytest_runtest_logreport", "pytest_warning_recorded", "pytest_runtestloop"),
)
"""These run in the session, during or after tests that ran elsewhere."""
_BEFORE_TESTS = (
    *("pytest_addoption", "pytest_configure", "pytest_sessionstart", "pytest_report_header"),
    *("pytest_collection_modifyitems", "pytest_collection_finish", "pytest_deselected"),
    *("pytest_collectreport", "pytest_itemcollected", "pytest_generate_tests"),
    *("pytest_configure_node", "pytest_testnodedown"),
)
_KNOWS_XDIST = {
    *("workerinput", "slaveinput", "PYTEST_XDIST_WORKER", "get_xdist_worker_id"),
    *("is_xdist_worker", "is_xdist_controller", "is_xdist_master"),
}
_EFFECTS = {
    *("open", "write_text", "write_bytes", "touch", "mkdir", "makedirs", "rmtree", "unlink"),
    *("subprocess", "Popen", "system", "Pool", "Process", "bind", "create_server", "add_cleanup"),
}
"""A `pytest_configure` that uses none of these is taken to set up only its own process."""
_PYTESTS_OBJECTS = ("config", "session", "item", "node", "pytest")
_CONTAINERS = (list, dict, set, deque, bytearray, SimpleNamespace, pytest.StashKey)


@dataclass(frozen=True)
class Survey:
    """Each text names a hook and says what it does, or is empty if there is none of its kind."""

    shares: str = ""
    """It reads what tests may change, so they must run in its process."""
    opens: str = ""
    """It sets something up, in each process that is not a fork."""
    once: str = ""
    """As `opens`, and without asking whether it is in a worker."""
    listens: bool = False
    """The project has hooks for the session's results or its end."""
    pairs: bool = False
    """Its closing hooks have something to do in each process that collects."""


def survey(
    config: pytest.Config,
    items: Sequence[pytest.Item] = (),
    clean_ups: Iterable[Callable[[], object]] = (),
) -> Survey:
    def hooks(*names: str) -> list[Any]:
        callers = (
            getattr(config.pluginmanager.hook, name) for name in names if hasattr(config.hook, name)
        )
        found = (each.function for caller in callers for each in caller.get_hookimpls())
        return [function for function in found if origins.is_project(origins.file_of(function))]

    listeners = hooks(*_LISTENERS)
    listeners += [each for each in clean_ups if origins.is_project(origins.file_of(each))]
    closing = _Reach(hooks("pytest_sessionfinish", "pytest_unconfigure"))
    undone = bool(hooks("pytest_unconfigure") or closing.state)
    opening = hooks("pytest_sessionstart", "pytest_runtestloop")
    opening += [f for f in hooks("pytest_configure") if undone or _Reach([f]).names & _EFFECTS]
    unaware = [function for function in opening if not _Reach([function]).names & _KNOWS_XDIST]
    shares = _shared(config, items, listeners, hooks(*_BEFORE_TESTS)) if items else ""
    return Survey(
        shares=shares,
        opens=_describe(opening[0]) if opening else "",
        once=_describe(unaware[0]) if unaware else "",
        listens=bool(listeners),
        pairs=bool(opening or closing.names & _KNOWS_XDIST),
    )


def _describe(function: Any) -> str:
    code = function.__code__
    return f"{code.co_name} ({Path(code.co_filename).name}:{code.co_firstlineno})"


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _place(code: CodeType) -> tuple[str, int, str]:
    return code.co_filename, code.co_firstlineno, code.co_name


def _is_projects(value: object) -> bool:
    """Whether a module or a class is the project's, or an object is of such a class."""
    kind = value if isinstance(value, type) else type(value)
    module = value if isinstance(value, ModuleType) else sys.modules.get(kind.__module__)
    return origins.is_project(vars(module).get("__file__") or "") if module else False


class _Reach:
    """What some functions use, with all the project's functions that they name."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self.names: set[str] = set()
        self.places: set[tuple[str, int, str]] = set()
        self.state: dict[str, object] = {}
        """The project's data that they name: globals, and attributes of its classes and objects."""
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
        if isinstance(value, MethodType):
            self._follow("", value.__self__)
        if isinstance(value, MethodType | staticmethod | classmethod | property):
            value = getattr(value, "__func__", None) or getattr(value, "fget", None)
        if isinstance(value, FunctionType):
            if origins.is_project(value.__code__.co_filename):
                self._enter(value)
        elif isinstance(value, ModuleType | type):
            for owner in filter(_is_projects, getattr(value, "__mro__", [value])):
                self._spaces[id(owner)] = vars(owner)
        else:
            if name:
                self.state[name] = value
            if _is_projects(value):
                self._spaces[id(value)] = getattr(value, "__dict__", {})
                self._follow("", type(value))

    def _enter(self, function: FunctionType) -> None:
        self.files.add(function.__code__.co_filename)
        self._spaces[id(function.__globals__)] = function.__globals__
        for code in _nested(function.__code__):
            self.places.add(_place(code))
            self.names.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
            for imported in code.co_names:  # An import within the function is not a global.
                self._follow("", sys.modules.get(imported))
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            with suppress(ValueError):
                self.names.add(name)
                self._spaces[id(cell)] = {name: cell.cell_contents}


def _shared(
    config: pytest.Config, items: Sequence[pytest.Item], listeners: list[Any], early: list[Any]
) -> str:
    """Name a listener that reads what code in a worker may change."""
    if not listeners:
        return ""
    plugins = [p for p in config.pluginmanager.get_plugins() if p and _is_projects(p)]
    modules = [p if isinstance(p, ModuleType) else sys.modules[type(p).__module__] for p in plugins]
    everything = _Reach([*listeners, *early])
    files = {str(module.__file__) for module in modules} | {str(item.path) for item in items}
    functions = [code for file in sorted(files | everything.files) for code in _functions(file)]
    attached = {name for code in functions for name, owner in _stores(code) if owner}
    # A helper of the session's hooks runs in workers too, if other code names it.
    in_workers = [code for code in functions if _place(code) not in everything.places]
    named = {name for code in in_workers for name in code.co_names}
    in_workers += [
        inner
        for code in functions
        if code.co_name in named and _place(code) in everything.places
        for inner in _nested(code)
    ]
    named = {name for code in in_workers for name in (*code.co_names, *code.co_freevars)}
    stores = [store for code in in_workers for store in _stores(code)]
    for listener in listeners:
        reach = _Reach([listener])
        owners = (config, items[0].session, pytest, items[0])
        state = reach.state | {
            name: next((getattr(o, name) for o in owners if hasattr(o, name)), None)
            for name in reach.names & attached
        }
        changed = {name for name, _ in stores} & state.keys()
        changed |= {n for n in named & state.keys() if _can_change(state[n])}
        if changed:
            return f"{_describe(listener)} reads `{min(changed)}`, which tests may change"
    return ""


def _can_change(value: object) -> bool:
    return isinstance(value, _CONTAINERS) or _is_projects(value)


def _functions(file: str) -> list[CodeType]:
    """The code in a file that runs after its import."""
    try:
        module = compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):  # Such as a file of doctests.
        return []
    return [code for code in _nested(module) if _is_function(code)]


def _is_function(code: CodeType) -> bool:
    return bool(code.co_flags & 1) and code.co_name != "__init__"  # CO_OPTIMIZED


def _stores(code: CodeType) -> Iterator[tuple[str, bool]]:
    """The globals and attributes that a function assigns, and whether on an object of pytest's."""
    if not (code.co_names or code.co_freevars):
        return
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
            owner = isinstance(last, str) and last in _PYTESTS_OBJECTS
