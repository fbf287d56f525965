"""A supervisor for work that takes one worker, however many the machine has room for."""

import dataclasses
from contextlib import AbstractContextManager

from msgspec.structs import replace

from rigrun.devices.leases import Lease
from rigrun.schedule.jobs import Needs
from rigrun.schedule.scheduler import Worker
from rigrun.supervisor.loop import Supervisor


class SingleWorker(Supervisor):
    """Leases only the devices that one worker needs, and leaves the rest to other runs."""

    def _lease(self, least: int) -> AbstractContextManager[Lease]:
        cell = dataclasses.replace(self.cell, suite=replace(self.cell.suite, workers=1))
        return self.pool.joined(cell, least)


def only_worker(needs: Needs) -> Worker:
    """It has the first of the leased devices."""
    return Worker(0, needs, tuple(range(needs.devices)))
