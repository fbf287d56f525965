"""Try one failed test in a lab, and count what comes of it."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from rigrun.base import deadlines
from rigrun.base.rates import Rate
from rigrun.devices.device import Device
from rigrun.explain.failures import Failure
from rigrun.explain.lab import Lab, Lane
from rigrun.model import likeness
from rigrun.model.case import Case, Test
from rigrun.schedule.jobs import needs_of

Trial = Callable[[], Case | None]
"""Gives the failed test's case, or None if that test was not reached."""

_CERTAIN = 0.001
"""A difference counts if chance would give it less often than this."""
_FEWEST_FAILURES, _MOST_PAIRS, _IN_A_ROW = 3, 30, 5


@dataclass
class Tally:
    """The results of one kind of trial, in order."""

    original: Case
    cases: list[Case | None] = field(default_factory=list)

    def add(self, case: Case | None) -> bool:
        """Returns whether it failed as it did in the run."""
        self.cases.append(case)
        return bool(case and likeness.are_alike(self.original, case))

    def repeat(
        self, trial: Trial, *, most: int, seconds: float, until: Callable[[], object] = bool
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


class Subject:
    """A failed test in a lab."""

    def __init__(self, lab: Lab, failure: Failure) -> None:
        self.lab, self.failure, self.case = lab, failure, failure.case
        self.test = lab.tests.get(self.case.parent or self.case.id)
        self.devices = self.devices_of(self.case)
        self.needed: list[Test] = []
        """The tests that it declares that it depends on. They run before it, even alone."""
        if self.test and self.test.chain:
            self.needed = [t for t in self.tests_of(failure.before) if t.chain == self.test.chain]

    def tally(self) -> Tally:
        return Tally(self.case)

    def tests_of(self, cases: Iterable[Case]) -> list[Test]:
        return [self.lab.tests[case.id] for case in cases if case.id in self.lab.tests]

    def devices_of(self, case: Case) -> tuple[Device, ...]:
        """Those that it ran on, or as many others if they are not to be had."""
        lab = self.lab
        width = needs_of(lab.cell.suite, len(lab.devices), lab.tests.get(case.id)).devices
        own_first = sorted(lab.devices, key=lambda device: device.label not in case.devices)
        return tuple(own_first[: len(case.devices) or width])

    def alone(self) -> Case | None:
        return self.trial()

    def trial(
        self,
        *,
        after: Sequence[Test] = (),
        on: tuple[Device, ...] = (),
        beside: Sequence[Lane] = (),
        delay: float = 0,
    ) -> Case | None:
        """Run the test in a new worker. A file that cannot be collected fails without a trial."""
        if not self.test:
            return self._as_collected()
        tests = self.in_order(after)
        own = Lane(tests, on or self.devices, self.case.worker or 0, delay)
        return self.lab.run(own, *beside)[0].get(self.case.id)

    @property
    def at_once(self) -> int:
        """How many workers the run could have had on its devices, if it may share them at all."""
        room, suite = self.lab.room, self.lab.cell.suite
        shares = not (suite.alone or suite.ctest or (self.test and self.test.alone))
        return min(room.workers, room.share) if shares else 1

    def after_each(self, parts: Sequence[Sequence[Test]]) -> list[Case | None]:
        """A trial after each of these, side by side. They may disturb one another."""
        numbers = itertools.count(self.case.worker or 0)
        lanes = (Lane(self.in_order(part), self.devices, next(numbers)) for part in parts)
        return [results.get(self.case.id) for results in self.lab.run(*lanes)]

    def in_order(self, after: Sequence[Test]) -> list[Test]:
        """These tests and those that it needs, in the run's order, and then the test itself."""
        assert self.test is not None
        wanted = {test.id for test in (*after, *self.needed)}
        earlier = self.tests_of(self.failure.before) if wanted else []
        return [*(test for test in earlier if test.id in wanted), self.test]

    def _as_collected(self) -> Case | None:
        """The result for a file, or for a test whose file could not be collected."""
        case, uncollected = self.case, self.lab.uncollected
        if found := uncollected.get(case.id):
            return found
        within = (f"{case.id}::", f"{case.id}/") if case.phase == "collection" else ("",)
        if case.uncollected and any(test.startswith(within) for test in self.lab.tests):
            return Test(case.id, case.classname, case.name).case("passed")
        return None
