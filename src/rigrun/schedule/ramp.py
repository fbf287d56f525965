"""Decide whether one more worker on a device would save more time than it costs.

A process takes about a second to start a device, and the driver starts only a few at a time. So
workers join a device one after another, and only while enough work is left.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

_PACE_SECONDS = 0.15
"""Sixteen that start at once are all ready only when the last would be, at this pace."""
_READY_SECONDS = 1


class Assumptions(NamedTuple):
    """What is assumed of a suite's workers."""

    cost: float
    """For how many seconds a new worker holds up the others."""
    test_seconds: float
    """The length of a test, until one has been timed."""


USUAL = Assumptions(_PACE_SECONDS, math.inf)
WITH_JAX = Assumptions(4, 0.5)
"""JAX compiles and tunes anew in each process, which takes all the cores and the device."""


class Ramp:
    """Paces the start of a cell's workers.

    It goes by this run's tests alone, since recorded durations include workers' starts.
    """

    def __init__(self, assumed: Assumptions, clock: Callable[[], float] = time.monotonic) -> None:
        self._assumed, self._clock, self._began = assumed, clock, clock()
        self._timed, self._seconds = 0, 0.0
        self._patience_ends = math.inf

    def observe(self, seconds: float) -> None:
        """The duration of a test that was not its worker's first."""
        self._timed, self._seconds = self._timed + 1, self._seconds + seconds

    def wants_another(self, workers: int, tests: float) -> bool:
        """Given how many workers each device has, and how many tests wait for each."""
        now, cost = self._clock(), self._assumed.cost
        if not workers:
            return True
        if now < self._began + workers * _PACE_SECONDS:
            return False
        if now > self._patience_ends:  # The tests were to be over by now, so the estimate is wrong.
            return True
        each = self._seconds / self._timed if self._timed else self._assumed.test_seconds
        # One more worker is worth its cost only if the others would take longer than this.
        break_even = _READY_SECONDS + cost * (workers + 1)
        if tests * each / workers > break_even:
            self._patience_ends = math.inf
            return True
        self._patience_ends = min(self._patience_ends, now + break_even)
        return False
