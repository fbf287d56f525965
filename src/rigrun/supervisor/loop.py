"""Run one cell: lease devices, collect, keep workers going, and stop when told to."""

import asyncio
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from rigrun.base import deadlines, secrets, text
from rigrun.base.deadlines import Deadline
from rigrun.base.decisions import log
from rigrun.base.errors import NotResumable
from rigrun.config.schema import Suite
from rigrun.devices.device import Device
from rigrun.devices.leases import Lease
from rigrun.model.case import Case, Demand, Test
from rigrun.model.events import Described, Emit, Note, Observed, Selected
from rigrun.model.span import Span, recorded
from rigrun.plan import selection
from rigrun.plan.cell import Cell
from rigrun.process.agents import Agents, run_until_stopped
from rigrun.process.logs import Logs
from rigrun.process.site import Nodes
from rigrun.results.history import History
from rigrun.runners import RUNNERS
from rigrun.runners.base import Collection, Runner
from rigrun.runners.context import Context
from rigrun.schedule import capacity, demands, ramp
from rigrun.schedule.capacity import Known
from rigrun.schedule.demands import Memory
from rigrun.schedule.dispatcher import Background, Dispatcher
from rigrun.schedule.jobs import Job, needs_of
from rigrun.schedule.scheduler import Capacity, Scheduler, Worker
from rigrun.schedule.throttle import Throttle
from rigrun.supervisor import dispatch, environment, health
from rigrun.supervisor.gauge import Gauge
from rigrun.supervisor.pool import Pool
from rigrun.supervisor.supply import Supply

_OVERRUN_SECONDS = 30
"""At a pipeline's limit, tests time out and workers exit. All that is cut off this much later."""


@dataclass
class _LeaseAgain(Exception):
    """The devices in hand will not do. Asking for more while holding some could deadlock."""

    bad: dict[Device, str]
    least: int = 1


