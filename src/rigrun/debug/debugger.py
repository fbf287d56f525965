"""A supervisor that runs one test at a time, on the terminal."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from rigrun.agent.attach import Output
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import UsageError
from rigrun.config.schema import Suite
from rigrun.debug import info_options
from rigrun.debug.session import ORDINARY_STATUSES, Session
from rigrun.debug.terminal import Terminal, modes_restored
from rigrun.devices.leases import Lease
from rigrun.model.case import Test
from rigrun.model.problem import Problem
from rigrun.plan import selection
from rigrun.process.mailbox import Process
from rigrun.runners import RUNNERS
from rigrun.runners.base import Collection, Runner
from rigrun.runners.context import Context
from rigrun.runners.pytest.runner import USAGE_ERROR
from rigrun.schedule.capacity import Known
from rigrun.schedule.jobs import Needs, needs_of, too_few
from rigrun.schedule.scheduler import Capacity
from rigrun.supervisor.single import SingleWorker, only_worker


@dataclass
class _OnTerminal(Context):
    """Makes a ctest, gtest or command runner start its tests on the terminal."""

    terminal: Terminal | None = None
    """None while the runner lists its tests."""

    def spawn(
        self, argv: Sequence[str], env: Mapping[str, str], name: str, **options: Any
    ) -> Process:
        if self.terminal:
            suite = self.cell.suite
            output: Output = "terminal" if suite.command and not suite.expect else "both"
            argv = self.terminal.attach(argv, int(env.get("RANK", 0)), output)
        return super().spawn(argv, env, name, **options)

    def test_deadline(self, test: Test) -> Deadline:
        return Deadline.after(self.cell.flags.timeout)


class Debugger(SingleWorker):
    """pytest runs as plain pytest. The other runners run as ever, with their output shown."""

    _terminal: Terminal
    _selected: bool
    _waiting: list[Test]
    """The selected tests that have not begun."""

    @property
    def _question(self) -> info_options.Subject | None:
        return info_options.subject(self.cell.suite, self.cell.flags.args)

    def run(self) -> None:
        with modes_restored():
            super().run()

    def _lease(self, least: int) -> AbstractContextManager[Lease]:
        if self._question == "pytest":  # `--help` is not worth waiting for a device.
            return Lease(self.cell.inventory.devices)
        return super()._lease(least)

    def _capacity(self, suite: Suite, context: Context, known: Known) -> Capacity:
        return Capacity(max(1, len(context.devices)), share=1, workers=1)

    def _select(self, context: Context, found: Collection) -> list[Test]:
        tests = super()._select(context, found)
        if isinstance(context, _OnTerminal):
            context.terminal = self._terminal
        return tests

    async def _test(self, context: Context, runner: Runner, room: Capacity) -> None:
        self._terminal = Terminal(self.cell)
        async with self._terminal.lent():
            if self.cell.suite.pytest is None:
                context = _OnTerminal(**vars(context))
                await super()._test(context, RUNNERS[self.cell.suite.runner](context), room)
            else:
                if not self._question:
                    await self._check_devices(context)
                await self._run_pytest(context)

    async def _run_pytest(self, context: Context) -> None:
        """One session, and more for tests that need other ranks or devices, or after a fault."""
        self._selected, self._waiting = False, []
        needs = self._needs(context, None)
        while True:
            choose = partial(self._choose, context, needs)
            session = Session(context, self._terminal, only_worker(needs), choose)
            await session.run(only_rank_0_prints=bool(self._question))
            if self._terminal.interrupted_at or not self._ended_well(session):
                return
            self._waiting = [test for test in self._waiting if test.id not in session.begun]
            if session.halted or not self._waiting or (session.chosen and not session.begun):
                return
            needs = self._needs(context, self._waiting[0])

    def _needs(self, context: Context, test: Test | None) -> Needs:
        available = len(self.cell.inventory.devices if test else context.devices)
        needs = needs_of(self.cell.suite, available, test)
        return Needs(needs.devices, needs.ranks)

    def _choose(self, context: Context, needs: Needs, found: Collection) -> list[Test]:
        """The tests for a session that has these ranks and devices."""
        if self._question == "collection":
            return selection.select(
                self.cell, found.tests, found.cases, self.history, found.root
            ).tests
        if not self._selected:
            self._selected = True
            for test in self._select(context, found):
                wanted, leased = self._needs(context, test), len(context.devices)
                if leased and wanted.devices > leased:
                    self.emit(test.not_run(too_few(wanted, len(self.cell.inventory.devices))))
                else:
                    self._waiting.append(test)
        tests = [test for test in self._waiting if self._needs(context, test) == needs]
        if self.cell.suite.isolate == "file":
            return [test for test in tests if test.file == tests[0].file]
        return tests[:1] if self.cell.suite.isolate == "test" else tests

    def _ended_well(self, session: Session) -> bool:
        """Report an exit status that no test accounts for."""
        for process in session.unexplained:
            assert process.exit is not None
            status = process.exit.status
            if status == USAGE_ERROR:
                raise UsageError("pytest refused its arguments")
            own_failure = status == 1 and not session.saw_failure and session.chosen != {}
            if own_failure or status not in ORDINARY_STATUSES:
                self.emit(Problem(f"pytest {process.fate}"))
                return False
        return True
