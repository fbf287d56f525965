"""A pytest process that collects once, and then forks workers or becomes one."""

import gc
import io
import json
import os
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from .. import channel, tree
from ..channel import WORKER
from . import collecting, compat, coverage
from .forking import ForkCheck, redirect_output
from .options import XDIST_WORKER, Options
from .unwinding import Unwinding
from .worker import Worker

_MARKERS = (
    "ranks(n): rigrun runs the test on n ranks at once",
    "devices(n): rigrun shows the test n devices",
    "alone: rigrun runs nothing else on the test's devices",
    "together(name): rigrun runs the tests of one name in order, in one worker",
)
_FINISH = "pytest_sessionfinish"
_PAGE = 2000


class _Reported(int):
    """The exit status that failed tests gave, as opposed to an equal one that a hook sets."""

    def __or__(self, other: int) -> int:
        """Plugins add their own status with `|`. Zero, or this one again, changes nothing."""
        return self if other is self or not other else int(self) | other

    __ror__ = __or__


class Collector:
    """A pytest plugin that replaces the test loop with obeying the supervisor."""

    def __init__(self, line: channel.Channel, settings: channel.Message) -> None:
        self.options = Options()
        self.collecting = collecting.Collecting(line, settings["skip"])
        self.only_tests_failed = False
        self._line = line
        self._unwinding = Unwinding()
        self._fork_check = ForkCheck([*settings["variables"], XDIST_WORKER])
        # Imports make millions of objects and little garbage, so collect it less often meanwhile.
        self._thresholds = gc.get_threshold()
        gc.set_threshold(100_000)

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in _MARKERS:
            config.addinivalue_line("markers", marker)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.collecting.stop()
        gc.set_threshold(*self._thresholds)
        gc.freeze()  # Or each fork would copy the heap at its first full collection.
        items = collecting.index(session.items)
        objection = self._fork_check.objection(session.config)
        reads = [WORKER if name == XDIST_WORKER else name for name in self._fork_check.reads]
        sizes = Counter(test.partition("::")[0] for test in items)
        self._line.send("collected", objection=objection, reads=sorted(reads), sizes=sizes)
        if order := self._serve(session, items):
            allowance = order["allowance_mib"]
            worker = Worker(session, items, self.collecting, self._line, self._unwinding, allowance)
            session.config.pluginmanager.register(worker)
            worker.work()
        elif not objection:
            compat.run_exit_hooks()
            os._exit(0)  # Each fork has run the closing hooks, which must not run once more here.
        if session.testsfailed:
            self._follow_status(session)
        return True

    def _follow_status(self, session: pytest.Session) -> None:
        """Find out whether a hook fails the session for a reason of its own.

        Hooks get the status as an argument too, which a hook wrapper could not replace.
        """

        def before(hook: str, _plugins: object, arguments: Any) -> None:
            if hook == _FINISH and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
                session.exitstatus = arguments["exitstatus"] = _Reported(session.exitstatus)

        def after(outcome: Any, hook: str, *_: object) -> None:
            if hook == _FINISH and not outcome.excinfo:
                self.only_tests_failed = isinstance(session.exitstatus, _Reported)

        session.config.pluginmanager.add_hookcall_monitoring(before, after)

    def _serve(
        self, session: pytest.Session, items: Mapping[str, pytest.Item]
    ) -> channel.Message | None:
        """Obey the supervisor. In a process that is to be a worker, returns its order."""
        while (command := self._line.receive())["kind"] != "stop":
            if command["kind"] == "list":
                self._list(session.config, items)
                continue
            if command["kind"] == "fork":
                descriptor = self._line.descriptors.popleft()
                if not self._fork_check.fork(tree.Mark(*command["mark"])):
                    os.close(descriptor)
                    continue
                self._line.switch(descriptor)
                self._line.send("alive")
            os.environ.update(command["env"])
            redirect_output(command["log"])
            self.options.become_worker(session.config)
            return command
        return None

    def _list(self, config: pytest.Config, items: Mapping[str, pytest.Item]) -> None:
        tests = [collecting.describe(key, item) for key, item in items.items()]
        for start in range(0, len(tests), _PAGE):
            self._line.send("page", tests=tests[start : start + _PAGE])
        uncollected = list(self.collecting.uncollected())
        root = str(config.rootpath)
        self._line.send(
            "listed", count=len(tests), uncollected=uncollected, root=root, **self.options.taken
        )


def main(args: list[str]) -> int:
    """`args` are the settings as JSON, or "coverage" for the last run, and then pytest's own."""
    settings, *pytest_args = args
    sys.argv = ["pytest", *pytest_args]
    # `python -m pytest` finds the working directory's modules. Put last, they shadow nothing.
    sys.path.append(str(Path.cwd()))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")  # as under pytest's capture
    if settings == "coverage":
        status = pytest.main(pytest_args, [Options(measuring=False), coverage.Merge()])
        return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status

    line = channel.Channel(int(os.environ.pop(channel.VARIABLE)))
    collector = Collector(line, json.loads(settings))
    status = pytest.main(pytest_args, [collector, collector.options, collector.collecting])
    line.close()
    gc.freeze()  # Saves a second of the interpreter's exit, with torch loaded.
    # Failed tests are reported one by one. The supervisor must hear of any other status.
    return 0 if status == pytest.ExitCode.TESTS_FAILED and collector.only_tests_failed else status
