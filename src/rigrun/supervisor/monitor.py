"""Measure, from outside, how full and how busy the machine is, and what each worker holds."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from rigrun.agent import memory, process_tree
from rigrun.base import deadlines, decisions
from rigrun.base.errors import RigrunError
from rigrun.devices import vendors
from rigrun.devices.device import Device, Load
from rigrun.schedule.seats import Key

_SHORTEST_PAUSE = 0.3
_PAUSE_PER_SECOND_SPENT = 8
"""A slow tool, or a machine with many processes, is asked less often."""


@dataclass(frozen=True)
class Reading:
    """One look at the machine. A worker's figures cover all the processes that bear its mark."""

    at: float = 0
    """When the look began, by `time.monotonic`."""
    free_host_mib: int = 0
    loads: Mapping[Key, Load] = field(default_factory=dict)
    host_mib: Mapping[process_tree.Mark, int] = field(default_factory=dict)
    device_mib: Mapping[process_tree.Mark, Counter[Key]] = field(default_factory=dict)


class Monitor:
    """Keeps `reading` up to date from a thread, since a vendor's tool can take seconds."""

    def __init__(self, devices_in_use: Callable[[], Sequence[Device]]) -> None:
        self.reading = Reading()
        self._devices_in_use = devices_in_use
        self._strangers: set[tuple[int, int]] = set()
        """The pid and start of processes that bear no mark, and so never will."""
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="monitor", daemon=True)

    def start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def stop(self) -> None:
        self._ended.set()

    def _watch(self) -> None:
        pause = _SHORTEST_PAUSE
        with decisions.unlogged(), suppress(deadlines.Stopped):
            while not self._ended.wait(pause):
                began = time.monotonic()
                self.reading = self._read(began)
                spent = time.monotonic() - began
                pause = max(_SHORTEST_PAUSE, spent * _PAUSE_PER_SECOND_SPENT)

    def _read(self, now: float) -> Reading:
        loads: dict[Key, Load] = {}
        # A tool that cannot answer costs only evidence. It has listed the devices, after all.
        with suppress(RigrunError):
            for device, load in vendors.measure(self._devices_in_use()).items():
                loads[device.keys] = load
        marks = self._marks()
        host: Counter[process_tree.Mark] = Counter()
        for pid, mark in marks.items():
            host[mark] += memory.private_mib(pid)
        on_devices: dict[process_tree.Mark, Counter[Key]] = defaultdict(Counter)
        for key, load in loads.items():
            for pid in load.by_pid.keys() & marks.keys():
                on_devices[marks[pid]][key] += load.by_pid[pid]
        return Reading(now, memory.available_mib(), loads, host, dict(on_devices))

    def _marks(self) -> dict[int, process_tree.Mark]:
        marks, strangers = {}, set()
        for process in process_tree.living():
            name = process.pid, process.started
            if name not in self._strangers and (mark := process.mark()):
                marks[process.pid] = mark
            else:
                strangers.add(name)
        self._strangers = strangers
        return marks
