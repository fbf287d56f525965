"""Read the project's hooks, to learn whether its tests can run outside the session's process.

Plain pytest is one process, and a conftest may rely on that.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from . import code_origin, shared_state
from .code_analysis import References, describe

SUMMARY_HOOKS = ("pytest_sessionfinish", "pytest_terminal_summary")
CLOSING_HOOKS = (*SUMMARY_HOOKS, "pytest_unconfigure")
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


@dataclass(frozen=True)
class ProjectHooks:
    """What the project's hooks do. Each text names the first such hook, or is empty."""

    needs_tests: str = ""
    """It reads what tests may change, or changes their outcomes, so they must run beside it."""
    sets_up: str = ""
    """It sets something up, in each process that is not a fork."""
    sets_up_once: str = ""
    """As `sets_up`, and without asking whether it is in a worker."""
    listens: bool = False
    """The project has hooks for the session's results or its end."""
    closes_in_each: bool = False
    """The closing hooks have something to do in each process that collects."""


def read_hooks(
    config: pytest.Config,
    items: Sequence[pytest.Item] = (),
    clean_ups: Iterable[Callable[[], object]] = (),
) -> ProjectHooks:
    try:
        return _read(config, items, clean_ups)
    except Exception as error:  # It looks at the project's objects, which may do anything.
        return ProjectHooks(
            needs_tests=f"the project's hooks could not be read ({error!r})", listens=True
        )


def _read(
    config: pytest.Config, items: Sequence[pytest.Item], clean_ups: Iterable[Callable[[], object]]
) -> ProjectHooks:
    def hooks(*names: str) -> list[Any]:
        found = code_origin.implementations(config, names)
        return [each.function for each in found if code_origin.is_project_hook(each)]

    listeners = hooks(*_LISTENERS)
    listeners += [each for each in clean_ups if code_origin.is_project(code_origin.file_of(each))]
    closing = References(hooks("pytest_sessionfinish", "pytest_unconfigure"))
    undone = bool(hooks("pytest_unconfigure") or closing.state)
    opening = hooks("pytest_sessionstart", "pytest_runtestloop")
    opening += [f for f in hooks("pytest_configure") if undone or References([f]).names & _EFFECTS]
    unaware = [function for function in opening if not References([function]).names & _KNOWS_XDIST]
    early = hooks(*_BEFORE_TESTS)
    return ProjectHooks(
        needs_tests=shared_state.find(config, items, listeners, early) if items else "",
        sets_up=describe(opening[0].__code__) if opening else "",
        sets_up_once=describe(unaware[0].__code__) if unaware else "",
        listens=bool(listeners),
        closes_in_each=bool(opening or closing.names & _KNOWS_XDIST),
    )
