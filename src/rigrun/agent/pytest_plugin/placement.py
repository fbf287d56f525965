"""What a suite declares about its tests' order, and which tests need the session's process."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pytest

from . import code_origin, compat
from .project_hooks import SUMMARY_HOOKS

_ORDER_MARKERS = {"order", "run", "first", "second", "last", "second_to_last"}
"""Of pytest-order and pytest-ordering. They place a test among all the others."""
_DEPENDENCY_MARKERS = {"dependency", "depends", "incremental"}
"""Of pytest-dependency and pytest-depends, and of the recipe in pytest's manual."""


def serial(config: pytest.Config, items: Mapping[str, pytest.Item]) -> str:
    """Why all tests must run one after another, in the order of collection, or ""."""
    if any(name in sys.modules for name in ("pytest_order", "pytest_ordering")):
        for key, item in items.items():
            if marker := next((m for m in item.iter_markers() if m.name in _ORDER_MARKERS), None):
                return f"{key} has the marker `{marker.name}`; `together` orders only some tests"
    if config.getoption("stepwise", False):
        return "--stepwise goes on from the first failure"
    return ""


def chains(items: Mapping[str, pytest.Item]) -> dict[str, str]:
    """For each file whose tests depend on one another, a name that it shares with those it needs.

    A test may name what it depends on only once it runs, so whole files stay together.
    """
    automatic = compat.marks_all_dependencies()
    files: dict[str, bool] = defaultdict(bool)
    for item in items.values():
        markers = [m for m in item.iter_markers() if m.name in _DEPENDENCY_MARKERS]
        if markers or automatic:
            files[item.nodeid.partition("::")[0]] |= any(map(_reaches_other_files, markers))
    joined = any(files.values())
    return {file: "dependencies" if joined else file for file in files}


def _reaches_other_files(marker: Any) -> bool:
    return marker.name == "depends" or marker.kwargs.get("scope") in ("session", "package")


class SessionFixtures:
    """Finds the tests that use a fixture of a plugin which sums up at the end of the session.

    pytest-benchmark's measurements and syrupy's snapshots stay in the process that made them.
    """

    def __init__(self, config: pytest.Config) -> None:
        closing = code_origin.implementations(config, SUMMARY_HOOKS)
        installed = (each.function for each in closing if not code_origin.is_project_hook(each))
        self._packages = set(map(_package, installed)) - {"_pytest"}

    def are_used_by(self, item: pytest.Item) -> bool:
        """One that the plugin gives to every test does not count, as it may well be idle."""
        fixtures = compat.fixtures_of(item) if self._packages else {}
        theirs = {name for name, found in fixtures.items() if self._is_theirs(found)}
        if not theirs:
            return False
        asked = {*compat.arguments_of(item)}
        asked.update(*(marker.args for marker in item.iter_markers("usefixtures")))
        for definitions in fixtures.values():
            others = (d for d in definitions if _package(d.func) not in self._packages)
            asked.update(*(definition.argnames for definition in others))
        return not theirs.isdisjoint(asked)

    def _is_theirs(self, definitions: Sequence[Any]) -> bool:
        return any(_package(definition.func) in self._packages for definition in definitions)


def _package(function: object) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]
