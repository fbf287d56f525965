"""Run one cell: lease devices, collect, keep workers going, and stop when told to."""

import asyncio
import dataclasses
import math
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from rigrun.base import deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.decisions import log
from rigrun.config.schema import Suite
from rigrun.devices.device import Device
from rigrun.devices.leases import Lease
from rigrun.model.case import Case, Test
from rigrun.model.events import Emit, Note, Selected
from rigrun.model.problem import Problem
from rigrun.plan import selection
from rigrun.plan.cell import Cell
from rigrun.process.agents import Agents, run_until_stopped
from rigrun.process.logs import Logs
from rigrun.process.site import Nodes
from rigrun.results.history import History
from rigrun.runners import RUNNERS
from rigrun.runners.base import CannotStart, Collection, Runner
from rigrun.runners.context import Context
from rigrun.schedule import capacity
from rigrun.schedule.dispatcher import Assignment, Dispatcher
from rigrun.schedule.jobs import Job, needs_of
from rigrun.schedule.scheduler import Capacity, Scheduler, Worker
from rigrun.supervisor import environment, health, leasing

_OVERRUN_SECONDS = 30
"""At a pipeline's limit, tests time out and workers exit. All that is cut off this much later."""


@dataclass
class _LeaseAgain(Exception):
    """The devices in hand will not do. Asking for more while holding some could deadlock."""

    bad: dict[Device, str]
    least: int = 1


@dataclass
class Supervisor:
    """Runs a cell's tests, and tells `emit` of all that happens.

    It starts an agent beside the tests, has the suite's runner collect through it, and makes a
    dispatcher for the selection. Then it starts a task for each worker that the dispatcher asks
    for, until every test has its case. It judges nothing and writes no report.
    """

    cell: Cell
    nodes: Nodes
    logs: Logs
    history: History
    emit: Emit
    excused: Callable[[Case], bool]
    """Whether a failure is a known one, which does not count towards `-x`."""

    def run(self) -> None:
        again = _LeaseAgain({d: d.fault for d in self.cell.inventory.devices if d.fault})
        while True:
            for device, fault in again.bad.items():
                self.emit(Note(f"{device.label} ({device.uuid}) was set aside: {fault}"))
            usable = tuple(d for d in self.cell.inventory.devices if d not in again.bad)
            inventory = dataclasses.replace(self.cell.inventory, devices=usable)
            self.cell = dataclasses.replace(self.cell, inventory=inventory)
            with self._lease(again.least) as lease:
                try:
                    return run_until_stopped(partial(self._main, lease), overrun=_OVERRUN_SECONDS)
                except _LeaseAgain as error:
                    again = error

    def _lease(self, least: int) -> Lease:
        return leasing.acquire(self.cell, self.cell.inventory.devices, least)

    async def _main(self, lease: Lease) -> None:
        cell = self.cell
        own_limit = Deadline.after(cell.suite.suite_timeout, "the suite passed its limit of {}")
        agents = Agents(cell.site, cell.interpreter.path, self.nodes.others)
        context = Context(
            cell,
            agents,
            lease.devices,
            self.logs,
            self.history,
            self.emit,
            own_limit.or_sooner(deadlines.limit()),
            self.nodes.address,
        )
        room = capacity.choose(cell.suite, lease.devices, self._memory)
        try:
            async with agents.running(environment.shared(cell, lease, room), lease.descriptors):
                with closing(context):
                    await self._test(context, RUNNERS[cell.suite.runner](context), room)
        finally:
            if agents.strays:
                self.emit(Note(f"killed what the tests left running: {agents.strays}"))
            if agents.kills:
                self.emit(Note(f"out of memory: the kernel killed {agents.kills} process(es) here"))

    @property
    def _memory(self) -> capacity.Memory:
        return capacity.Memory(self.cell.free_mib, self.history.host_mib, self.history.peak_mib)

    async def _test(self, context: Context, runner: Runner, room: Capacity) -> None:
        collecting = asyncio.ensure_future(runner.collect(_first_workers(context, room)))
        try:
            await self._check_devices(context)
            found = await collecting
        finally:
            await _cancel([collecting])
        workers = 1 if found.serial else self.cell.suite.workers or found.workers or None
        suite = replace(self.cell.suite, workers=workers)
        if tests := self._select(context, found):
            dispatcher = Dispatcher(
                suite,
                tests,
                self._capacity(suite, context),
                self.history.estimate(test.id for test in tests),
                self.emit,
                on_cpu=not context.devices,
                serial=found.serial,
                maxfail=found.maxfail,
                excused=self.excused,
            )
            await _dispatch(context, runner, dispatcher)
        await runner.finish()

    async def _check_devices(self, context: Context) -> None:
        if bad := await health.check(context):
            raise _LeaseAgain(bad)

    def _capacity(self, suite: Suite, context: Context) -> Capacity:
        room = capacity.choose(suite, context.devices, self._memory)
        log.info("%s, given %s", room, self._memory)
        without = capacity.choose(suite, context.devices, self._memory._replace(free_host_mib=0))
        if room.workers < without.workers:
            context.note(
                f"{text.plural(room.workers, 'worker')} instead of {without.workers}, because only"
                f" {self.cell.free_mib:,} MiB of host memory is free; --workers overrides this"
            )
        return room

    def _select(self, context: Context, found: Collection) -> list[Test]:
        """Record the selection, unless it needs more devices than were leased."""
        cell, usable = self.cell, len(self.cell.inventory.devices)
        chosen = selection.select(cell, found.tests, found.cases, self.history, found.root)
        widths = {needs_of(cell.suite, usable, test).devices for test in chosen.tests}
        widest = max((width for width in widths if width <= usable), default=0)
        if widest > len(context.devices):
            log.info("a test needs %d devices, so the lease is made anew", widest)
            raise _LeaseAgain({}, widest)
        if chosen.note:
            self.emit(Note(chosen.note))
        self.emit(
            Selected(
                [(test.id, test.classname, test.name) for test in chosen.tests],
                excluded=chosen.excluded,
                digest=chosen.digest,
                partial=chosen.partial,
                root=found.root,
                junit=found.junit,
                elsewhere=chosen.elsewhere,
            )
        )
        for case in chosen.cases:
            self.emit(case)
        return chosen.tests


