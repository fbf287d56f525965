"""Every private name of pytest, torch, a plugin or Python that the plugins use.

When a release drops one, the error names it, and this is the one file to mend.
"""

import atexit
import importlib
import os
import sys
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pytest

TearDown = Callable[[pytest.Item | None], None]


def _need(owner: object, *path: str) -> Any:
    for name in path:
        if not hasattr(owner, name):
            raise pytest.UsageError(
                f"rigrun needs {'.'.join(path)} of {owner!r}, which is missing beside pytest"
                f" {pytest.__version__}; upgrade rigrun, or use an earlier version of that package"
            )
        owner = getattr(owner, name)
    return owner


# pytest.

_junitxml = importlib.import_module("_pytest.junitxml")


def junit_names(nodeid: str) -> tuple[list[str], str]:
    """The parts of the classname, and the name, that pytest's `--junitxml` gives a test."""
    *scopes, name = _need(_junitxml, "mangle_test_address")(nodeid)
    return scopes, _need(_junitxml, "bin_xml_escape")(name)


def replace_teardown(session: pytest.Session, replacement: TearDown) -> TearDown:
    """Take over the call that tears down what the next test does not need. Returns pytest's."""
    original: TearDown = _need(session, "_setupstate", "teardown_exact")
    vars(session._setupstate)["teardown_exact"] = replacement
    return original


def wrap_shared_teardown(
    session: pytest.Session, wrapper: Callable[[Callable[[], None]], None]
) -> None:
    """Have `wrapper` run the teardown of each fixture, or finalizer, that outlives one test."""
    add = _need(session, "_setupstate", "addfinalizer")

    def add_wrapped(finalizer: Callable[[], None], node: object) -> None:
        add(finalizer if isinstance(node, pytest.Item) else partial(wrapper, finalizer), node)

    vars(session._setupstate)["addfinalizer"] = add_wrapped

    # A parametrized fixture is also torn down when its parameter changes, without any finalizer.
    definition = _need(importlib.import_module("_pytest.fixtures"), "FixtureDef")
    original = _need(definition, "finish")

    def finish(fixture: Any, request: object) -> None:
        __tracebackhide__ = True
        if fixture.scope == "function" or fixture.cached_result is None:
            original(fixture, request)
        else:
            wrapper(lambda: original(fixture, request))

    definition.finish = finish


def temp_is_in_use(config: pytest.Config) -> bool:
    return bool(getattr(getattr(config, "_tmp_path_factory", None), "_basetemp", None))


def move_temp(config: pytest.Config, folder: Path) -> None:
    if factory := getattr(config, "_tmp_path_factory", None):
        _need(factory, "_given_basetemp")
        factory._given_basetemp = folder


def drop_failure_summaries(config: pytest.Config) -> None:
    """Keep pytest from printing every failure again when the session ends."""
    if reporter := config.pluginmanager.getplugin("terminalreporter"):
        for name in ("summary_errors", "summary_failures", "short_test_summary"):
            _need(reporter, name)
            setattr(reporter, name, lambda: None)


# Plugins.


def coverage_controller(config: pytest.Config) -> Any:
    return _need(config.pluginmanager.getplugin("_cov"), "cov_controller")


def stop_rerunfailures_server() -> None:
    """Beside xdist, pytest-rerunfailures starts a server thread, which would rule out forking."""
    if module := sys.modules.get("pytest_rerunfailures"):
        vars(module)["HAS_PYTEST_HANDLECRASHITEM"] = False


# torch.

# Set from the vendors' modules. Read at import, because a test may clear the environment.
_TORCH_MODULES = os.environ.get("RIGRUN_TORCH_MODULES", "").split(",")


def torch_backends() -> list[Any]:
    """torch's modules for accelerators, if torch has been imported."""
    modules = (getattr(sys.modules.get("torch"), name, None) for name in _TORCH_MODULES)
    return [module for module in modules if module is not None]


def is_really_initialized(backend: Any) -> bool:
    """A suite may mock the public function, so the flag behind it must agree."""
    flag = getattr(backend, "_initialized", True)
    return bool(flag) and getattr(backend, "is_initialized", bool)() is True


def is_in_bad_fork(backend: Any) -> bool:
    return bool(getattr(backend, "_is_in_bad_fork", bool)())


# Python.


def run_exit_hooks() -> None:
    _need(atexit, "_run_exitfuncs")()


def disown_finalizers() -> None:
    """Keep this process from running the `weakref.finalize` clean-ups that it inherited."""
    for finalizer in list(_need(weakref.finalize, "_registry")):
        finalizer.atexit = False
