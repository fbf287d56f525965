"""Keep a suite's own pytest options meaningful when many processes share the run."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import pytest

from ..channel import SCRATCH
from ..settings import Settings
from . import compat, coverage

_FOREGROUND = {
    "usepdb": "--pdb",
    "trace": "--trace",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
    "looponfail": "--looponfail",
}
_CLEARING = ("cacheclear", "clean_alluredir")
"""Options that delete what an earlier run left, and would delete this run's in a later process."""
_WRITING = (
    *("basetemp", "report_log", "htmlpath", "json_report", "allure_report_dir"),
    *("store_durations", "update_snapshots", "benchmark_autosave", "benchmark_save"),
)
"""Options by which a trial would replace the files that the run has left."""
_SEEDS = {"randomly_seed": "--randomly-seed", "random_order_seed": "--random-order-seed"}


class Options:
    """Takes over the options which only the supervisor, or only one process, can honour."""

    def __init__(self, settings: Settings) -> None:
        self.taken: dict[str, Any] = {}
        """For the `listed` message."""
        self.settings = settings
        self._temp = Path(os.environ[SCRATCH], "tmp")
        self._log_file: Path | None = None

    def before_conftests(self, early: Any) -> None:
        if self.settings.trial:
            early.cov_source = []
        if coverage.wanted(early):
            coverage.leave_out_the_agent()
            early.cov_append |= not self.settings.first

    def take(self, config: pytest.Config) -> None:
        option = config.option
        _refuse_what_cannot_run(option)
        compat.stop_rerunfailures_server()
        if self.settings.trial:
            vars(option).update({name: None for name in _WRITING if name in vars(option)})
        self.taken["dist"] = getattr(option, "dist", "no")
        self.taken["workers"] = 1 if getattr(option, "numprocesses", None) == 0 else 0  # -n 0
        self.taken["maxfail"], option.maxfail = option.maxfail or 0, 0
        if config.pluginmanager.has_plugin("junitxml"):
            logged = config.getini("junit_logging") != "no"
            self.taken["junit_passing_output"] = logged and config.getini("junit_log_passing_tests")
        if path := getattr(option, "xmlpath", None):
            self.taken["junit"] = str(Path(os.path.expandvars(path)).expanduser().absolute())
            self.taken["junit_name"] = config.getini("junit_suite_name")
            option.xmlpath = None
        self._choose_seeds(option)
        if not self.settings.first:
            vars(option).update({name: False for name in _CLEARING if name in vars(option)})
        if hasattr(option, "log_file") and (path := option.log_file or config.getini("log_file")):
            self._log_file = None if self.settings.trial else Path(path).absolute()
            option.log_file = path if self.settings.first else os.devnull  # Opening empties it.
        if option.basetemp:
            self._temp = Path(option.basetemp).absolute()
            if Path(os.environ["RIGRUN_OUT"]).resolve().is_relative_to(self._temp.resolve()):
                raise pytest.UsageError("--basetemp is emptied, so it must not hold the reports")
            if self.settings.first:
                shutil.rmtree(self._temp, ignore_errors=True)
        self._temp.mkdir(parents=True, exist_ok=True)
        option.basetemp = str(self._own_temp())

    def _choose_seeds(self, option: Any) -> None:
        """All processes must shuffle alike, and the command that reproduces needs the seed."""
        for name, flag in _SEEDS.items():
            value = str(getattr(option, name, ""))
            if value == "default":
                setattr(option, name, self.settings.seed)
            elif value.startswith("default:"):
                setattr(option, name, f"default:{self.settings.seed}")
            if value.startswith("default"):
                self.taken.setdefault("seeds", []).append(f"{flag}={self.settings.seed}")

    def seeds(self, option: Any) -> dict[str, object]:
        """The plugins look for these in `workerinput`, but put them there only for xdist."""
        given = {name: getattr(option, name) for name in _SEEDS if hasattr(option, name)}
        return {name: self.settings.seed if v == "last" else v for name, v in given.items()}

    def _own_temp(self) -> Path:
        return self._temp / f"worker-{os.getpid()}"

    def share_log_file(self, config: pytest.Config) -> None:
        """From now on, append to what `--log-file` names, as every process does."""
        if self._log_file and (descriptor := compat.log_file_descriptor(config)) is not None:
            with self._log_file.open("ab") as file:
                os.dup2(file.fileno(), descriptor, inheritable=False)

    def in_fork(self, config: pytest.Config) -> None:
        compat.move_temp(config, self._own_temp())


def _refuse_what_cannot_run(option: Any) -> None:
    for name, flag in _FOREGROUND.items():
        if getattr(option, name, False):
            raise pytest.UsageError(f"{flag} needs the terminal; use rigrun debug -- {flag}")
    if option.collectonly:
        raise pytest.UsageError("--collect-only runs no test; use rigrun's --list")
    if getattr(option, "dist", "") == "each":
        raise pytest.UsageError("--dist each runs a test many times; make a suite for each time")
    if any(spec.rpartition("*")[2] != "popen" for spec in getattr(option, "tx", ())):
        raise pytest.UsageError("--tx can only be popen; use --interpreter, or --slurm")


def pose_as_pytest(args: list[str]) -> None:
    """Give this process the `sys.argv` and `sys.path` that a suite may count on."""
    sys.argv = ["pytest", *args]
    # `python -m pytest` finds the working directory's modules. Put last, they shadow nothing.
    sys.path.append(str(Path.cwd()))


def become_xdists_worker(option: Any, *, asked: bool) -> None:
    """As xdist changes the options in its workers. `asked` is whether the suite has `-n`."""
    if not asked and not getattr(option, "benchmark_only", True):
        option.benchmark_disable = True  # Benchmarks run in the session. Here it would warn.
    if hasattr(option, "numprocesses"):
        option.loadgroup = option.dist == "loadgroup"
        option.numprocesses = option.maxprocesses = None
        option.dist, option.distload, option.tx = "no", False, []
