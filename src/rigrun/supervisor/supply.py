"""Keep one cell supplied with devices: more when a job needs them, and none that are surplus."""

import time

from rigrun.base.errors import MachineError
from rigrun.devices.device import Device
from rigrun.devices.waiting import Wait
from rigrun.model.problem import Problem
from rigrun.model.span import Span
from rigrun.runners.context import Context
from rigrun.schedule.dispatcher import Dispatcher
from rigrun.supervisor import health
from rigrun.supervisor.pool import Pool


class Supply:
    """Asks the pool for a cell's devices while its tests run, and checks each that is new.

    It adds them to `context.devices`, which keeps a device's place even after it is given back.
    """

    def __init__(self, context: Context, pool: Pool) -> None:
        self._context, self._pool = context, pool
        self._bad: set[Device] = set()
        self._wait: Wait | None = None
        self._waiting_since = self._next_try = 0.0

    @property
    def _usable(self) -> int:
        return len(self._context.cell.inventory.devices) - len(self._bad)

    async def all_that_are_free(self) -> tuple[int, ...]:
        """Lease what can be had at once. Returns the places of the devices that are then held."""
        await self._grow(0, self._usable)
        return tuple(map(self._context.devices.index, self._held()))

    def _held(self) -> list[Device]:
        return self._pool.held(self._context.devices)

    async def _grow(self, least: int, most: int) -> bool:
        context, pool = self._context, self._pool
        enough = pool.grow(context.cell, least + len(self._bad), most + len(self._bad))
        held = pool.held(context.cell.inventory.devices)
        new = [device for device in held if device not in (*context.devices, *self._bad)]
        faults = await health.check(context, new)
        for device, fault in faults.items():
            context.note(device.set_aside_note(fault))
        self._bad.update(faults)
        context.devices += (device for device in new if device not in faults)
        return enough

    async def provide(self, dispatcher: Dispatcher) -> None:
        """Call this before placing workers. Devices are asked for only when they can be used."""
        scheduler = dispatcher.scheduler
        waiting = scheduler.waiting_needs() if self._context.devices else []
        lacking = [needs for needs in waiting if needs.devices > len(self._held())]
        stuck = len(lacking) == len(waiting)
        if lacking and (stuck or not scheduler.workers) and time.monotonic() >= self._next_try:
            least = max((needs.devices for needs in lacking if not needs.unsure), default=1)
            most = max(needs.devices for needs in lacking)
            enough = await self._grow(least, most)
            if enough or least > self._usable:
                self.stop_waiting()
                scheduler.use([device.keys for device in self._context.devices])
                dispatcher.make_do_with(len(self._held()), usable=self._usable)
            elif stuck:
                self._keep_waiting(dispatcher, least)
        scheduler.use([device.keys for device in self._context.devices])

    def _keep_waiting(self, dispatcher: Dispatcher, least: int) -> None:
        cell = self._context.cell
        if not self._wait:
            self._wait, self._waiting_since = Wait(cell.suite.wait, self._pool.claim), time.time()
        self._next_try = time.monotonic() + self._wait.pause()
        if dispatcher.scheduler.workers:  # The time that its own tests take does not count.
            return self._wait.restart()
        try:
            self._pool.wait(cell, least, self._wait)
        except MachineError as error:
            self.stop_waiting()
            dispatcher.give_up_wider_than(least - 1, Problem.of(error))

    def stop_waiting(self) -> None:
        if self._wait:
            self._pool.stop_waiting()
            waited = Span("devices", "lease more devices").between(self._waiting_since, time.time())
            self._context.emit(waited)
        self._wait = None

    def end_start_up(self) -> None:
        self._pool.want(self._context.cell, len(self._context.devices))

    def give_back_the_surplus(self, dispatcher: Dispatcher) -> None:
        """Call this after placing workers."""
        cell = self._context.cell
        # ctest gives out devices by its own rules, whichever worker runs the test.
        # An idle collector may still hold an exclusive device, which no other run could then use.
        keeps_all = cell.suite.ctest or cell.inventory.exclusive
        wanted = len(self._context.devices) if keeps_all else dispatcher.devices_wanted()
        self._pool.want(cell, wanted if self._context.devices else 0)
