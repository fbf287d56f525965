"""`rigrun pytest` and `rigrun run`."""

from typing import Annotated

from rigrun.config.flags import RunFlags
from rigrun.config.load import load, pick
from rigrun.config.schema import Suite
from rigrun.config.values import about
from rigrun.tasks.define import task


@task(RunFlags)
def pytest(flags: RunFlags) -> int:
    """Run pytest tests, with no configuration: rigrun pytest [FLAGS] -- PYTEST_ARGS."""
    from rigrun.run.again import PLAIN
    from rigrun.run.suites import run_suites

    return run_suites(load(), [Suite.plain()], flags, command=PLAIN)


class SuiteFlags(RunFlags, frozen=True):
    """The command line of `rigrun run`."""

    suites: Annotated[str, about("A suite's name, or several with commas between.")] = ""


@task(SuiteFlags, positional=["suites"])
def run(flags: SuiteFlags) -> int:
    """Run suites by name: rigrun run SUITE[,SUITE] [FLAGS] [-- RUNNER_ARGS]."""
    from rigrun.run.suites import run_suites

    config = load()
    return run_suites(config, pick(config, flags.suites.split(",")), flags)
