"""The pytest front door: `pytest --rigrun`, and rigrun's markers for runs without it.

pytest loads this in every run wherever rigrun is installed, so it imports almost nothing.
"""

from __future__ import annotations  # pytest 6 has no `Parser` or `Config`, and loads this too.

import os
import sys
from collections.abc import Generator
from pathlib import Path

import pytest

from rigrun.agent import markers, rigrun_option

# With `-m rigrun`, the project's files could shadow the modules that rigrun imports.
_RIGRUN = "import sys; sys.path[:] = filter(None, sys.path); from rigrun.cli import main; main()"


def pytest_addoption(parser: pytest.Parser) -> None:
    rigrun_option.add_option(parser)


def pytest_configure(config: pytest.Config) -> None:
    markers.register(config)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """Become rigrun, before pytest captures the output or imports a conftest."""
    if early_config.known_args_namespace.rigrun and not _is_under_rigrun() and _is_the_program():
        sys.stdout.flush()
        os.execv(sys.executable, _command(early_config))
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """A program that has called `pytest.main` must get the exit code back."""
    if not config.option.rigrun or _is_under_rigrun():
        return None
    import subprocess

    return subprocess.call(_command(config), cwd=config.invocation_params.dir)


def _is_under_rigrun() -> bool:
    """Whether rigrun, or a test that it runs, started this process."""
    return "rigrun_agent" in sys.modules or "RIGRUN_OUT" in os.environ


def _is_the_program() -> bool:
    return any(map(Path(sys.argv[0]).match, ("pytest", "py.test", "pytest/__main__.py")))


def _command(config: pytest.Config) -> list[str]:
    """`addopts` and PYTEST_ADDOPTS are not passed on: rigrun's pytest reads them for itself."""
    args = [str(word) for word in config.invocation_params.args if word != rigrun_option.OPTION]
    return [sys.executable, "-c", _RIGRUN, "pytest", "--interpreter", sys.executable, "--", *args]
