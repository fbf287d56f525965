"""Run one cell: lease devices, collect, keep workers going, and stop when told to."""

import asyncio
import dataclasses
import os
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from rigrun.base import cancel, files, text
from rigrun.base.errors import MachineError
from rigrun.config.schema import Suite
from rigrun.devices import leases
from rigrun.devices.device import Device
from rigrun.devices.vendors import DEFAULT_ENV, VENDORS
from rigrun.gate.known import Matcher
from rigrun.model.events import Event, Note, Problem, Selected
from rigrun.plan import selection
from rigrun.plan.cell import Cell
from rigrun.process import connection as link
from rigrun.process import nodes
from rigrun.process.logs import Logs
from rigrun.results.history import History
from rigrun.runners import RUNNERS
from rigrun.runners.base import CannotStart, Collection, Runner
from rigrun.runners.context import Rig
from rigrun.schedule import capacity
from rigrun.schedule.dispatcher import Dispatcher, Feed, too_few
from rigrun.schedule.jobs import Job, Test, needs_of
from rigrun.schedule.scheduler import Capacity, Scheduler, Slot
from rigrun.supervisor import health

Emit = Callable[[Event], None]


@dataclass
class _LeaseAgain(Exception):
    """The devices in hand will not do. Asking for more while holding some could deadlock."""

    bad: dict[Device, str]
    least: int = 1


def supervise(cell: Cell, logs: Logs, history: History, known: Matcher, emit: Emit) -> None:
    """Run the cell's tests, and tell `emit` of all that happens. `-x` passes over `known`."""
    held = cell.site.lease
    usable = list(held.devices if held else cell.inventory.devices)
    again = _LeaseAgain({device: device.fault for device in usable if device.fault})
    width = needs_of(cell.suite, len(usable)).devices
    where = nodes.find(cell.suite.nodes, cell.site, cell.device, width)
    while True:
        for device, fault in again.bad.items():
            usable.remove(device)
            emit(Note(f"{device.label} ({device.uuid}) was set aside: {fault}"))
        inventory = dataclasses.replace(cell.inventory, devices=tuple(usable))
        cell = dataclasses.replace(cell, inventory=inventory)
        with _lease(cell, usable, again.least) as lease:
            try:
                run = _Run(cell, lease, len(usable), logs, history, known, emit, where)
                return run_until_cancelled(run.main)
            except _LeaseAgain as error:
                again = error


def _lease(cell: Cell, usable: Sequence[Device], least: int) -> leases.Lease:
    suite = cell.suite
    if cell.device == "cpu":
        return leases.Lease()
    if not usable:
        raise MachineError(f"every {cell.device} device was set aside")
    needs = needs_of(suite, len(usable))
    if needs.devices > len(usable):
        raise MachineError(f"suite {suite.name} cannot run: {too_few(needs, len(usable))}")
    if cell.site.lease:  # The pipeline's own descriptors outlive these copies.
        return leases.Lease(tuple(usable), tuple(map(os.dup, cell.site.lease.descriptors)))
    least = max(least, needs.devices)
    most = max(least, capacity.choose(suite, usable).workers * needs.devices)
    return leases.acquire(usable, least=least, most=most, wait=suite.wait, purpose=cell.name)


def run_until_cancelled(main: Callable[[], Awaitable[None]]) -> None:
    """Run a coroutine. A signal cancels it, lets it clean up, and then raises `Cancelled`."""

    async def guard() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(main())
        with cancel.deferred(lambda: loop.call_soon_threadsafe(task.cancel)):
            if cancel.pending():
                task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    with cancel.deferred():
        asyncio.run(guard())
    cancel.check()


