"""Count the results of trials, and tell a real difference between two kinds from chance."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rigrun.base import deadlines
from rigrun.base.rates import Rate
from rigrun.model import likeness
from rigrun.model.case import Case

Trial = Callable[[], Case | None]
"""Gives the failed test's case, or None if that test was not reached."""

_CERTAIN = 0.001
"""A difference counts if chance would give it less often than this."""
_FEWEST_FAILURES, _MOST_PAIRS, _IN_A_ROW = 3, 30, 5


@dataclass
class Tally:
    """The results of one kind of trial, in order."""

    original: Case
    """The failure in the run."""
    cases: list[Case | None] = field(default_factory=list)

    def add(self, case: Case | None) -> bool:
        """Returns whether it failed as it did in the run."""
        self.cases.append(case)
        return bool(case and likeness.are_alike(self.original, case))

    def repeat(
        self,
        trial: Trial,
        *,
        most: int,
        seconds: float,
        until: Callable[[], object] = lambda: False,
    ) -> None:
        """Go on to `most` results in all, for about so long, and not up to the time limit."""
        end = time.monotonic() + min(seconds, deadlines.limit().left / 2)
        while len(self.cases) < most and time.monotonic() < end and not until():
            self.add(trial())

    @property
    def alike(self) -> int:
        return sum(likeness.are_alike(self.original, case) for case in self.cases if case)

    @property
    def passed(self) -> int:
        return sum(case.outcome == "passed" for case in self.cases if case)

    @property
    def always_fails(self) -> bool:
        return bool(self.alike) and all(case and case.bad for case in self.cases)

    @property
    def always_passes(self) -> bool:
        return 0 < self.passed == len(self.cases)

    @property
    def has_recovered(self) -> bool:
        """Whether it has passed after a failure, so that no lasting change can be the cause."""
        cases = [case for case in self.cases if case]
        failures = (n for n, case in enumerate(cases) if likeness.are_alike(self.original, case))
        return any(case.outcome == "passed" for case in cases[next(failures, len(cases)) :])

    @property
    def rate(self) -> Rate:
        """Of any failure, among the trials that failed or passed."""
        failed = sum(case.bad for case in self.cases if case)
        return Rate(failed, failed + self.passed)

    def __str__(self) -> str:
        if self.always_passes:
            return f"passed {self.passed} of {self.passed} times"
        return f"failed {self.rate.failed} of {len(self.cases)} times"


def contrast(suspect: Trial, control: Trial, controls: Tally) -> Tally | None:
    """The suspect's results, if it fails more often than chance allows and the control never does.

    The two take turns, so that nothing which changes over time can favour one.
    """
    suspects = Tally(controls.original)
    for _ in range(_MOST_PAIRS):
        suspects.add(suspect())
        controls.add(control())
        if not controls.always_passes:
            return None
        chance = Rate(suspects.alike, len(suspects.cases)).chance_beside(controls.rate)
        if chance < _CERTAIN and suspects.alike >= _FEWEST_FAILURES:
            # A test that fails every second time would be in step with the turns.
            controls.repeat(control, most=len(controls.cases) + _IN_A_ROW, seconds=1)
            return suspects if controls.always_passes else None
    return None
