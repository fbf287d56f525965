"""The memory that each test takes, as far as its own process can tell.

The supervisor also looks from outside, which covers children and other frameworks, but can miss
a short test. Nothing here resets a counter that a test might read.
"""

import resource

from ..memory import Growth
from . import accelerator

_WORTH_RETURNING_MIB = 1024
_usage = resource.getrusage  # Bound early: tests patch it.


class MemoryUse:
    """Call `measure` after each test."""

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
        # Other workers may need it, and the next test would be charged for it.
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
