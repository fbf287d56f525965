"""Apply the monitor's readings to one cell: what its tests take, and how crowded they are."""

import statistics
from collections import Counter
from collections.abc import Iterable

from rigrun.model.case import Shortage
from rigrun.runners.context import Context
from rigrun.schedule.assignment import Assignment
from rigrun.schedule.demands import CONTEXT_MIB, Memory
from rigrun.schedule.dispatcher import Dispatcher
from rigrun.schedule.seats import Key
from rigrun.schedule.throttle import Throttle
from rigrun.supervisor.monitor import Monitor, Reading

_NEARLY_FULL = 0.9
"""Of a device's memory."""
_NEARLY_GONE = 0.05
"""Of the host memory that was free at the start."""


class Gauge:
    """Tells a cell's assignments how much memory they use and is left, and its throttle the load.

    `throttle` is None if the number of workers is not rigrun's to choose.
    """

    def __init__(self, context: Context, monitor: Monitor, throttle: Throttle | None) -> None:
        self._context, self._monitor, self._throttle = context, monitor, throttle
        self._last = monitor.reading

    def apply(self, dispatcher: Dispatcher, assignments: Iterable[Assignment]) -> None:
        if (reading := self._monitor.reading) is not self._last:
            self._last = reading
            self._pass_on(reading, assignments)
        if self._throttle:
            dispatcher.scheduler.share = self._throttle.share

    def _pass_on(self, reading: Reading, assignments: Iterable[Assignment]) -> None:
        busy = []
        for assignment in assignments:
            devices = assignment.worker.seat.devices
            assignment.note_pressure(self._pressure(reading, devices))
            use = self._use(reading, assignment.worker.number)
            assignment.worker.seat.seen_mib = use.device_mib + CONTEXT_MIB if use.device_mib else 0
            if assignment.running and assignment.began <= reading.at:
                assignment.note_use(use)
            loads = (reading.loads[key] for key in devices if key in reading.loads)
            busy += [load.busy_percent for load in loads if load.busy_percent is not None]
        if self._throttle and busy:
            self._throttle.observe(reading.at, statistics.fmean(busy))

    def _pressure(self, reading: Reading, devices: Iterable[Key]) -> Shortage:
        if reading.free_host_mib < self._context.cell.free_mib * _NEARLY_GONE:
            return "host-memory"
        totals: dict[Key, int | None] = {
            device.keys: device.total_mib for device in self._context.devices
        }
        for key in devices:
            used, total = reading.loads[key].used_mib if key in reading.loads else 0, totals[key]
            if used and total and used >= total * _NEARLY_FULL:
                return "device-memory"
        return ""

    def _use(self, reading: Reading, worker: int) -> Memory:
        marks = self._context.agents.marks_of(worker)
        on_devices: Counter[Key] = sum(
            (reading.device_mib.get(mark, Counter()) for mark in marks), Counter()
        )
        device_mib = max(0, max(on_devices.values(), default=0) - CONTEXT_MIB)
        return Memory(device_mib, sum(reading.host_mib.get(mark, 0) for mark in marks))
