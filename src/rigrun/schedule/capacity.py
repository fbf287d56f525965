"""How many workers a machine can keep busy, and how many threads each may use."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rigrun.config.schema import Suite
from rigrun.devices.device import Device
from rigrun.schedule.jobs import needs_of
from rigrun.schedule.scheduler import Capacity

THREADS = "OMP_NUM_THREADS"

_MOST_TO_A_DEVICE = 8
_CONTEXT_MIB = 1024
_GUESSED_DEVICE_MIB = 3072
_GUESSED_HOST_MIB = 1024


def cores() -> int:
    """The cores that this process may use. A container's quota is often far below the host's."""
    count = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count


class Memory(NamedTuple):
    """What is known of memory when workers are counted. Zero is unknown."""

    free_host_mib: int = 0
    host_peak_mib: int = 0
    """The most host memory that one of a worker's processes held in an earlier run."""
    device_peak_mib: int = 0
    """The most device memory that a worker held in an earlier run."""


def choose(suite: Suite, devices: Sequence[Device], memory: Memory) -> Capacity:
    """A suite that says how many workers it wants gets them, whatever the memory."""
    room = _on_devices(suite, devices, memory.device_peak_mib)
    if suite.workers or suite.workers_per_device or not memory.free_host_mib:
        return room
    processes = -(-(needs_of(suite, len(devices)).ranks or 1) // suite.nodes)
    fitting = memory.free_host_mib // (processes * (memory.host_peak_mib or _GUESSED_HOST_MIB))
    return room._replace(workers=max(1, min(room.workers, fitting)))


def _on_devices(suite: Suite, devices: Sequence[Device], peak_mib: int) -> Capacity:
    needs = needs_of(suite, len(devices))
    workers = 1 if suite.command or suite.nodes > 1 else suite.workers
    processes = needs.ranks or 1
    if not devices:
        workers = workers or max(1, cores() // processes)
        return Capacity(1, workers, workers)
    if suite.workers_per_device:
        share = suite.workers_per_device
    elif workers:
        share = math.ceil(workers / max(1, len(devices) // needs.devices))
    else:
        each = (peak_mib or _GUESSED_DEVICE_MIB) + _CONTEXT_MIB
        by_memory = min((device.total_mib or each) // each for device in devices)
        stacked = math.ceil(processes / needs.devices)  # ranks that share a device
        share = max(1, min(_MOST_TO_A_DEVICE, cores() // len(devices), by_memory) // stacked)
    return Capacity(len(devices), share, workers or len(devices) * share)


def thread_limits(suite: Suite, capacity: Capacity, available: int) -> dict[str, str]:
    """Workers that each start a thread for every core spend their time switching."""
    if suite.threads:
        return dict.fromkeys((THREADS, "MKL_NUM_THREADS"), str(suite.threads))
    needs = needs_of(suite, available)
    at_once = min(capacity.workers, capacity.devices * capacity.share // needs.devices)
    processes = (1 if suite.alone else at_once) * (needs.ranks or 1)
    if processes <= 1:
        return {}
    return {THREADS: str(max(1, cores() // processes))}
