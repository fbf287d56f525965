"""The memory that each test takes, as far as its own process can tell.

The supervisor also looks from outside, which covers children and other frameworks, but can miss
a short test. Nothing here resets a counter that a test might read.
"""

import os
import resource
from contextlib import suppress

from ..memory import resident_bytes
from . import accelerator

_WORTH_RETURNING_MIB = 1024
_usage = resource.getrusage  # Bound early: tests patch it.


class Growth:
    """Tells when a worker's tests leave so much behind that it should be replaced."""

    def __init__(self, allowance_mib: int) -> None:
        self.held_mib = 0, 0
        """At the last look: what no file backs, and what one does."""
        self._allowance = allowance_mib << 20
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self._pread = os.pread  # Bound early: tests patch it.
        self._at_start = self._after_first = self._last = self._private()
        self._steps = self._largest_step = 0

    def _private(self) -> int:
        """Resident bytes that no file backs."""
        with suppress(OSError, ValueError):  # A test may have closed the descriptor.
            private, mapped = resident_bytes(self._pread(self._statm, 128, 0))
            self.held_mib = private >> 20, mapped >> 20
            return private
        return 0

    def leaks(self) -> bool:
        """Call after each test. True if one more like those so far could use up the allowance.

        The first test's growth is taken for fixtures, which a new worker would only load again.
        """
        now = self._private()
        if self._steps:
            self._largest_step = max(self._largest_step, now - self._last)
        else:
            self._after_first = now
        self._steps, self._last = self._steps + 1, now
        growing = now - self._after_first > self._allowance / 20
        return growing and now - self._at_start + self._largest_step > self._allowance * 3 / 4


class MemoryUse:
    """The peaks of host and device memory since the last call of `measure`."""

    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        self._peaks = _peaks()
        self._reserved = accelerator.reserved()

    def measure(self) -> dict[str, int]:
        return {"device_mib": self._device_mib(), "host_mib": self._host_mib()}

    def _device_mib(self) -> int:
        before, after = self._reserved, accelerator.reserved()
        taken = before.now + max(0, after.ever - before.ever)
        self._reserved = after
        # Other workers may need what torch has cached, and it would count for the next test.
        if after.now >= _WORTH_RETURNING_MIB:
            accelerator.release_memory()
            self._reserved = accelerator.reserved()
        return min(taken, after.peak)

    def _host_mib(self) -> int:
        """The kernel keeps only the highest level, so a peak shows only if it is a new record."""
        (own_before, child_before), self._peaks = self._peaks, _peaks()
        own, child = self._peaks
        private, mapped = self._growth.held_mib
        peak = max(private, own - mapped) if own > own_before else private
        # A child's record starts from its parent's size.
        return peak + (child if child > max(child_before, own) else 0)


def _peaks() -> tuple[int, int]:
    own, child = _usage(resource.RUSAGE_SELF), _usage(resource.RUSAGE_CHILDREN)
    return own.ru_maxrss >> 10, child.ru_maxrss >> 10
