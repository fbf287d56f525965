"""Lease the devices for one cell."""

import os
from collections.abc import Sequence

from rigrun.base.decisions import log
from rigrun.base.errors import MachineError
from rigrun.devices import leases
from rigrun.devices.device import Device
from rigrun.plan.cell import Cell
from rigrun.schedule import capacity
from rigrun.schedule.dispatcher import too_few
from rigrun.schedule.jobs import needs_of


def acquire(cell: Cell, usable: Sequence[Device], least: int) -> leases.Lease:
    """As many of `usable` as the cell's workers could use, and at least `least`."""
    suite = cell.suite
    if cell.device == "cpu":
        return leases.Lease()
    if not usable:
        raise MachineError(f"every {cell.device} device was set aside")
    needs = needs_of(suite, len(usable))
    if needs.devices > len(usable):
        raise MachineError(f"suite {suite.name} cannot run: {too_few(needs, len(usable))}")
    if cell.site.lease:  # These are copies, so the pipeline keeps its lease when they are closed.
        return leases.Lease(tuple(usable), tuple(map(os.dup, cell.site.lease.descriptors)))
    least = max(least, needs.devices)
    most = max(least, capacity.choose(suite, usable, capacity.Memory()).workers * needs.devices)
    lease = leases.acquire(usable, least=least, most=most, wait=suite.wait, purpose=cell.name)
    log.info("leased %s", ", ".join(f"{d.label} ({d.uuid})" for d in lease.devices))
    return lease
