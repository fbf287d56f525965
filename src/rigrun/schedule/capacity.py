"""How many workers a machine can keep busy, and how many threads each may use."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rigrun.config.schema import Suite
from rigrun.devices.device import Device
from rigrun.schedule.demands import CONTEXT_MIB, Memory
from rigrun.schedule.jobs import needs_of
from rigrun.schedule.scheduler import Capacity
from rigrun.schedule.seats import MOST_TO_A_DEVICE

THREADS = "OMP_NUM_THREADS"

_GUESSED_DEVICE_MIB = 3072
_GUESSED_HOST_MIB = 1024


def cores() -> int:
    """The cores that this process may use. A container's quota is often far below the host's."""
    count = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count


class Known(NamedTuple):
    """What is known of memory when workers are counted. Zero is unknown."""

    free_host_mib: int = 0
    usual: Memory = Memory()
    """What an ordinary test took in an earlier run, in one process."""

    def booking(self, suite: Suite) -> Memory:
        """For one process of an ordinary worker. Nothing, if the user has chosen their number."""
        if is_chosen(suite):
            return Memory()
        device_mib = (self.usual.device_mib or _GUESSED_DEVICE_MIB) + CONTEXT_MIB
        return Memory(device_mib, self.usual.host_mib or _GUESSED_HOST_MIB)


def is_chosen(suite: Suite) -> bool:
    return bool(suite.workers or suite.workers_per_device)


def choose(suite: Suite, devices: Sequence[Device], known: Known) -> Capacity:
    """A suite that says how many workers it wants gets them, whatever the memory.

    Only a device that takes one process at a time overrules it.
    """
    each = known.booking(suite)
    room = _on_devices(suite, devices, each.device_mib)
    if is_chosen(suite) or not known.free_host_mib:
        return room
    processes = -(-(needs_of(suite, len(devices)).ranks or 1) // suite.nodes)
    fitting = known.free_host_mib // (processes * each.host_mib)
    return room._replace(workers=max(1, min(room.workers, fitting)))


def _on_devices(suite: Suite, devices: Sequence[Device], each: int) -> Capacity:
    needs = needs_of(suite, len(devices))
    workers = 1 if suite.command or suite.nodes > 1 else suite.workers
    processes = needs.ranks or 1
    if not devices:
        workers = workers or max(1, cores() // processes)
        return Capacity(1, workers, workers)
    if any(device.exclusive for device in devices):
        return Capacity(len(devices), 1, min(workers or len(devices), len(devices)))
    if suite.workers_per_device:
        share = suite.workers_per_device
    elif workers:
        share = math.ceil(workers / max(1, len(devices) // needs.devices))
    else:
        by_memory = min((device.total_mib or each) // each for device in devices)
        stacked = math.ceil(processes / needs.devices)  # ranks that share a device
        share = max(1, min(MOST_TO_A_DEVICE, cores() // len(devices), by_memory) // stacked)
    return Capacity(len(devices), share, workers or len(devices) * share)


def thread_limits(suite: Suite, capacity: Capacity, available: int, cells: int) -> dict[str, str]:
    """Workers that each start a thread for every core spend their time switching.

    `cells` is how many run at once, each with a worker at the least.
    """
    if suite.threads:
        return dict.fromkeys((THREADS, "MKL_NUM_THREADS"), str(suite.threads))
    needs = needs_of(suite, available)
    at_once = min(capacity.workers, capacity.devices * capacity.share // needs.devices)
    processes = (1 if suite.alone else max(at_once, cells)) * (needs.ranks or 1)
    if processes <= 1:
        return {}
    return {THREADS: str(max(1, cores() // processes))}
