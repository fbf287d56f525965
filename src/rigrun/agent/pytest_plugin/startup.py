"""Take a pytest process from its start to its collection, as the session or as a worker."""

import os
from collections.abc import Callable, Generator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import pytest

from .. import markers, rigrun_option
from ..channel import WORKER, Channel
from ..settings import Settings
from . import code_origin, compat, coverage, listeners, options, relay, xdist_nodes
from .capture import Log
from .fork_check import ForkCheck
from .junit import JUnit
from .project_hooks import read_hooks
from .session import Session


class Startup:
    """A pytest plugin that takes over the options, and opens the session or joins it.

    A process other than the session imports the first conftests at once, since that is slow, and
    then waits for the supervisor. It goes on only when the session has started, as under xdist.
    """

    def __init__(self, channel: Channel, log: Log, settings: Settings) -> None:
        self.options = options.Options(settings)
        self.junit = JUnit(channel)
        self.session: Session | None = None
        self.xdist = False
        """Whether the suite asks for xdist, which is then its reference."""
        self.clean_ups: list[Callable[[], object]] = []
        self._channel, self._log, self._settings = channel, log, settings
        # The variable is set again when tests start. A suite that copies the environment at import
        # would otherwise have read it, and then each worker would need a collector of its own.
        self._worker = int(os.environ.pop(WORKER, "0"))
        self.check = ForkCheck(channel, settings) if settings.fork else None
        self.config: pytest.Config | None = None
        self.inherits_session = False
        """This is a fork of the session's process, whose closing hooks are not for it to run."""
        self._early: Any = None
        """The options, as far as pytest knows them before it loads conftests."""
        self._has_started = False
        self._begin = 0
        self._restore_capture = compat.replace_capture(log)

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        rigrun_option.add_option(parser)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        self._early = early_config.known_args_namespace
        self.options.before_conftests(self._early)
        self._export()
        yield

    def _export(self) -> None:
        """xdist's variables, which a worker's first conftests may read."""
        asked, settings = getattr(self._early, "numprocesses", None), self._settings
        count = asked if isinstance(asked, int) and asked and not settings.fixed else 0
        if not settings.session and (asked or settings.workers > 1):
            uid = getattr(self._early, "testrunuid", None) or settings.uid
            xdist_nodes.export(
                xdist_nodes.workerinput(self._worker, count or settings.workers, uid)
            )

    @property
    def may_be_interrupted(self) -> bool:
        """Whether the next order on the channel would be the answer to what is sent now."""
        return self._settings.leads and bool(self._settings.session or self.config)

    @property
    def may_be_copied(self) -> bool:
        """Whether a fork of this process could now turn into any worker's collector."""
        if not self.config:
            return bool(self._early) and not getattr(self._early, "numprocesses", None)
        if self.xdist:  # It runs the hooks of the start in each worker.
            return self._has_started and not self.session and not read_hooks(self.config).sets_up
        return self._has_started

    def go_on_as(self, worker: int) -> None:
        """In the fork of a copy, which was made in the middle of collection or before it."""
        self._worker = worker
        self._settings = replace(self._settings, session=False, first=False, leads=False)
        self.options.settings = self._settings
        self._export()
        if config := self.config:
            self.inherits_session, self.session = not self.xdist, None
            self.options.in_fork(config)
            self._join(config)
            if self.inherits_session:
                listeners.leave_collection_to_the_session(config)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        self._restore_capture()
        self.options.take(config)
        self._note_clean_ups(config)
        self.config = config
        if not self._settings.session:
            self._join(config)
            options.become_xdists_worker(config.option, asked=self.xdist)
        self._begin = self._log.size()
        yield

    def _join(self, config: pytest.Config) -> None:
        """Wait until the session has started, and become one of its workers."""
        order = self._channel.receive()
        self.xdist = order["xdist"]
        given = self.workerinput(config, self._worker, order["input"])
        xdist_nodes.adopt(config, given)
        if self.check:
            vars(config)["workerinput"] = self.check.watch_workerinput(given)

    def workerinput(self, config: pytest.Config, number: int, packed: str) -> dict[str, Any]:
        """`packed` is from the session. Ranks that start together with it must do without."""
        given = xdist_nodes.workerinput(number, self._settings.workers, self._settings.uid)
        given |= self.options.seeds(config.option)
        given |= coverage.workerinput() if compat.coverage_plugin(config) else {}
        return given | (relay.unpack(packed) if packed else {})

    def _note_clean_ups(self, config: pytest.Config) -> None:
        add = config.add_cleanup

        def add_and_note(clean_up: Callable[[], None]) -> None:
            self.clean_ups.append(clean_up)
            add(clean_up)

        vars(config)["add_cleanup"] = add_and_note

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        if self.config and compat.is_xdists_controller(plugin):
            self.xdist, self._controller = True, _Controller(self.config)
            compat.replace_xdists_controller(manager, self._controller)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        markers.register(config)
        self.junit.install(config, wanted="junit" in self.options.taken)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None, Any, None]:
        started = yield
        config, settings = session.config, self._settings
        compat.trim_terminal(config)
        self._has_started = not settings.session
        if started.excinfo or not settings.session:
            return
        count = 0
        automatic = self.xdist and _leaves_count_to_us(config)
        if self.xdist:
            count = settings.workers if settings.fixed or automatic else _asked(config)
        self.session = Session(session, self._channel, settings, count)
        if self.xdist:
            self._controller.nodemanager = self.session.nodes.manager
        self._channel.send(
            "opened",
            workers=count,
            automatic=automatic,
            inputs=self.session.nodes.set_up() if self.xdist or settings.workers > 1 else [],
            sets_up_once=read_hooks(config).sets_up_once,
            serial=_own_scheduler(config) if self.xdist else "",
            header=(self._begin, self._log.size()),
        )
        self._has_started = True


class _Controller:
    """A pytest plugin that keeps the session from collecting, as xdist's does."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.nodemanager: SimpleNamespace | None = None

    def pytest_collection(self) -> bool:
        return True


def _asked(config: pytest.Config) -> int:
    return sum(int(spec.rpartition("*")[0] or 1) for spec in config.option.tx)


def _leaves_count_to_us(config: pytest.Config) -> bool:
    """xdist counts cores for `-n auto`, and knows nothing of devices. A user's answer is obeyed."""
    hooks = code_origin.implementations(config, ["pytest_xdist_auto_num_workers"])
    answered = any(map(code_origin.is_project_hook, hooks))
    answered |= bool(os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS") or config.option.maxprocesses)
    return config.known_args_namespace.numprocesses in ("auto", "logical") and not answered


def _own_scheduler(config: pytest.Config) -> str:
    for each in config.hook.pytest_xdist_make_scheduler.get_hookimpls():
        return f"{each.plugin_name} schedules xdist's workers itself; use xdist_group instead"
    return ""
