"""Keep a suite's own pytest options meaningful when many processes share the run."""

import fcntl
import os
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..channel import SCRATCH, WORKER
from . import compat, coverage

XDIST_WORKER = "PYTEST_XDIST_WORKER"


class Options:
    """A pytest plugin that takes over the options which only the supervisor can honour."""

    def __init__(self, *, measuring: bool = True) -> None:
        self.taken: dict[str, Any] = {}
        self._measuring = measuring
        # The variable is set again when tests start. A suite that copies the environment at import
        # would otherwise have read it, and then each worker would need a collector of its own.
        self._worker = os.environ.pop(WORKER, "0")
        self._xdist = False
        self._temp = Path(os.environ[SCRATCH], "tmp")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        early = early_config.known_args_namespace
        workers = getattr(early, "numprocesses", None)
        self.taken["workers"] = (workers or 1) if isinstance(workers, int) else 0
        self.taken["dist"] = getattr(early, "dist", "no")
        # Unless it sees xdist's variable, syrupy deletes the snapshots of other workers' tests.
        self._xdist = bool(workers) or hasattr(early, "update_snapshots")
        self._name_worker()
        self._override(early)
        self.taken["coverage"] = coverage.wanted(early)
        if self.taken["coverage"]:
            coverage.leave_out_the_agent()
            if self._measuring:
                coverage.divert(early)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        option = config.option
        for name in ("collectonly", "setuponly", "setupplan"):
            if getattr(option, name, False):
                raise pytest.UsageError("--collect-only, --setup-only and --setup-plan run no test")
        self._override(option)
        compat.stop_rerunfailures_server()
        self.taken["maxfail"], option.maxfail = option.maxfail or 0, 0
        if path := getattr(option, "xmlpath", None):
            self.taken["junit"] = str(Path(os.path.expandvars(path)).expanduser().absolute())
            option.xmlpath = None
        if option.basetemp:
            self._temp = Path(option.basetemp).absolute()
            if Path(os.environ["RIGRUN_OUT"]).resolve().is_relative_to(self._temp.resolve()):
                raise pytest.UsageError("--basetemp is emptied, so it must not hold the reports")
            _clear_once(self._temp)
        self._temp.mkdir(parents=True, exist_ok=True)
        option.basetemp = str(self._temp / f"worker-{os.getpid()}")
        yield

    @staticmethod
    def _override(option: Any) -> None:
        # Output goes straight to the log: it survives a crash there, and costs no memory.
        option.capture = "no"
        if hasattr(option, "numprocesses"):
            option.numprocesses, option.dist, option.distload, option.tx = 0, "no", False, []

    def pytest_configure(self, config: pytest.Config) -> None:
        if self._xdist:
            config.pluginmanager.register(_XdistFixtures())

    def _name_worker(self) -> None:
        if self._xdist:
            os.environ[XDIST_WORKER] = f"gw{self._worker}"

    def become_worker(self, config: pytest.Config) -> None:
        self._worker = os.environ[WORKER]
        self._name_worker()
        compat.move_temp(config, self._temp / f"worker-{os.getpid()}")
        if self.taken["coverage"]:
            coverage.save_only(config)
        # The worker logs each failure as it comes. pytest's summaries of many take minutes, and
        # the short one cuts its lines, so that part of a secret would get past the mask.
        compat.drop_failure_summaries(config)
        # A worker that rewrote pytest's cache would change what `--lf` selects in the next one.
        for name in ("lfplugin", "nfplugin"):
            if config.pluginmanager.has_plugin(name):
                config.pluginmanager.unregister(name=name)


class _XdistFixtures:
    """Replaces xdist's own fixtures, which would say that this process is not a worker."""

    @pytest.fixture(scope="session")
    def worker_id(self) -> str:
        return os.environ[XDIST_WORKER]

    @pytest.fixture(scope="session")
    def testrun_uid(self) -> str:
        return Path(os.environ[SCRATCH]).name


def _clear_once(folder: Path) -> None:
    """Empty `--basetemp` as pytest does, but once for the run instead of once for each worker."""
    with Path(os.environ[SCRATCH], "basetemp").open("a") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        if not os.fstat(marker.fileno()).st_size:
            shutil.rmtree(folder, ignore_errors=True)
            marker.write("cleared")