@dataclass(frozen=True)
class Done:
    """What earlier attempts at the same run have done. Its ids are masked, as stored."""

    selection: set[str] | None = None
    cases: Sequence[Case] = ()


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
    pool: Pool
    done: Done = field(default_factory=Done)
    _supply: Supply = field(init=False)

    def run(self) -> None:
        self._review_devices()
        again = _LeaseAgain({d: d.fault for d in self.cell.inventory.devices if d.fault})
        while True:
            self._set_aside(again.bad)
            with ExitStack() as held:
                waiting = recorded(Span("devices", "lease devices"), self.emit)
                with waiting if self.cell.inventory.devices else nullcontext():
                    lease = held.enter_context(self._lease(again.least))
                try:
                    return run_until_stopped(partial(self._main, lease), overrun=_OVERRUN_SECONDS)
                except _LeaseAgain as error:
                    again = error

    def _review_devices(self) -> None:
        """Say what the cell's devices cannot do, and have the suite keep to that."""
        for note in self.cell.inventory.notes:
            self.emit(Note(note))
        devices = self.cell.inventory.devices
        needs = needs_of(self.cell.suite, len(devices))
        if needs.devices > 1 and needs.ranks < 2 and any(device.isolated for device in devices):
            self.emit(Note("a process that has several slices may see only the first; use ranks"))
        if self.cell.inventory.exclusive:
            why = "a device here takes one process at a time, so workers and ranks cannot share one"
            self.emit(Note(why))
            suite = replace(self.cell.suite, share_devices=False)
            self.cell = dataclasses.replace(self.cell, suite=suite)

    def _set_aside(self, bad: Mapping[Device, str]) -> None:
        for device, fault in bad.items():
            self.emit(Note(device.set_aside_note(fault)))
            self.pool.set_aside(device)
        usable = tuple(device for device in self.cell.inventory.devices if device not in bad)
        inventory = dataclasses.replace(self.cell.inventory, devices=usable)
        self.cell = dataclasses.replace(self.cell, inventory=inventory)

    def _lease(self, least: int) -> AbstractContextManager[Lease]:
        return self.pool.joined(self.cell, least)

    async def _main(self, lease: Lease) -> None:
        cell = self.cell
        own_limit = Deadline.after(cell.suite.suite_timeout, "the suite passed its limit of {}")
        agents = Agents(cell.site, cell.interpreter.path, self.nodes.others)
        context = Context(
            cell,
            agents,
            list(lease.devices),
            self.logs,
            self.history,
            self.emit,
            own_limit.or_sooner(deadlines.limit()),
            self.nodes.address,
        )
        self._supply = Supply(context, self.pool)
        context.lease_all = self._supply.all_that_are_free
        room = capacity.choose(cell.suite, lease.devices, self._known({}))
        env = environment.shared(cell, len(lease.devices), room, self.pool.cells)
        self.emit(Described(hash_seed=env["PYTHONHASHSEED"] or ""))
        try:
            async with agents.running(env, lease.descriptors):
                with closing(context):
                    await self._test(context, RUNNERS[cell.suite.runner](context), room)
        finally:
            self._supply.stop_waiting()
            if agents.strays:
                self.emit(Note(f"killed what the tests left running: {agents.strays}"))
            if agents.kills:
                self.emit(Note(f"out of memory: the kernel killed {agents.kills} process(es) here"))

    def _known(self, demands: Mapping[str, Demand], tests: int = 0) -> Known:
        """If each of the `tests` has a demand of its own, the least of those is what is usual."""
        usual = Memory(self.history.peak_mib, self.history.host_mib)
        if demands and len(demands) == tests:
            ranks = self.cell.suite.ranks or 1
            least = min(demand.host_mib for demand in demands.values()) // ranks
            usual = usual._replace(host_mib=max(usual.host_mib, least))
        return Known(self.cell.free_mib, usual)

    async def _collect(self, context: Context, runner: Runner, room: Capacity) -> Collection:
        if exclusive := self.cell.inventory.exclusive:  # Collection may need the device too.
            await self._check_devices(context)
        collecting = asyncio.ensure_future(runner.collect(_first_workers(context, room)))
        try:
            if not exclusive:
                await self._check_devices(context)
            return await collecting
        finally:
            await dispatch.cancel([collecting])

    async def _test(self, context: Context, runner: Runner, room: Capacity) -> None:
        with recorded(Span("start-up", "collect the tests"), self.emit):
            found = await self._collect(context, runner, room)
        workers = 1 if found.serial else self.cell.suite.workers or found.workers or None
        suite = replace(self.cell.suite, workers=workers)
        if tests := self._select(context, found):
            await self._dispatch(context, runner, suite, tests, found)
        await runner.finish()

    async def _dispatch(
        self,
        context: Context,
        runner: Runner,
        suite: Suite,
        tests: Sequence[Test],
        found: Collection,
    ) -> None:
        learnt = self.history.demands_of(test.id for test in tests)
        known = self._known(learnt, len(tests))
        scheduler = Scheduler(room := self._capacity(suite, context, known), self.pool.seats)
        scheduler.strict = bool(suite.workers_per_device)
        device_mib = min((device.total_mib or 0 for device in context.devices), default=0)
        allowance = Memory(device_mib // room.share, self.cell.free_mib // room.workers)
        scheduler.usual_host_mib = demands.usual_host_mib(allowance, learnt.values())
        scheduler.booking = known.booking(suite)
        dispatcher = Dispatcher(
            suite,
            tests,
            scheduler,
            self.history.estimate(test.id for test in tests),
            self.emit,
            on_cpu=not context.devices,
            serial=found.serial,
            one_round_at_a_time=found.one_round_at_a_time,
            maxfail=found.maxfail,
            excused=self.excused,
            background=Background(learnt, allowance, context.may_show, context.answered),
        )
        throttle = None
        if context.devices and not capacity.is_chosen(suite):
            throttle = Throttle(room.share, self.history.share)
            scheduler.ramp = ramp.Ramp(ramp.WITH_JAX if found.jax else ramp.USUAL)
        gauge = Gauge(context, self.pool.monitor, throttle)
        with recorded(Span("tests"), self.emit):
            await dispatch.run(context, runner, dispatcher, self._supply, gauge)
        if throttle:
            log.info("in the end, %d workers shared a device", throttle.share)
            self.emit(Observed(share=throttle.share if throttle.share < room.share else 0))

    async def _check_devices(self, context: Context) -> None:
        await health.check_the_choice_of_cpu(context)
        if bad := await health.check(context, list(context.devices)):
            raise _LeaseAgain(bad)

    def _capacity(self, suite: Suite, context: Context, known: Known) -> Capacity:
        room = capacity.choose(suite, context.devices, known)
        log.info("%s, given %s", room, known)
        without = capacity.choose(suite, context.devices, known._replace(free_host_mib=0))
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
        earlier = self._recall(context, chosen.tests)
        ids = {test.id: test.id for test in chosen.tests} | {k: v.id for k, v in earlier.items()}
        self.emit(
            Selected(
                [(ids[test.id], test.classname, test.name) for test in chosen.tests],
                excluded=chosen.excluded,
                digest=chosen.digest,
                partial=chosen.partial,
                root=found.root,
                junit=found.junit,
                elsewhere=chosen.elsewhere,
                deselected=found.deselected,
            )
        )
        told = {case.id for case in self.done.cases}
        for case in chosen.cases:
            if secrets.mask(case.id) not in told:
                self.emit(case)
        return chosen.tests

    def _recall(self, context: Context, tests: Sequence[Test]) -> dict[str, Case]:
        """The cases that some of the tests have from earlier attempts."""
        if self.done.selection is None:
            return {}
        masked = {test.id: secrets.mask(test.id) for test in tests}
        if changed := sorted(self.done.selection ^ set(masked.values())):
            raise NotResumable(self.cell.out, f"the selection has changed: {text.sample(changed)}")
        cases = {case.id: case for case in self.done.cases}
        context.answered = {test: cases[name] for test, name in masked.items() if name in cases}
        context.note(
            f"resumed: {len(context.answered):,} of {len(tests):,} tests had their verdict"
        )
        return context.answered


def _first_workers(context: Context, room: Capacity) -> list[Worker]:
    """The workers that the suite's ordinary tests will need, so that start-up can begin now."""
    scheduler, needs = Scheduler(room), needs_of(context.cell.suite, len(context.devices))
    count = min(room.workers, max(1, capacity.cores() // (needs.ranks or 1)))
    scheduler.add([Job((Test("", "", ""),), needs, 0)] * count)
    return list(iter(scheduler.place, None))
