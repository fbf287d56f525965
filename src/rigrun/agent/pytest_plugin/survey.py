"""Read the project's hooks, to learn whether its tests can run outside the session's process.

Plain pytest is one process, and a conftest may rely on that: a fixture tallies leaks in a global,
and `pytest_sessionfinish` fails the run for them. This looks only at the names that code uses, so
it errs towards one process.
"""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest

from . import origins
from .reach import PYTESTS_OBJECTS, Reach, functions_in, is_defined_in, nested, place, stores_of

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
_CONTAINERS = (list, dict, set, deque, bytearray, SimpleNamespace, pytest.StashKey)


@dataclass(frozen=True)
class Survey:
    """Each text names a hook and says what it does, or is empty if there is none of its kind."""

    shares: str = ""
    """It reads what tests may change, or changes their outcomes, so they must run beside it."""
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
    closing = Reach(hooks("pytest_sessionfinish", "pytest_unconfigure"))
    undone = bool(hooks("pytest_unconfigure") or closing.state)
    opening = hooks("pytest_sessionstart", "pytest_runtestloop")
    opening += [f for f in hooks("pytest_configure") if undone or Reach([f]).names & _EFFECTS]
    unaware = [function for function in opening if not Reach([function]).names & _KNOWS_XDIST]
    rewriting = [f for f in hooks("pytest_runtest_logreport") if _rewrites_reports(f)]
    shares = f"{_describe(rewriting[0])} changes outcomes" if rewriting else ""
    shares = shares or (_shared(config, items, listeners, hooks(*_BEFORE_TESTS)) if items else "")
    return Survey(
        shares=shares,
        opens=_describe(opening[0]) if opening else "",
        once=_describe(unaware[0]) if unaware else "",
        listens=bool(listeners),
        pairs=bool(opening or closing.names & _KNOWS_XDIST),
    )


def _rewrites_reports(function: Any) -> bool:
    stored = {name for code in nested(function.__code__) for name, _ in stores_of(code)}
    return not stored.isdisjoint({"outcome", "wasxfail"})


def _describe(function: Any) -> str:
    code = function.__code__
    return f"{code.co_name} ({Path(code.co_filename).name}:{code.co_firstlineno})"


def _shared(
    config: pytest.Config, items: Sequence[pytest.Item], listeners: list[Any], early: list[Any]
) -> str:
    """Name a listener that reads what code in a worker may change."""
    if not listeners:
        return ""
    plugins = [p for p in config.pluginmanager.get_plugins() if p and _is_projects(p)]
    modules = [p if isinstance(p, ModuleType) else sys.modules[type(p).__module__] for p in plugins]
    everything = Reach([*listeners, *early])
    files = {str(module.__file__) for module in modules} | everything.files
    files |= _mentioning(items, Reach(listeners))
    functions = [code for file in sorted(files) for code in functions_in(file)]
    attached = {name for code in functions for name, owner in stores_of(code) if owner}
    # A helper of the session's hooks runs in workers too, if other code names it.
    in_workers = [code for code in functions if place(code) not in everything.places]
    named = {name for code in in_workers for name in code.co_names}
    in_workers += [
        inner
        for code in functions
        if code.co_name in named and place(code) in everything.places
        for inner in nested(code)
    ]
    named = {name for code in in_workers for name in (*code.co_names, *code.co_freevars)}
    stores = [store for code in in_workers for store in stores_of(code)]
    for listener in listeners:
        reach = Reach([listener])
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


def _mentioning(items: Sequence[pytest.Item], reach: Reach) -> set[str]:
    """The project's files that could get at what `reach` reads. Compiling all would be slow."""
    paths = map(Path, reach.files)
    words = {path.parent.name if path.stem == "__init__" else path.stem for path in paths}
    words |= {name for name, value in reach.state.items() if value is reach.UNIMPORTED}
    known = {*dir(pytest.Config), *dir(pytest.Session), *dir(pytest.Item), "config", "option"}
    added = {name for name in reach.names - known if name.isidentifier()} | {"stash"}
    words |= {f"{owner}.{name}" for owner in PYTESTS_OBJECTS for name in added}
    pattern = re.compile("|".join(map(re.escape, words)).encode())
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    files = {str(item.path) for item in items} | set(
        filter(origins.is_project, filter(None, loaded))
    )
    sources = (Path(file) for file in files if file.endswith(".py"))
    return {str(path) for path in sources if path.is_file() and pattern.search(path.read_bytes())}


def _is_projects(value: object) -> bool:
    return is_defined_in(value, origins.is_project)


def _can_change(value: object) -> bool:
    return isinstance(value, _CONTAINERS) or _is_projects(value)
