"""`rigrun pytest` and `rigrun run`."""

from pathlib import Path
from typing import Annotated

from rigrun.config.flags import RunFlags, about
from rigrun.config.load import load, pick
from rigrun.config.schema import Suite
from rigrun.tasks.define import task


@task(RunFlags)
def pytest(flags: RunFlags) -> int:
    """Run pytest tests, with no configuration: rigrun pytest [FLAGS] -- PYTEST_ARGS."""
    from rigrun.run.suites import run_suites

    return run_suites(load(), [plain_suite()], flags, command=("rigrun", "pytest"))


def plain_suite() -> Suite:
    """What plain pytest would run here."""
    return Suite(name="pytest", pytest=(), cwd=str(Path.cwd()))


class SuiteFlags(RunFlags, frozen=True):
    suites: Annotated[str, about("A suite's name, or several with commas between.")] = ""


@task(SuiteFlags, positional=["suites"])
def run(flags: SuiteFlags) -> int:
    """Run suites by name: rigrun run SUITE[,SUITE] [FLAGS] [-- RUNNER_ARGS]."""
    from rigrun.run.suites import run_suites

    config = load()
    return run_suites(config, pick(config, flags.suites.split(",")), flags)
