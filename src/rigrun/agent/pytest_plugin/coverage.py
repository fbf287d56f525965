"""pytest-cov across workers: each saves its data, and one last pytest run reports on them all."""

import importlib
import os
import shutil
from pathlib import Path
from typing import Any

import pytest

from ..channel import SCRATCH
from .compat import coverage_controller


def wanted(option: Any) -> bool:
    return bool(getattr(option, "cov_source", None)) and not getattr(option, "no_cov", False)


def leave_out_the_agent() -> None:
    """Before pytest-cov starts: a bare `--cov` would measure these files too."""
    measurer = importlib.import_module("coverage").Coverage
    start = measurer.start

    def start_without_us(cov: Any) -> None:
        ours = str(Path(__file__).parent.with_name("*"))
        cov.set_option("run:omit", [*(cov.get_option("run:omit") or ()), ours])
        measurer.start = start
        start(cov)

    measurer.start = start_without_us


def divert(option: Any) -> None:
    """Before pytest-cov starts: keep this process's data apart, and have it report nothing."""
    folder = Path(os.environ[SCRATCH], "coverage", str(os.getpid()))
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["COVERAGE_FILE"] = str(folder / "data")
    option.cov_report, option.cov_fail_under = {"": None}, 0


def save_only(config: pytest.Config) -> None:
    """pytest-cov ends by combining data files, which would eat those that forks are writing."""
    controller = coverage_controller(config)

    def finish() -> None:
        controller.cov.stop()
        controller.cov.save()

    controller.finish = finish


class Merge:
    """A pytest plugin that collects nothing, and hands pytest-cov the workers' data."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        target = Path(coverage_controller(session.config).cov.config.data_file).absolute()
        target.parent.mkdir(parents=True, exist_ok=True)
        for index, part in enumerate(Path(os.environ[SCRATCH]).glob("coverage/*/data*")):
            shutil.copy(part, f"{target}.rigrun.{os.getpid()}.{index}")
        return True
