"""The run's one pytest session. Its plugins hear of every test, in whatever process it ran.

The supervisor has each result added to a file, the feed, and the session replays it from there.
If the session's process dies, its successor reads the feed from the start.
"""

import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from ..channel import FEED, SCRATCH, Channel, Message
from ..settings import Settings
from . import compat, listeners, relay
from .xdist_nodes import Nodes

_loads = json.JSONDecoder().decode  # Bound early: tests patch json's functions.


class Session:
    """Reads the feed, and calls pytest's hooks for each entry as if the test had run here.

    Under `-n` its process is xdist's controller, and collects nothing. Otherwise it is a collector.
    """

    def __init__(self, session: pytest.Session, channel: Channel, settings: Settings, asked: int):
        """`asked` is how many workers the suite's own options ask xdist for, or zero."""
        config = session.config
        uid = getattr(config.option, "testrunuid", None) or settings.uid
        self.nodes = Nodes(config, asked or settings.workers, uid, asked=bool(asked))
        self.items: Mapping[str, pytest.Item] = {}
        self._session, self._channel, self._settings = session, channel, settings
        self._controls = bool(asked)
        self._feed = Path(os.environ[SCRATCH], FEED)
        self._offset = 0
        self._hooks: dict[object, Callable[[str], Any]] = {}
        self._stopped = False

    def catch_up(
        self,
        interrupted: Callable[[], bool] = lambda: False,
        progress: Callable[[], object] = lambda: None,
    ) -> None:
        """Replay what is new in the feed, or until `interrupted` says that an order is waiting."""
        if not self._feed.exists() or self._feed.stat().st_size == self._offset:
            return
        with self._feed.open("rb") as feed, compat.buffering_the_terminal(self._session.config):
            feed.seek(self._offset)
            while (line := feed.readline()).endswith(b"\n") and not interrupted():
                self._offset += len(line)
                entry = _loads(line.decode())
                getattr(self, f"_on_{entry.pop('kind')}")(**entry)
                progress()
        self.tell_if_stopped()

    def tell_if_stopped(self) -> None:
        if not self._stopped and (why := self._session.shouldfail or self._session.shouldstop):
            self._stopped = True
            self._channel.send("stop", why=str(why))

    def _on_selected(self, tests: list[str], events: str) -> None:
        """Plugins must not take a test that a list or a shard left out for one that is to run."""
        session, chosen = self._session, set(tests)
        self.nodes.tests, session.testscollected = tests, len(tests)
        # xdist passes on a broken file once, but a warning from each worker's collection.
        if self._controls and events:
            for number in range(len(self.nodes)):
                heard = relay.unpack(events)
                if number:
                    heard = [event for event in heard if event[0] == "warning_recorded"]
                relay.replay(heard, session.config, self._hook_for(None), None, {})
        if left_out := [item for key, item in self.items.items() if key not in chosen]:
            session.items[:] = [item for key, item in self.items.items() if key in chosen]
            session.config.hook.pytest_deselected(items=left_out)

    def _on_uncollected(self, test: str, failure: str) -> None:
        report = pytest.CollectReport(test, "failed", failure, [])
        self._session.config.hook.pytest_collectreport(report=report)

    def _on_up(self, worker: int) -> None:
        self.nodes.up(worker)

    def _on_down(self, worker: int, output: str, error: str) -> None:
        self.nodes.down(worker, output, error)

    def _on_test(
        self, test: str, worker: int, pid: int, events: str, failure: str, bad: bool
    ) -> None:
        """`failure` is a fault that the reports do not show. `bad` is rigrun's verdict."""
        item, config = self.items.get(test), self._session.config
        nodeid, hook_for = item.nodeid if item else test, self._hook_for(item)
        extras: Message = {}
        if self._controls:
            node = self.nodes[worker]
            extras = {"node": node, "worker_id": node.gateway.id, "item_index": test}
            extras["testrun_uid"] = node.workerinput["testrunuid"]
        ran_here = pid == os.getpid()
        if failure:
            report = relay.report_on(nodeid, "failed", failure)
            report.location = item.location if item else report.location
            vars(report).update(extras)
            self.nodes.crashed(report)
            _tell_of(report, hook_for, whole=not ran_here)
        elif not ran_here:
            failures = self._session.testsfailed
            relay.replay(relay.events_in(events), config, hook_for, nodeid, extras)
            if self._session.testsfailed > failures and not bad:
                self._channel.send("counted", test=test)

    def _on_recalled(
        self, test: str, outcome: str, message: str, seconds: float, xfail: bool
    ) -> None:
        """Of a test from before the run was interrupted, only its verdict is left to tell."""
        item, outcome = self.items.get(test), outcome.replace("errored", "failed")
        report = relay.report_on(item.nodeid if item else test, outcome, message)
        report.location, report.duration = item.location if item else report.location, seconds
        if outcome != "failed":
            report.longrepr = (report.location[0], 0, message) if outcome == "skipped" else None
        if xfail:
            report.wasxfail = message
        if self._controls:
            vars(report).update(node=self.nodes[0], worker_id=self.nodes[0].gateway.id)
        _tell_of(report, self._hook_for(item), whole=True)

    def _hook_for(self, item: pytest.Item | None) -> Callable[[str], Any]:
        """A conftest hears only of the tests in its folder. Under xdist it hears of all."""
        key = item and item.path
        if key not in self._hooks:
            config, callers = self._session.config, {}
            proxy = item.ihook if item else config.hook

            def hook_for(name: str) -> Any:
                if name not in callers:
                    callers[name] = getattr(proxy, name)
                    if name in listeners.AROUND_A_TEST and not self._controls:
                        in_worker = listeners.project_plugins(config, [name])
                        callers[name] = config.pluginmanager.subset_hook_caller(name, in_worker)
                return callers[name]

            self._hooks[key] = hook_for
        return self._hooks[key]


def _tell_of(call: pytest.TestReport, hook_for: Callable[[str], Any], *, whole: bool) -> None:
    """`whole` adds reports on a set-up and a teardown, without which many plugins drop a test."""
    tell = hook_for("pytest_runtest_logreport")
    if not whole:
        tell(report=call)
        return
    passed = partial(compat.passed_like, call)
    hook_for("pytest_runtest_logstart")(nodeid=call.nodeid, location=call.location)
    for report in (passed("setup"), call, passed("teardown")):
        tell(report=report)
    hook_for("pytest_runtest_logfinish")(nodeid=call.nodeid, location=call.location)
