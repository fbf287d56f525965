"""Run tests as the supervisor hands them out."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from typing import Any

import pytest

from .. import accelerator
from ..channel import Channel
from .collecting import Collecting
from .outcome import Outcome

# Quick tests come in batches. One that lasts longer than this is dropped, so that the
# supervisor can give the rest to idle workers.
_BATCH_SECONDS = 0.1

_clock, _fstat = time.monotonic, os.fstat  # Bound early: tests patch them.


class Worker:
    """A pytest plugin.

    pytest must know the next test to tear down the right fixtures. Asking for it up front would
    leave it waiting behind a long test, so the worker asks at the last moment, in teardown.
    """

    def __init__(
        self,
        session: pytest.Session,
        items: Mapping[str, pytest.Item],
        collecting: Collecting,
        channel: Channel,
    ) -> None:
        self._items = items
        self._collecting = collecting
        self._channel = channel
        self._log = os.dup(1)
        self._queue: deque[str] = deque()
        self._batch_ends = 0.0
        self._lockstep = False
        self._asked = False
        self._dismissed = False
        self._spent = False
        self._test = ""
        self._outcome = Outcome()
        self._output_starts = self._output_ends = 0
        self._tear_down: Callable[[pytest.Item | None], None] = session._setupstate.teardown_exact
        session._setupstate.teardown_exact = self._tear_down_for_next  # type: ignore[method-assign]

    def work(self) -> None:
        try:
            while not (self._dismissed or self._spent) and (self._queue or self._ask(idle=True)):
                self._run(self._queue.popleft())
        finally:
            self._test = ""
        self._channel.send("leaving", peak_mib=accelerator.peak_mib())

    def _ask(self, *, idle: bool) -> bool:
        self._channel.send("want", idle=idle)
        reply = self._channel.receive()
        self._queue = deque(reply["tests"])
        self._batch_ends = _clock() + _BATCH_SECONDS
        self._dismissed = not self._queue
        self._lockstep = "port" in reply
        if self._lockstep and idle and not accelerator.process_group_is_up():
            os.environ["MASTER_PORT"] = str(reply["port"])
        return bool(self._queue)

    def _tear_down_for_next(self, nextitem: pytest.Item | None) -> None:
        if self._test and self._channel.ours:
            if not self._asked and (not self._queue or _clock() > self._batch_ends):
                self._ask(idle=False)
            self._asked = True
            nextitem = self._items.get(self._queue[0]) if self._queue else None
        self._tear_down(nextitem)

    def _run(self, test: str) -> None:
        self._test, self._outcome, self._asked = test, Outcome(), False
        outcome = self._outcome
        self._output_starts = self._output_ends = self._offset()
        self._channel.send("start", test=test, offset=self._output_starts)
        if item := self._items.get(test):
            self._protocol(item)
        else:
            self._collecting.explain(test, outcome)
        if not outcome.outcome:
            outcome.worsen("errored", "pytest reported no outcome for the test")
        if poison := accelerator.poison():
            outcome.worsen("failed", f"the test left the device unusable: {poison}")
            outcome.outcome = "failed"  # If teardown failed too, the poison is why.
            self._spent = True
        result = outcome.fields(test)
        output = self._output_starts, self._output_ends
        self._channel.send("result", **result, output=output, spent=self._spent)
        if outcome.bad or self._lockstep:
            self._queue.clear()  # The supervisor may have changed its mind.

    def _protocol(self, item: pytest.Item) -> None:
        streams = sys.stdout, sys.stderr
        # Plugins get a guess at the next test. The real one is known only at teardown.
        guess = self._items.get(self._queue[0]) if self._queue else None
        try:
            self._tear_down(item)  # Does nothing, unless the plan changed after the last teardown.
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=guess)
        except BaseException as error:  # pytest.exit() and KeyboardInterrupt get past pytest.
            self._outcome.worsen("errored", f"ended the session with {error!r}")
            self._output_ends, self._spent = self._offset(), True
        if not self._channel.ours:
            os._exit(0)  # A test forked, and the child came back.
        sys.stdout, sys.stderr = streams

    def _offset(self) -> int:
        return _fstat(self._log).st_size

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logstart(self) -> None:
        self._output_starts = self._offset()  # after the file name that pytest prints

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        before = self._outcome.outcome
        self._outcome.add(report)
        if report.when == "teardown":
            self._output_ends = self._offset()
        elif self._outcome.outcome not in (before, "passed", ""):
            # Said at once: teardown may never end, if it waits for ranks that wait for us.
            self._channel.send("result", **self._outcome.fields(self._test), final=False)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, None]:
        """Keep pytest's progress dots out of the tests' output."""
        status = yield
        if self._test and not status.excinfo and status.get_result():
            status.force_result((status.get_result()[0], "", ""))