def _first_workers(context: Context, room: Capacity) -> list[Worker]:
    """The workers that the suite's ordinary tests will need, so that start-up can begin now."""
    scheduler, needs = Scheduler(room), needs_of(context.cell.suite, len(context.devices))
    count = min(room.workers, max(1, capacity.cores() // (needs.ranks or 1)))
    scheduler.add([Job((Test("", "", ""),), needs, 0)] * count)
    return list(iter(scheduler.place, None))


async def _dispatch(context: Context, runner: Runner, dispatcher: Dispatcher) -> None:
    """Keep as many workers going as there is room for, until each test has its case."""
    tasks: dict[asyncio.Task[None], Worker] = {}
    if math.isfinite(context.deadline.at):
        # This fires just before the running tests' own deadlines, so none of them is retried.
        late = Problem(context.deadline.why)
        asyncio.get_running_loop().call_at(context.deadline.at - 0.01, dispatcher.stop, late)

    async def work(assignment: Assignment) -> None:
        worker = assignment.worker
        log.info("worker %d starts with %s", worker.number, worker.needs)
        try:
            await runner.work(assignment)
        except CannotStart as error:
            log.warning("worker %d could not start: %s", worker.number, error.what)
            assignment.close(str(error))
        except BaseException as error:
            # A worker that was cancelled before it worked was only surplus. Any other ends the run.
            if isinstance(error, Exception) or worker.has_worked:
                dispatcher.stopped = True
            assignment.close("interrupted: the run was stopped" if assignment.running else "")
            raise
        else:
            assignment.close()

    try:
        while True:
            while assignment := dispatcher.next_worker():
                tasks[asyncio.ensure_future(work(assignment))] = assignment.worker
            over = dispatcher.stopped or not dispatcher.unanswered
            if not tasks or (over and not any(worker.has_worked for worker in tasks.values())):
                return
            done, _ = await asyncio.wait(tasks, timeout=0.25, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                del tasks[task]
                task.result()
    finally:
        await _cancel(tasks)


async def _cancel(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
