"""Report on collection as it goes, so that a crash or a hang is pinned on its file."""

import os
import sys
import time
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from ..channel import Channel, Message
from . import listing
from .fork_check import ForkCheck
from .outcome import Outcome


class Collecting:
    """A pytest plugin. It leaves out the files in `skip`, such as one that has killed it."""

    def __init__(self, channel: Channel, skip: Iterable[str], check: ForkCheck | None) -> None:
        self.reports: list[pytest.CollectReport] = []
        """Of each file that failed or skipped as a whole."""
        self.deselected = 0
        self._channel, self._check = channel, check
        self._skip = set(skip)
        self._out = Path(os.environ["RIGRUN_OUT"])
        self._imported: set[str] = set()
        self._last_sign = 0.0
        self._clock = time.monotonic
        if check:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """Finds nothing. A new import is progress: it tells a slow start from a hung one."""
        if name not in self._imported:
            self._imported.add(name)
            self.show_progress()

    def pytest_itemcollected(self) -> None:
        self.show_progress()

    def show_progress(self) -> None:
        if self._clock() - self._last_sign > 0.5:
            self._last_sign = self._clock()
            self._channel.send("alive")
            if self._check:
                self._check.notice_the_device()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        # An argument within a file or folder that yields nothing would be a usage error to pytest.
        args = session.config.args
        args[:] = [argument for argument in args if not self._is_left_out(argument)]

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """The output folder may be among the tests, and plain pytest would not find it there."""
        return collection_path == self._out or None

    def _is_left_out(self, argument: str) -> bool:
        path = Path(os.path.abspath(argument.partition("::")[0]))  # noqa: PTH100
        return not self._skip.isdisjoint(map(str, (path, *path.parents)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Any:
        if _is_on_disk(collector) and str(collector.path) in self._skip:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(hookwrapper=True, specname="pytest_make_collect_report")
    def pytest_announce_file(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        announced = _is_on_disk(collector)
        if announced:
            test = listing.names(collector.config, collector.nodeid)
            self._channel.send("collecting", path=str(collector.path), test=test)
        made = yield
        if announced and not made.excinfo:  # SystemExit gets past pytest, and ends the process.
            self._channel.send("collecting")
            if self._check:
                self._check.notice_the_device(collector.nodeid)

    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.reports.append(report)

    def pytest_deselected(self, items: Sized) -> None:
        self.deselected += len(items)

    def uncollected(self) -> Iterator[Message]:
        """A test and its result for each report."""
        for report in self.reports:
            outcome = Outcome()
            outcome.add(report)
            test = listing.names(self._config, report.nodeid or "collection")
            yield {"test": test, "result": outcome.fields(test["id"])}

    def explain(self, test: str, outcome: Outcome) -> None:
        """Give the result of a test that another process collected, and this one did not."""
        for report in self.reports:
            if test.startswith((f"{report.nodeid}::", f"{report.nodeid}/")):
                return outcome.add(report)
        why = "its id varies, or its file crashed here"
        return outcome.worsen("errored", f"this worker's collection lacks the test: {why}")

    def stop(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)


def _is_on_disk(collector: pytest.Collector) -> bool:
    """A file or folder, as opposed to the session or a class."""
    return not isinstance(collector, pytest.Session) and "::" not in collector.nodeid
