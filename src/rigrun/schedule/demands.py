"""Turn what earlier runs learnt about tests into the needs by which they are packed."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rigrun.model.case import Demand
from rigrun.schedule.jobs import Job

CONTEXT_MIB = 1024
"""What a process takes on a device before it allocates anything. A `Demand` leaves it out."""
_STEPS_TO_DOUBLE = 4


class Memory(NamedTuple):
    """An amount for each kind of memory. Zero is unknown."""

    device_mib: int = 0
    """On one device."""
    host_mib: int = 0


def usual_host_mib(allowance: Memory, demands: Iterable[Demand]) -> int:
    """What an ordinary worker must book, to run any test that needs no more than its share."""
    return max((d.host_mib for d in demands if d.host_mib <= allowance.host_mib), default=0)


def meet(job: Job, demands: Mapping[str, Demand], allowance: Memory, devices: int) -> Job:
    """The job with the most that any of its tests has needed.

    `devices` is how many it may be given, or zero if the user has decided that.
    """
    if not (known := [demands[test.id] for test in job.tests if test.id in demands]):
        return job
    needs = job.needs
    widest = max(known, key=lambda demand: (demand.devices, not demand.unsure))
    if needs.devices < min(widest.devices, devices):
        needs = needs._replace(devices=min(widest.devices, devices), unsure=widest.unsure)
    apart = needs.apart or any(demand.apart for demand in known)
    needs = needs._replace(apart=apart, alone=apart or needs.alone or any(d.alone for d in known))
    if not needs.alone:
        needs = needs._replace(
            device_mib=_on_device(max(d.device_mib for d in known), allowance.device_mib),
            host_mib=_step(max(d.host_mib for d in known), allowance.host_mib),
        )
    return job._replace(needs=needs)


def _on_device(mib: int, allowance: int) -> int:
    """Within a worker's share the steps are coarse, so that a file's tests mostly stay together."""
    if not mib:
        return 0
    mib += CONTEXT_MIB
    return _step(mib, allowance) or min(allowance, 1 << (mib - 1).bit_length())


def _step(mib: int, allowance: int) -> int:
    """Zero within a worker's share. Above it, rounded up, so that like tests share workers."""
    if not 0 < allowance < mib:
        return 0
    return math.ceil(2 ** (math.ceil(math.log2(mib) * _STEPS_TO_DOUBLE) / _STEPS_TO_DOUBLE))
