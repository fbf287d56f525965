"""Run tests as the supervisor hands them out."""

import copy
import os
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Mapping
from typing import Any

import pytest

from ..channel import Channel
from . import accelerator, compat, listeners
from .capture import Log
from .collecting import Collecting
from .junit import JUnit
from .memory_use import Growth, MemoryUse
from .outcome import Outcome
from .relay import Recorder
from .timeout_handler import TimeoutHandler

# Quick tests come in batches. One that lasts longer than this is dropped, so that the
# supervisor can give the rest to idle workers.
_BATCH_SECONDS = 0.1
_OUTCOME_EXCEPTIONS = (Exception, pytest.skip.Exception, pytest.fail.Exception)
"""What pytest expects of a fixture. Any other, such as SystemExit, leaves it half set up."""

_WITHIN_A_TEST = {"runtest", "pytest_fixture_setup", "teardown_exact"}
"""pytest's functions that call a test and its fixtures."""

_clock, _getpid = time.monotonic, os.getpid  # Bound early: tests patch them.


class Worker:
    """A pytest plugin that asks the supervisor for tests, runs them, and sends their results.

    pytest must know the next test to tear down the right fixtures. Asking for it up front would
    leave it waiting behind a long test, so the worker asks at the last moment, in teardown.
    """

    def __init__(
        self,
        session: pytest.Session,
        items: Mapping[str, pytest.Item],
        collecting: Collecting,
        channel: Channel,
        timeout: TimeoutHandler,
        log: Log,
        recorder: Recorder,
        junit: JUnit,
    ) -> None:
        self._session = session
        self._items = items
        self._collecting = collecting
        self._channel = channel
        self._timeout = timeout
        self._log = log
        self._recorder = recorder
        self._junit = junit
        self._queue: deque[str] = deque()
        self._renewals: dict[pytest.Item, Callable[[], None]] = {}
        self._batch_ends = 0.0
        self._lockstep = False
        """It is one of several ranks, which get their tests one at a time and together."""
        self._asked = False
        """Whether the running test's successor has been settled."""
        self._dismissed = False
        self._damaged = False
        """The process is in a state in which it can run no more tests."""
        self._test = ""
        self._outcome = Outcome()
        self._output_starts = self._output_ends = 0
        self._stop = ""
        """Why the whole run must stop."""
        # The project's wrappers of a whole test may act on `nextitem`, so they get the true one.
        self._asks_early = listeners.wants_nextitem(session.config)
        compat.remember_locations()
        compat.choose_nextitem(session.config, self._next_item)
        compat.wrap_shared_teardown(session, self._tear_down_shared)

    @property
    def _spent(self) -> bool:
        return self._damaged or self._timeout.fired

    def work(self, allowance_mib: int, *, repeats: bool) -> None:
        self._growth, self._dismissed = Growth(allowance_mib), False
        self._memory = MemoryUse(self._growth)
        try:
            while not (self._dismissed or self._spent) and (self._queue or self._ask(idle=True)):
                test = self._queue.popleft()
                if repeats and (item := self._items.get(test)):
                    self._renew(item)
                self._run(test)
        finally:
            self._test = ""
        # This does nothing, unless the worker was dismissed after its last test's teardown.
        compat.tear_down_for(self._session, None)
        self._channel.send("leaving", tuning_seconds=compat.seconds_tuning())

    def _renew(self, item: pytest.Item) -> None:
        """Take from a test whatever an earlier run in this process has left on it."""
        if item in self._renewals:
            self._renewals[item]()
        else:
            self._renewals[item] = compat.remember(item)

    def _ask(self, *, idle: bool) -> bool:
        self._channel.send("want", idle=idle)
        reply = self._channel.receive()
        self._queue = deque(reply.get("tests", ()))
        self._batch_ends = _clock() + _BATCH_SECONDS
        self._dismissed = not self._queue
        self._lockstep = "port" in reply
        if self._lockstep and idle and not accelerator.process_group_is_up():
            os.environ["MASTER_PORT"] = str(reply["port"])
        return bool(self._queue)

    def _next_item(self, guess: pytest.Item | None) -> pytest.Item | None:
        if self._spent or self._session.shouldfail or self._session.shouldstop:
            return None
        if not (self._test and self._channel.ours):
            return guess
        if not self._asked and (not self._queue or _clock() > self._batch_ends):
            self._ask(idle=False)
        self._asked = True
        item = self._items.get(self._queue[0]) if self._queue else None
        # pytest would not tear down a test that is its own successor.
        return copy.copy(item) if item and self._queue[0] == self._test else item

    def _tear_down_shared(self, finish: Callable[[], None]) -> None:
        """Earlier tests used this fixture too, so its fault may not be this test's."""
        __tracebackhide__ = True
        if not self._test:
            return finish()
        self._channel.send("sharedteardown", running=True)  # in case it crashes or hangs
        try:
            finish()
        except BaseException as error:
            self._outcome.phase = "shared-teardown"
            self._stop_if_exit(error)
            raise
        finally:
            self._channel.send("sharedteardown", running=False)

    def _run(self, test: str) -> None:
        self._test, self._outcome, self._asked = test, Outcome(), False
        outcome = self._outcome
        failures = self._session.testsfailed
        self._recorder.start()
        self._output_starts = self._output_ends = self._log.size()
        self._channel.send("start", test=test, offset=self._output_starts)
        if item := self._items.get(test):
            self._protocol(item)
        else:
            self._collecting.explain(test, outcome)
        if not outcome.outcome:
            outcome.worsen("errored", "pytest reported no outcome for the test")
        if fatal := accelerator.fatal_error():
            outcome.worsen("failed", f"the test left the device unusable: {fatal}")
            outcome.outcome = "failed"  # If teardown failed too, the device is why.
            self._damaged = True
        if self._session.testsfailed > failures and not outcome.bad:
            self._channel.send("counted", test=test)
        leaks = self._growth.leaks()
        output = self._output_starts, self._output_ends
        result = outcome.fields(test) | self._memory.measure() | {"pid": _getpid()}
        events = self._recorder.stop()
        if outcome.details or not outcome.bad:  # Otherwise the reports do not show the fault.
            result["events"] = events
        if fatal:
            result["device_fault"] = True
        if self._junit.attributes:
            result["attributes"], self._junit.attributes = self._junit.attributes, {}
        if stop := self._stop or self._session.shouldfail or self._session.shouldstop:
            result["stop"] = str(stop)
        self._channel.send("result", **result, output=output, spent=self._spent, leaks=leaks)
        if outcome.details and not self._timeout.fired:
            # Reports keep only the head and tail of a traceback, and the log has all of it.
            heading = f"\n{outcome.outcome.upper()} {test}"
            self._log.write("\n\n".join([heading, *outcome.details, ""]))
        if outcome.bad or leaks or stop or self._lockstep:
            self._queue.clear()  # The supervisor may now want this worker to stop.

    def _protocol(self, item: pytest.Item) -> None:
        streams = sys.stdout, sys.stderr
        # Other plugins get a guess at the next test. The real one is known only at teardown.
        guess = self._items.get(self._queue[0]) if self._queue else None
        try:
            # This does nothing, unless the plan changed after the last teardown.
            compat.tear_down_for(self._session, item)
            nextitem = self._next_item(guess) if self._asks_early else guess
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        except BaseException as error:  # pytest.exit() and KeyboardInterrupt get past pytest.
            frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            if not any(frame.f_code.co_name in _WITHIN_A_TEST for frame in frames):
                self._stop_if_exit(error)
            self._outcome.worsen("errored", f"ended the session with {error!r}")
            self._damaged = True
            if self._channel.ours:
                self._tear_down_all()
            self._output_ends = self._log.size()
        if not self._channel.ours:
            os._exit(0)  # A test forked, and the child came back.
        sys.stdout, sys.stderr = streams

    def _stop_if_exit(self, error: BaseException) -> None:
        """`pytest.exit()` from a hook or a shared fixture would come again for every test."""
        if isinstance(error, pytest.exit.Exception):
            self._stop = f"pytest.exit: {error.msg}"

    def _tear_down_all(self) -> None:
        """Now, and not at exit, where a shared fixture's error would belong to no test."""
        try:
            compat.tear_down_for(self._session, None)
        except BaseException:
            self._log.write(traceback.format_exc())

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logstart(self) -> None:
        if self._test:
            self._output_starts = self._log.size()  # after the name that `pytest -v` prints

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        made = yield
        if made.excinfo and not isinstance(made.excinfo[1], _OUTCOME_EXCEPTIONS):
            self._damaged = True
        if made.excinfo and fixturedef.scope != "function":
            self._stop_if_exit(made.excinfo[1])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: "pytest.CallInfo[None]") -> None:
        if call.excinfo:
            self._outcome.notice(call.excinfo.value)
            if call.when == "teardown" and not isinstance(call.excinfo.value, _OUTCOME_EXCEPTIONS):
                self._damaged = True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._test:  # The session is replaying another worker's.
            return
        before = self._outcome.outcome
        self._outcome.add(report)
        if report.when == "teardown":
            self._output_ends = self._log.size()
        elif self._outcome.outcome not in (before, "passed", ""):
            # Sent before teardown, which may wait for ever for ranks that are still in the test.
            self._channel.send("result", **self._outcome.fields(self._test), final=False)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, None]:
        """Keep pytest's progress dots out of the tests' output."""
        status = yield
        if self._test and not status.excinfo and status.get_result():
            status.force_result((status.get_result()[0], "", ""))