@dataclass
class _Run:
    cell: Cell
    lease: leases.Lease
    usable: int
    """How many devices this run could lease at most."""
    logs: Logs
    history: History
    known: Matcher
    emit: Emit
    where: nodes.Nodes

    async def main(self) -> None:
        cell, devices = self.cell, self.lease.devices
        limit = cell.suite.suite_timeout
        why = "timed out: the suite passed its limit of {}"
        deadline = link.Deadline.after(limit, why) if limit else None
        room = capacity.choose(cell.suite, devices, self.history.peak_mib)
        python, env = cell.interpreter.path, self._environment(room)
        agent = None
        try:
            leased = self.lease.descriptors
            async with nodes.connect(self.where, cell.site, python, env, leased) as agent:
                rig = Rig(cell, agent, devices, self.logs, self.history, self.emit, deadline)
                rig.address = self.where.address
                try:
                    await self._run(rig, RUNNERS[cell.suite.runner](rig), room)
                finally:
                    rig.close()
        finally:
            if agent and agent.strays:
                strays = text.sample(agent.strays, 20, "; ")
                self.emit(Note(f"killed what the tests left running: {strays}"))

    def _environment(self, room: Capacity) -> dict[str, str | None]:
        """What every process of the run shares."""
        cell = self.cell
        defaults = {
            # Workers and shards must agree on the order of a set: test ids can come from one.
            "PYTHONHASHSEED": "1" if cell.flags.shard else str(random.randrange(1, 2**32)),
            "PYTHONFAULTHANDLER": "1",
            "PYTHONUNBUFFERED": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            **DEFAULT_ENV,
        }
        if self.where.others:
            del defaults["GLOO_SOCKET_IFNAME"]
        # A container inherits nothing from this process.
        given = cell.site.env if cell.site.prefix else cell.site.client_env()
        inherited = {name: value for name, value in given.items() if value}
        if inherited.get("PYTHONHASHSEED") == "random":
            del inherited["PYTHONHASHSEED"]
        env: dict[str, str | None] = {k: inherited.get(k, value) for k, value in defaults.items()}
        if cell.interpreter.recompiles:
            env["PYTHONPYCACHEPREFIX"] = str(files.cache_dir() / "bytecode")
            env["PYTHONDONTWRITEBYTECODE"] = None
        if cell.abi is not None:
            env["_GLIBCXX_USE_CXX11_ABI"] = str(cell.abi)
        if cell.device != "cpu" and not cell.suite.inherit_mask:
            env |= dict.fromkeys(VENDORS[cell.device].MASKS)
        if cell.suite.threads or "OMP_NUM_THREADS" not in inherited:
            env |= capacity.thread_limits(cell.suite, room, len(self.lease.devices))
        env |= self.lease.env | {"RIGRUN_DEVICE": cell.device, "RIGRUN_OUT": str(cell.out)}
        return env | {name: cell.fill(str(value)) for name, value in cell.suite.env.items()}

    async def _run(self, rig: Rig, runner: Runner, room: Capacity) -> None:
        collecting = asyncio.ensure_future(runner.collect(self._first_wave(room)))
        try:
            if bad := await health.check(rig):
                raise _LeaseAgain(bad)
            found = await collecting
        finally:
            await _stop([collecting])
        suite = replace(self.cell.suite, workers=self.cell.suite.workers or found.workers or None)
        tests = self._select(suite, found)
        if tests:
            room = capacity.choose(suite, rig.devices, self.history.peak_mib)
            seconds = self.history.estimate(test.id for test in tests)
            dispatcher = Dispatcher(
                suite,
                tests,
                room,
                seconds,
                self.emit,
                on_cpu=not rig.devices,
                maxfail=found.maxfail,
                excused=self.known.excuses,
            )
            await _dispatch(rig, runner, dispatcher)
        await runner.finish()

    def _first_wave(self, room: Capacity) -> list[Slot]:
        """The slots that the suite's ordinary tests will fill, so that start-up can begin now."""
        scheduler, needs = Scheduler(room), needs_of(self.cell.suite, len(self.lease.devices))
        count = min(room.workers, max(1, capacity.cores() // (needs.ranks or 1)))
        scheduler.add([Job((Test("", "", ""),), needs, 0)] * count)
        return list(iter(scheduler.place, None))

    def _select(self, suite: Suite, found: Collection) -> list[Test]:
        cell = self.cell
        tests = [test for test in found.tests if cell.wants(test)]
        # What a broken file holds is unknown, so only a list that names it whole leaves it out.
        wholes = (
            (Test(case.id, case.classname, case.name, case.file), case) for case in found.cases
        )
        cases = [case for whole, case in wholes if not cell.exclude.has_name_of(whole)]
        excluded = len(found.tests) - len(tests) + len(found.cases) - len(cases)
        digest, partial, elsewhere = "", False, 0
        if only := cell.flags.only:
            tests, partial = [test for test in tests if selection.is_named(only, test)], True
            # With no such test, what could not be collected may be the reason.
            cases = [case for case in cases if selection.is_named(only, case)] or (
                [] if tests else cases
            )
        if cell.flags.shard:
            whole = [test.id for test in tests]
            tests, digest = selection.shard(suite, tests, cell.flags.shard, cell.durations)
            elsewhere = len(whole) - len(tests)
            # One shard counts the files that skipped themselves. A broken one fails them all.
            if whole and min(whole) not in {test.id for test in tests}:
                cases = [case for case in cases if case.bad]
        if cell.flags.last_failed:
            if failed := selection.last_failed(tests, self.history.failed):
                tests, partial = failed, True
            else:
                self.emit(Note("no failure of these tests is on record, so all of them run"))
        widths = {needs_of(suite, self.usable, test).devices for test in tests}
        widest = max((width for width in widths if width <= self.usable), default=0)
        if widest > len(self.lease.devices):
            raise _LeaseAgain({}, widest)
        names = [(test.id, test.classname, test.name) for test in tests]
        self.emit(Selected(names, excluded, digest, partial, found.root, found.junit, elsewhere))
        for case in cases:
            self.emit(case)
        return tests


async def _dispatch(rig: Rig, runner: Runner, dispatcher: Dispatcher) -> None:
    """Keep every slot filled until each test has its verdict."""
    workers: dict[asyncio.Task[None], Feed] = {}
    if rig.deadline:
        # This fires just before the running tests' own deadlines, so none of them is retried.
        late = Problem(rig.deadline.why.removeprefix("timed out: "))
        asyncio.get_running_loop().call_at(rig.deadline.at - 0.01, dispatcher.stop, late)

    async def work(feed: Feed) -> None:
        try:
            await runner.work(feed)
        except CannotStart as error:
            feed.close(str(error))
        except BaseException as error:
            if isinstance(error, Exception) or feed.slot.has_worked:
                dispatcher.stopped = True
            feed.close("interrupted: the run was stopped" if feed.running else "")
            raise
        else:
            feed.close()

    try:
        while True:
            while feed := dispatcher.hire():
                workers[asyncio.ensure_future(work(feed))] = feed
            over = dispatcher.stopped or not dispatcher.unanswered
            if not workers or (over and not any(f.slot.has_worked for f in workers.values())):
                return
            done, _ = await asyncio.wait(workers, timeout=0.25, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                del workers[task]
                task.result()
    finally:
        await _stop(workers)


async def _stop(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
