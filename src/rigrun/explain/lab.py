"""Collect a cell once, and then run any of its tests in any order, each time in a new worker.

Where the suite can be forked, a trial costs a fork. Experiments are plain functions. They run in a
thread, while the supervisor's event loop follows the workers as it does in a run.
"""

import asyncio
import dataclasses
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from rigrun.base import deadlines, files, secrets
from rigrun.base.deadlines import Deadline
from rigrun.devices.device import Device
from rigrun.devices.leases import Lease
from rigrun.model.case import Case, Test
from rigrun.plan.cell import Cell
from rigrun.process.logs import Logs
from rigrun.process.site import Nodes
from rigrun.results.history import History
from rigrun.runners import RUNNERS, base
from rigrun.runners.base import CannotStart, Runner
from rigrun.runners.context import Context
from rigrun.schedule.assignment import assign
from rigrun.schedule.dispatcher import Circumstances, Dispatcher
from rigrun.schedule.scheduler import Capacity, Scheduler
from rigrun.supervisor import dispatch
from rigrun.supervisor.loop import Supervisor
from rigrun.supervisor.pool import Pool

T = TypeVar("T")

Results = dict[str, Case]
"""By id, masked as in a journal. A test that was not reached has no case."""


@dataclass(frozen=True)
class Lane:
    """One worker's part in a trial."""

    tests: Sequence[Test]
    devices: tuple[Device, ...]
    number: int = 0
    """The worker's. Tests can see it."""
    delay: float = 0
    """Seconds from the start of the trial."""


class Lab:
    """A collected suite and its leased devices, on which an experiment runs trials."""

    def __init__(
        self, context: Context, runner: Runner, room: Capacity, found: base.Collection
    ) -> None:
        self.cell = context.cell
        self.devices: Sequence[Device] = context.devices
        """Those that are leased. The CPU has none."""
        self.tests = {secrets.mask(test.id): test for test in found.tests}
        self.uncollected: Results = {secrets.mask(case.id): case for case in found.cases}
        self.root = found.root
        self.room = room
        self._context, self._runner = context, runner
        self._loop = asyncio.get_running_loop()
        self._trials: list[asyncio.Future[Results]] = []
        self._closed = False

    def run(self, *lanes: Lane) -> list[Results]:
        """One trial. At the caller's time limit, this ends its workers and raises `OutOfTime`."""
        deadlines.check()
        trial = self._trial(lanes, deadlines.limit())
        results = asyncio.run_coroutine_threadsafe(trial, self._loop).result()
        deadlines.check()  # What the limit has cut short shows nothing.
        return results

    async def _trial(self, lanes: Sequence[Lane], limit: Deadline) -> list[Results]:
        if self._closed:
            raise asyncio.CancelledError
        outer, self._context.deadline = self._context.deadline, limit
        self._trials = [asyncio.ensure_future(self._work(lane)) for lane in lanes]
        try:
            return await asyncio.gather(*self._trials)
        finally:
            self._context.deadline = outer

    async def _work(self, lane: Lane) -> Results:
        recorder = _Recorder(self._context, self.room, lane)
        assignment = next(assign(recorder))
        assignment.worker.number = lane.number
        assignment.worker.devices = tuple(map(self.devices.index, lane.devices)) or (0,)
        runner = self._runner
        if self.cell.suite.ctest:  # This runner sets up each fixture only once.
            runner = RUNNERS["ctest"](self._context)
            await runner.collect([assignment.worker])
        await asyncio.sleep(lane.delay)
        with suppress(CannotStart):
            await runner.work(assignment)
        if runner is not self._runner:
            await runner.finish()
        return recorder.results

    async def close(self) -> None:
        self._closed = True
        await dispatch.cancel(self._trials)


class _Recorder(Dispatcher):
    """Hands one worker a lane's tests, and keeps each result as it is, without a second run."""

    def __init__(self, context: Context, room: Capacity, lane: Lane) -> None:
        self.results: Results = {}
        # A chain stays together and in order, and an isolated job gets a process of its own.
        suite = replace(context.cell.suite, isolate="file", device_count=len(lane.devices) or None)
        tests = [replace(test, chain="trial", session=False, devices=0) for test in lane.tests]
        scheduler = Scheduler(room._replace(devices=len(context.devices) or 1))
        seconds = dict.fromkeys((test.id for test in tests), 0.0)
        super().__init__(
            suite, tests, scheduler, seconds, lambda _: None, on_cpu=not context.devices
        )

    def settle(self, test: Test, case: Case, parts: Sequence[Case], how: Circumstances) -> None:
        self.results |= {secrets.mask(each.id): each for each in (case, *parts)}


@dataclass(kw_only=True)
class _LabSupervisor(Supervisor):
    """Leases, checks and collects as for a run, and then runs an experiment in its place."""

    experiment: Callable[[Lab], None]
    least_devices: int

    def _lease(self, least: int) -> AbstractContextManager[Lease]:
        return super()._lease(max(least, min(self.least_devices, len(self.cell.inventory.devices))))

    async def _test(self, context: Context, runner: Runner, room: Capacity) -> None:
        found = await self._collect(context, runner, room)
        deadlines.check()
        if context.devices:
            await self._supply.all_that_are_free()
        lab = Lab(context, runner, room, found)
        try:
            await asyncio.to_thread(self.experiment, lab)
        finally:
            await lab.close()
        with suppress(CannotStart):
            await runner.finish()


def conduct(
    cell: Cell,
    experiment: Callable[[Lab], T],
    *,
    env: Mapping[str, str] | None = None,
    left_out: Collection[str] = (),
    devices: int = 1,
) -> T:
    """Open a lab in new processes, and return what the experiment does. Nothing of it is left.

    `env` is added to the suite's. The files in `left_out` are not collected. The lab has at least
    so many `devices`, if the machine does.
    """
    deadlines.check()
    answers: list[T] = []
    suite = replace(cell.suite, env={**cell.suite.env, **(env or {})}, suite_timeout=None, repeat=1)
    with files.writing(cell.out):
        folder = tempfile.TemporaryDirectory(dir=cell.out.parent, ignore_cleanup_errors=True)
    with folder as out, closing(Pool()) as pool:
        own = dataclasses.replace(cell, suite=suite, out=Path(out), trial=True, left_out=left_out)
        _LabSupervisor(
            own,
            Nodes(),
            Logs(own.out, lambda _: None),
            History(),
            emit=lambda _: None,
            excused=lambda _: False,
            pool=pool,
            experiment=lambda lab: answers.append(experiment(lab)),
            least_devices=devices,
        ).run()
    return answers[0]
