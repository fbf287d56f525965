"""Find a hook of the session's that depends on what happens in the process that runs the tests.

A fixture may tally leaks in a global, for which `pytest_sessionfinish` fails the run. This looks
only at the names that code uses, and errs towards finding something.
"""

import io
import logging
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum
from numbers import Number
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, ModuleType, NoneType
from typing import Any

import pytest

from . import code_origin
from .code_analysis import (
    PYTESTS_OBJECTS,
    References,
    describe,
    functions_in,
    is_defined_in,
    mutates,
    nested,
    place,
    reads_items,
    stores_of,
)

_CONSTANT = (
    *(NoneType, Number, str, bytes, tuple, frozenset, range, Enum, PurePath, re.Pattern),
    *(BuiltinFunctionType, logging.Logger, io.IOBase, pytest.MarkDecorator),
)
_OWN_PROCESS = {
    *("active_count", "active_children", "get_objects", "getrusage", "memory_info", "tracemalloc"),
    *("memory_allocated", "max_memory_allocated", "max_memory_reserved", "open_files", "num_fds"),
}
"""What a hook calls to see what tests have left in its process."""


def find(
    config: pytest.Config, items: Sequence[pytest.Item], listeners: list[Any], early: list[Any]
) -> str:
    """Name a hook that needs the tests beside it. `early` are those that run before any test."""
    plugins = (p for p in config.pluginmanager.get_plugins() if _is_from_project(p))
    files = {str(_module_of(plugin).__file__) for plugin in plugins}
    in_session = References([*listeners, *early])
    if listeners:
        files |= in_session.files | _mentioning(items, References(listeners))
    functions = [code for file in sorted(files) for code in functions_in(file)]
    in_workers = [code for code in functions if place(code) not in in_session.places]
    # A helper of the session's hooks runs in workers too, if other code names it.
    named = {name for code in in_workers for name in code.co_names}
    helpers = (c for c in functions if c.co_name in named and place(c) in in_session.places)
    in_workers += [inner for helper in helpers for inner in nested(helper)]
    for code in in_workers:
        if "stats" in code.co_names and "terminalreporter" in code.co_consts:
            return f"{describe(code)} reads the results so far"
    attached = {name for code in functions for name, owner in stores_of(code) if owner}
    for listener in listeners:
        if why := next(_needs(listener, in_workers, attached, items[0]), ""):
            return f"{describe(listener.__code__)} {why}"
    return ""


def _needs(
    listener: Any, in_workers: list[CodeType], attached: set[str], item: pytest.Item
) -> Iterator[str]:
    """`attached` are the attributes that the project adds to pytest's objects."""
    used = References([listener])
    if used.names & _OWN_PROCESS or {"threading", "enumerate"} <= used.names:
        yield "looks at what tests have left in its process"
    if any(map(reads_items, used.codes)):
        yield "reads `session.items`, which tests may change"
    stored = {name for code in nested(listener.__code__) for name, _ in stores_of(code)}
    if "report" in listener.__code__.co_varnames and stored & {"outcome", "wasxfail"}:
        yield "changes outcomes"
    owners, added = (item.config, item.session, pytest, item), {}
    for name in used.names & attached:
        added[name] = value = next((getattr(o, name) for o in owners if hasattr(o, name)), None)
        if _is_from_project(value):
            own = getattr(value, "__dict__", {})
            used.state |= {key: own[key] for key in used.names & own.keys()}
    state = added | used.state
    for code in in_workers:
        changed = {n for n, owner in stores_of(code) if n in used.state or (owner and n in added)}
        for name in state.keys() & {*code.co_names, *code.co_freevars}:
            if _may_change(state[name], code, item.config):
                changed.add(name)
        if changed:
            yield f"reads `{min(changed)}`, which tests may change"


def _may_change(value: Any, code: CodeType, config: pytest.Config) -> bool:
    """Whether a function that names a value may change it, or hand it to a test that does."""
    kind = type(value)
    if issubclass(kind, pytest.StashKey):
        return mutates(code) or _may_change(config.stash.get(value, None), code, config)
    if issubclass(kind, list | set | dict) and kind.__module__ == "builtins":
        members: Collection[Any] = value.values() if isinstance(value, Mapping) else value
        # A tally starts empty or at zero. Anything else is taken for a table of constants.
        filled = members and all(issubclass(type(m), _CONSTANT) and m for m in members)
        return mutates(code) or not filled
    return not issubclass(kind, _CONSTANT)


def _mentioning(items: Sequence[pytest.Item], used: References) -> set[str]:
    """The project's files that could get at what `used` reads. Compiling all would be slow."""
    paths = map(Path, used.files)
    words = {path.parent.name if path.stem == "__init__" else path.stem for path in paths}
    words |= {name for name, value in used.state.items() if value is used.UNIMPORTED}
    known = {*dir(pytest.Config), *dir(pytest.Session), *dir(pytest.Item), "config", "option"}
    added = {name for name in used.names - known if name.isidentifier()} | {"stash"}
    words |= {f"{owner}.{name}" for owner in PYTESTS_OBJECTS for name in added}
    pattern = re.compile("|".join(map(re.escape, words)).encode())
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    files = {str(item.path) for item in items} | set(
        filter(code_origin.is_project, filter(None, loaded))
    )
    sources = (Path(file) for file in files if file.endswith(".py"))
    return {str(path) for path in sources if path.is_file() and pattern.search(path.read_bytes())}


def _is_from_project(value: object) -> bool:
    return is_defined_in(value, code_origin.is_project)


def _module_of(plugin: object) -> ModuleType:
    if isinstance(plugin, ModuleType):
        return plugin
    return sys.modules[(plugin if isinstance(plugin, type) else type(plugin)).__module__]
