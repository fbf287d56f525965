"""How often something failed, and how sure that figure is."""

import math

import msgspec

from rigrun.base import text

_Z = 1.96
"""For an interval of 95%."""


class Rate(msgspec.Struct, frozen=True):
    """`failed` of `runs`, of which there is at least one."""

    failed: int
    runs: int

    @property
    def share(self) -> float:
        return self.failed / self.runs

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, which also holds for few runs, and for rates near 0 and 1."""
        centre = self.failed + _Z**2 / 2
        margin = _Z * math.sqrt(self.failed * (1 - self.share) + _Z**2 / 4)
        low, high = ((centre + sign * margin) / (self.runs + _Z**2) for sign in (-1, 1))
        return max(0, low), min(1, high)

    def chance_beside(self, other: "Rate") -> float:
        """If both had one true rate, how often this one would get so many of their failures.

        This is Fisher's exact test, one-sided.
        """
        failed = self.failed + other.failed
        ways = sum(
            math.comb(self.runs, ours) * math.comb(other.runs, failed - ours)
            for ours in range(self.failed, min(failed, self.runs) + 1)
        )
        return ways / math.comb(self.runs + other.runs, failed)

    def __str__(self) -> str:
        share, low, high = map(_percent, (self.share, *self.interval))
        runs = f"{self.failed:,} of {text.plural(self.runs, 'run')}"
        return f"failed {runs} ({share}; 95% interval {low} to {high})"


def _percent(share: float) -> str:
    """With a decimal where a rare failure would read as none, or a rare pass."""
    rounds_away = 1e-9 < min(share, 1 - share) < 0.01
    return f"{share:.{1 if rounds_away else 0}%}"
