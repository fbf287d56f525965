"""Each runner turns a suite into tests, and what its processes say into cases."""

from collections.abc import Callable

from rigrun.runners.base import Runner
from rigrun.runners.command import CommandRunner
from rigrun.runners.context import Context
from rigrun.runners.ctest.runner import CTestRunner
from rigrun.runners.gtest.runner import GTestRunner
from rigrun.runners.pytest.runner import PytestRunner

RUNNERS: dict[str, Callable[[Context], Runner]] = {
    "pytest": PytestRunner,
    "ctest": CTestRunner,
    "gtest": GTestRunner,
    "command": CommandRunner,
}
