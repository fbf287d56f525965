"""Decide where each plugin hears of a test, so that without `-n` it hears once, as under pytest.

| Whose hook                                  | `logstart`, `logfinish` | `logreport`, warnings |
|---------------------------------------------|-------------------------|-----------------------|
| The project's                               | worker                  | session               |
| An installed plugin that only reports       | session                 | session               |
| An installed plugin that helps to run tests | both, as under xdist    | both                  |
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import pytest

from . import code_origin, compat
from .code_origin import implementations, is_project_hook
from .project_hooks import CLOSING_HOOKS

AROUND_A_TEST = ("pytest_runtest_logstart", "pytest_runtest_logfinish")
_RESULTS = ("pytest_runtest_logreport", "pytest_warning_recorded")
REPLAYED = (*AROUND_A_TEST, *_RESULTS)
_RUNNING = (
    *("pytest_runtest_protocol", "pytest_runtest_setup", "pytest_runtest_call"),
    *("pytest_runtest_teardown", "pytest_runtest_makereport", "pytest_pyfunc_call"),
    "pytest_fixture_setup",
)


def project_plugins(config: pytest.Config, hooks: Iterable[str]) -> list[object]:
    return [each.plugin for each in implementations(config, hooks) if is_project_hook(each)]


def only_pytest_listens(config: pytest.Config) -> bool:
    """Whether the session only counts results, so that most reports need not be sent to it."""
    option, hooks = config.option, (*REPLAYED, *CLOSING_HOOKS)
    files = (code_origin.file_of(each.function) for each in implementations(config, hooks))
    if not all("/_pytest/" in file or code_origin.is_ours(file) for file in files):
        return False
    chars = set(getattr(option, "reportchars", ""))
    return getattr(option, "durations", None) is None and chars.isdisjoint("PA")


def wants_nextitem(config: pytest.Config) -> bool:
    protocols = filter(is_project_hook, implementations(config, ["pytest_runtest_protocol"]))
    return any("nextitem" in each.argnames for each in protocols)


def _only_reports(config: pytest.Config) -> Callable[[Any], bool]:
    """A function that tells whether a hook is of an installed plugin that only reports."""
    running = {id(each.plugin) for each in implementations(config, _RUNNING)}
    hearing = {id(each.plugin) for each in implementations(config, _RESULTS)}

    def only_reports(each: Any) -> bool:
        file = code_origin.file_of(each.function)
        # pytest's own session counts failures, and fixtures look at that count.
        if (
            code_origin.is_ours(file)
            or code_origin.is_project(file)
            or isinstance(each.plugin, pytest.Session)
        ):
            return False
        is_object = not hasattr(each.plugin, "__file__")
        return id(each.plugin) not in running and (is_object or id(each.plugin) in hearing)

    return only_reports


def _mute(config: pytest.Config, hooks: Iterable[str], chosen: Callable[[Any], bool]) -> None:
    for hook in hooks:
        for each in filter(chosen, implementations(config, [hook])):
            compat.remove_implementation(getattr(config.pluginmanager.hook, hook), each.plugin)


def leave_results_to_the_session(config: pytest.Config) -> None:
    """In a worker: remove the hooks that the session will call when it replays the result."""
    only_reports = _only_reports(config)
    _mute(config, AROUND_A_TEST, only_reports)
    _mute(config, _RESULTS, lambda each: only_reports(each) or is_project_hook(each))


def leave_collection_to_the_session(config: pytest.Config) -> None:
    """In a fork of the session that collects the rest for itself, with the same files open."""
    hooks = ("pytest_collectreport", "pytest_deselected", "pytest_warning_recorded")
    _mute(config, hooks, _only_reports(config))


def leave_reports_to_the_session(config: pytest.Config, *, projects_too: bool) -> None:
    """In a process that has collected and will end before the session does.

    A file that it wrote from part of the results would mislead, and `--lf` or pytest-split would
    then select other tests in the next process.
    """
    only_reports = _only_reports(config)
    _mute(config, ["pytest_sessionfinish"], only_reports)
    _mute(config, CLOSING_HOOKS, lambda each: projects_too and is_project_hook(each))


def close_all_but(inherited: Collection[object], session: pytest.Session) -> int:
    """In a fork: close the plugins that its fixtures have registered. Returns their status."""
    manager = session.config.pluginmanager
    finish, unconfigure = (
        manager.subset_hook_caller(hook, list(inherited))
        for hook in ("pytest_sessionfinish", "pytest_unconfigure")
    )
    session.exitstatus = pytest.ExitCode.OK
    finish(session=session, exitstatus=session.exitstatus)
    unconfigure(config=session.config)
    return int(session.exitstatus)
