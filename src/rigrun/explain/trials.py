"""Try one failed test in a lab: alone, after or beside other tests, or on other devices."""

import itertools
from collections.abc import Iterable, Sequence

from rigrun.devices.device import Device
from rigrun.explain.failures import Failure
from rigrun.explain.lab import Lab, Lane
from rigrun.explain.tally import Tally
from rigrun.model.case import Case, Test
from rigrun.schedule.jobs import needs_of


class Subject:
    """A failed test in a lab, and the trials that can be made of it."""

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

    def fails_alike(self, case: Case | None) -> bool:
        """Whether a trial's result is a failure like the run's."""
        return self.tally().add(case)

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
