"""The devices that one command has leased, which all its cells draw on."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rigrun.base import deadlines
from rigrun.base.decisions import log
from rigrun.base.errors import MachineError
from rigrun.devices import leases
from rigrun.devices.device import Device
from rigrun.devices.leases import Lease
from rigrun.devices.waiting import Wait
from rigrun.plan.cell import Cell
from rigrun.schedule import capacity
from rigrun.schedule.jobs import needs_of, too_few
from rigrun.schedule.seats import Key, Seats
from rigrun.supervisor.monitor import Monitor


class Pool:
    """Leases devices when a cell needs them, and gives them back when none does.

    It never waits for devices while it holds idle ones, since two runs could then deadlock.
    """

    def __init__(self, cells: int = 1) -> None:
        self.cells = cells
        """How many cells may run at once."""
        self.seats = Seats(cores=capacity.cores())
        self.monitor = Monitor(self._in_use)
        self._leases: dict[Key, Lease] = {}
        self._lent: dict[Key, Device] = {}
        """Those that a pipeline holds. They are not the pool's to give back."""
        self._wanted: dict[str, int] = {}
        """By cell: how many devices its jobs could still use."""
        self._sole_user = ""
        """The cell that is on exclusive devices. Its collectors use them without having a seat."""
        self.claim = leases.Claim()

    def close(self) -> None:
        self.monitor.stop()
        self.claim.drop()
        for lease in self._leases.values():
            lease.release()

    def held(self, devices: Sequence[Device]) -> list[Device]:
        return [d for d in devices if d.keys in self._leases or d.keys in self._lent]

    def _in_use(self) -> list[Device]:
        with self.seats.lock:
            leased = (lease.devices[0] for lease in self._leases.values())
            return [d for d in (*leased, *self._lent.values()) if self.seats.on(d.keys)]

    @contextmanager
    def joined(self, cell: Cell, least: int) -> Iterator[Lease]:
        """As many devices as the cell's workers could use, and at least `least`.

        The cell counts as starting until it calls `want`. The lease's descriptors are copies.
        """
        least, most = _range(cell, least)
        wait = Wait(cell.suite.wait, self.claim)
        try:
            while not (lease := self._start(cell, least, most, wait)):
                deadlines.sleep(wait.pause())
        finally:
            self.stop_waiting()
        self.monitor.start()
        try:
            with lease:
                yield lease
        finally:
            with self.seats.lock:
                if self._wanted.pop(cell.name, None) is None:  # It ended while it was starting.
                    self.seats.starting -= 1
                if self._sole_user == cell.name:
                    self._sole_user = ""

    def _start(self, cell: Cell, least: int, most: int, wait: Wait) -> Lease | None:
        """None if the cell must wait, for other runs or for another cell of this one."""
        with self.seats.lock:
            if self.seats.must_not_be_disturbed or (self._sole_user and cell.inventory.devices):
                wait.restart()
                return None
            if cell.site.lease:
                self._lent |= {device.keys: device for device in cell.inventory.devices}
            if not self.grow(cell, least, most):
                self.wait(cell, least, wait)
                return None
            devices = self.held(cell.inventory.devices)
            self.seats.device_mib |= {d.keys: d.total_mib or 0 for d in cell.inventory.devices}
            if not (self.seats.taken or self.seats.starting):
                self.seats.host_mib = cell.free_mib
            self.seats.starting += 1
            if cell.inventory.exclusive:
                self._sole_user = cell.name
            own = (self._leases[device.keys] for device in devices if device.keys in self._leases)
            sources = [cell.site.lease] if cell.site.lease and devices else own
            copies = (os.dup(each) for source in sources for each in source.descriptors)
            return Lease(tuple(devices), tuple(copies))

    def grow(self, cell: Cell, least: int, most: int) -> bool:
        """Hold up to `most` of the cell's devices, if at least `least` can be had right now."""
        with self.seats.lock:
            usable = cell.inventory.devices
            held = self.held(usable)
            if len(held) >= most:
                return True
            others = [device for device in usable if device not in held]
            taken = leases.take(others, least - len(held), most - len(held), cell.name, self.claim)
            for lease in taken:
                (device,) = lease.devices
                log.info("leased %s (%s)", device.label, device.uuid)
                self._leases[device.keys] = lease
                self.seats.given_back.discard(device.keys)
            return len(held) + len(taken) >= least

    def wait(self, cell: Cell, least: int, wait: Wait) -> None:
        """Call this whenever `grow` has failed and the cell can do nothing else. It may raise."""
        with self.seats.lock:
            if not self.seats.starting:
                self._give_back(keep=0)
            held = self.held(cell.inventory.devices)
            wait.go_on(cell.inventory.devices, least, held)

    def stop_waiting(self) -> None:
        with self.seats.lock:
            self.claim.drop()

    def want(self, cell: Cell, devices: int) -> None:
        """Say how many devices a cell could still use. Those that no cell could are given back."""
        with self.seats.lock:
            if cell.name not in self._wanted:
                self.seats.starting -= 1
            self._wanted[cell.name] = devices
            if not self.seats.starting:
                self._give_back(keep=max(1, sum(self._wanted.values())))

    def set_aside(self, device: Device) -> None:
        """Give back a device that has failed its health check, unless another cell is on it."""
        with self.seats.lock:
            if device.keys in self._leases and not self.seats.on(device.keys):
                self._give_back_one(device.keys)

    def _give_back(self, keep: int) -> None:
        for key in reversed(list(self._leases)):
            if len(self._leases) > keep and not self.seats.on(key):
                self._give_back_one(key)

    def _give_back_one(self, key: Key) -> None:
        lease = self._leases.pop(key)
        lease.give_back()
        self.seats.given_back.add(key)
        log.info("gave back %s", lease.devices[0].label)


def _range(cell: Cell, least: int) -> tuple[int, int]:
    """The fewest and the most devices to lease for a cell."""
    suite, usable = cell.suite, cell.inventory.devices
    if cell.device == "cpu":
        return 0, 0
    if not usable:
        raise MachineError(f"every {cell.device} device was set aside")
    needs = needs_of(suite, len(usable))
    if needs.devices > len(usable):
        raise MachineError(f"suite {suite.name} cannot run: {too_few(needs, len(usable))}")
    least = max(least, needs.devices)
    most = capacity.choose(suite, usable, capacity.Known()).workers * needs.devices
    return least, min(len(usable), max(least, most))
