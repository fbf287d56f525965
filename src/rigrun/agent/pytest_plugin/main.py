"""A pytest process that collects once, and then forks workers, works itself, or only listens."""

import atexit
import gc
import io
import json
import os
import sys
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import pytest

from .. import process_tree
from ..channel import DESCRIPTOR, WORKER, Channel, Message
from ..settings import Settings
from . import (
    accelerator,
    collecting,
    compat,
    coverage,
    descriptors,
    forking,
    id_matching,
    listeners,
    listing,
    options,
    placement,
    relay,
    xdist_nodes,
)
from .capture import Log
from .clean_points import CleanPoints
from .exit_status import ExitStatus
from .plugin_state import PluginState
from .project_hooks import ProjectHooks, read_hooks
from .random_generators import RandomGenerators
from .startup import Startup
from .timeout_handler import TimeoutHandler
from .worker import Worker

_PAGE = 2000
_FEED_SECONDS = 0.05


class Collector:
    """A pytest plugin whose test loop obeys the supervisor's orders.

    `Startup` and `Collecting` take the process to the end of collection. It then says what it has
    found, and is told to `list` its tests, to `fork` a worker, to `work` itself, or to `finish`.
    If it holds the session, it replays the workers' results while it waits for an order.
    """

    def __init__(self, channel: Channel, settings: Settings) -> None:
        self._status = ExitStatus()
        self._channel, self._settings = channel, settings
        self._log = Log()
        self._timeout = TimeoutHandler()
        self._recorder = relay.Recorder()
        self._startup = startup = Startup(channel, self._log, settings)
        left_out = json.loads(Path(settings.trial).read_text()) if settings.trial else []
        skip = [*settings.skip, *left_out]
        self._collecting = collecting.Collecting(channel, skip, check := startup.check)
        self._generators = RandomGenerators(check.imports) if check else None
        if check and self._generators:
            go_on = self._continue_from_copy
            check.on_risk = CleanPoints(channel, startup, check, self._generators, go_on).on_risk
        self.plugins = [self, self._startup, self._collecting, self._recorder]
        self._items: dict[str, pytest.Item] | None = None
        self._hooks = ProjectHooks()
        self._plugin_state: PluginState | None = None
        self._worker: Worker | None = None
        self._variables: set[str] = set()
        self._collection_output = (0, 0)
        """Where pytest's report of the collection is in the log."""
        self._collection_events = ""
        """The collection's own reports and warnings."""
        self._buffers: list[io.IOBase] = []
        # Python flushes unclosed files when it frees them, but `gc.freeze` keeps them alive.
        atexit.register(lambda: descriptors.flush(self._buffers + descriptors.buffered_outputs()))
        self._listed = self._has_forked = False
        self._recorder.start()
        # Imports make millions of objects and little garbage, so collect it less often meanwhile.
        self._thresholds = gc.get_threshold()
        if settings.fork:
            gc.set_threshold(100_000)

    def _continue_from_copy(self, order: Message) -> None:
        """In the fork of a copy: collect the rest, for the worker that the order names."""
        os.environ.update({name: value for name, value in order["env"].items() if name != WORKER})
        self._log.move(order["log"])
        self._startup.go_on_as(int(order["env"][WORKER]))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self) -> Generator[None]:
        start = self._log.size()
        yield
        self._collection_output = start, self._log.size()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> None:
        if self._items is None:
            raise pytest.UsageError("a plugin's pytest_runtestloop runs the tests; turn it off")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._session, self._items = session, listing.index(getattr(session, "items", ()))
        self._announce(session.config, self._items)
        try:
            while self._obey(self._receive()):
                pass
        except KeyboardInterrupt:
            if self._startup.session:  # The run is cancelled, and plugins keep what has run.
                self._startup.session.catch_up()
            raise
        self._status.follow(session)
        return True

    def own_status(self, status: int) -> int:
        """xdist heeds a worker's status only if that says that its session broke."""
        broken = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)
        worker = self._startup.xdist and not self._startup.session and self._items is not None
        return 0 if worker and status not in broken else self._status.own(status)

    def _announce(self, config: pytest.Config, items: dict[str, pytest.Item]) -> None:
        startup, settings = self._startup, self._settings
        self._collecting.stop()
        self._collection_events = self._recorder.stop()
        if startup.session:
            startup.session.items = items
        if self._generators:
            self._generators.before_fork()
        # An objection is shown after the word "because".
        objection = startup.check.objection(config) if startup.check else "of --fork never"
        self._hooks = found = read_hooks(config, list(items.values()), startup.clean_ups)
        if startup.xdist and found.sets_up:
            objection = objection or f"xdist runs {found.sets_up} in each worker"
        self._plugin_state = None if startup.xdist else PluginState(config)
        self._buffers = [] if objection else descriptors.buffered_outputs()
        startup.options.share_log_file(config)
        if not (objection or found.needs_tests):
            gc.freeze()  # A fork needs this anyway, and now it spares a full garbage collection.
        gc.set_threshold(*self._thresholds)
        self._channel.send(
            "collected",
            objection=objection,
            reads=sorted(startup.check.reads if startup.check else settings.variables),
            sizes=Counter(test.partition("::")[0] for test in items),
            failed=[report.nodeid for report in self._collecting.reports if report.failed],
            needs_tests=found.needs_tests,
            sets_up_once=found.sets_up_once,
            has_hooks=bool(found.sets_up or found.listens),
            brief=not found.listens and listeners.only_pytest_listens(config),
            output=self._collection_output,
            jax="jax" in sys.modules,
        )

    def _receive(self) -> Message:
        """The next order. Until it comes, the session follows the results."""
        while self._startup.session and not self._channel.ready(_FEED_SECONDS):
            self._startup.session.catch_up(self._channel.ready)
            if self._has_forked:
                gc.freeze()  # Plugins keep every report, which slows the garbage collector.
        return self._channel.receive()

    def _obey(self, order: Message) -> bool:
        """False when it is time for the closing hooks."""
        config, session = self._session.config, self._startup.session
        if order["kind"] == "list":
            self._list(config, first=order["first"])
        elif order["kind"] == "fork":
            return self._fork(config, order)
        elif order["kind"] == "work" and self._startup.inherits_session:
            self._work_and_leave(config, order)
        elif order["kind"] == "work":
            self._work(config, order, apart=not session)
            if session and not self._timeout.fired:
                xdist_nodes.disown(config)
                accelerator.release_memory()
                return True
            self._close(config, last=False)
            return False
        elif order["kind"] == "finish":
            if (self._startup.xdist and not session) or self._startup.inherits_session:
                compat.run_exit_hooks()
                os._exit(0)  # Each of its forks has run the closing hooks, as a worker does.
            self._close(config, last=order["last"], log=order["log"])
            return False
        return True

    def _list(self, config: pytest.Config, *, first: bool) -> None:
        """The `first` list is the selection. Another tells what more devices would add to it."""
        if first:
            id_matching.publish(self._items or {})
            self._listed = True
        self._match()
        items, xdist = self._items or {}, self._startup.xdist
        tests = listing.describe(config, items, in_session=first and not xdist)
        for start in range(0, len(tests), _PAGE):
            self._channel.send("page", tests=tests[start : start + _PAGE])
        self._channel.send(
            "listed",
            count=len(tests),
            uncollected=list(self._collecting.uncollected()),
            root=str(config.rootpath),
            deselected=self._collecting.deselected,
            serial=placement.serial(config, items),
            events=self._collection_events if xdist else "",
            **self._startup.options.taken,
        )

    def _fork(self, config: pytest.Config, order: Message) -> bool:
        self._match()
        descriptors.flush(self._buffers)
        self._has_forked = True
        if not forking.fork(self._channel, process_tree.Mark(*order["mark"])):
            return True
        self._startup.session = None
        self._startup.options.in_fork(config)
        if self._generators:
            self._generators.after_fork()
        if self._startup.xdist:
            self._work(config, order, apart=True)
            return False
        return self._work_and_leave(config, order)

    def _work_and_leave(self, config: pytest.Config, order: Message) -> NoReturn:
        """In a fork of the session, which runs none of its closing hooks."""
        status, inherited = int(pytest.ExitCode.INTERRUPTED), config.pluginmanager.get_plugins()
        try:
            with ExitStack() as clean_ups:  # The session's own are not for a fork to run.
                vars(config)["add_cleanup"] = clean_ups.callback
                self._work(config, order, apart=True)
                closed = listeners.close_all_but(inherited, self._session)
            if self._settings.trial:  # The interpreter's own exit would be most of a trial's time.
                compat.run_exit_hooks()
                os._exit(0)
            compat.report_stray_exceptions(config)
            status = closed
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            coverage.save(config)
            forking.leave(status)

    def _match(self) -> None:
        """Give the items the ids that they have in the selection, once."""
        if not self._listed:
            self._items, self._listed = id_matching.match(self._items or {}), True
            if self._startup.session:
                self._startup.session.items = self._items

    def _work(self, config: pytest.Config, order: Message, *, apart: bool) -> None:
        """Run tests until the supervisor has no more. `apart` is False in the session."""
        self._match()
        if session := self._startup.session:
            session.catch_up()
        for name in {*self._variables, *order["unset"]} - order["env"].keys():
            os.environ.pop(name, None)
        self._variables = set(order["env"])
        os.environ.update(order["env"])
        self._log.move(order["log"])
        if self._startup.check:
            self._startup.check.device_queries.catch_up(order["env"])
        self._recorder.brief = order["brief"]
        if order["input"] is not None:
            number = int(order["env"][WORKER])
            xdist_nodes.adopt(config, self._startup.workerinput(config, number, order["input"]))
        if apart and not self._startup.xdist:
            listeners.leave_results_to_the_session(config)
        if not self._worker:
            self._worker = Worker(
                self._session,
                self._items or {},
                self._collecting,
                self._channel,
                self._timeout,
                self._log,
                self._recorder,
                self._startup.junit,
            )
            config.pluginmanager.register(self._worker)
        self._worker.work(order["allowance_mib"], repeats=order["repeats"])
        if self._plugin_state and apart:
            for plugin in set(self._plugin_state.grown()):
                self._channel.send("pluginstategrew", plugin=plugin)

    def _close(self, config: pytest.Config, *, last: bool, log: str = "") -> None:
        """Prepare for the closing hooks. Only the `last` session's are the run's."""
        session = self._startup.session
        if session and last:
            session.catch_up(progress=self._collecting.show_progress)
        if log:
            self._log.move(log)
        if (session and last) or (self._startup.xdist and not session):
            return
        if session:
            coverage.save(config)
        ranks = "RANK" in self._variables or self._hooks.closes_in_each
        listeners.leave_reports_to_the_session(config, projects_too=not (session or ranks))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        if self._startup.inherits_session:  # It was interrupted, or failed, before it could work.
            forking.leave(exitstatus)
        yield
        if self._startup.session:
            self._startup.session.tell_if_stopped()
        elif given := vars(session.config).get("workerinput"):
            output = vars(session.config)["workeroutput"]
            output.update(exitstatus=int(exitstatus), shouldfail=False, shouldstop=False)
            number = int(given["workerid"].removeprefix("gw"))
            self._channel.send("done", worker=number, output=relay.pack(output))

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        """pytest and Python collect garbage many more times now: seconds, with torch loaded."""
        gc.collect()
        gc.freeze()


def main(args: list[str]) -> int:
    """`args` are the settings as JSON, and then pytest's own."""
    settings, *pytest_args = args
    options.pose_as_pytest(pytest_args)
    channel = Channel(int(os.environ.pop(DESCRIPTOR)))
    collector = Collector(channel, Settings(**json.loads(settings)))
    status = pytest.main(pytest_args, collector.plugins)
    channel.close()
    return collector.own_status(status)
