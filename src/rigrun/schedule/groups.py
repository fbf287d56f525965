"""Give a test its second run together with the tests before it, on whose work it may depend."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rigrun.model.case import Test
from rigrun.schedule.jobs import Job, Needs


@dataclass
class Group:
    """The tests of a job that has several. A pass is one run through them, in order."""

    tests: tuple[Test, ...]
    out: set[str] = field(default_factory=set)
    """Those that have yet to be tried in this pass."""
    put_off: set[str] = field(default_factory=set)
    """Those that are to get their verdict in the next."""
    needs: Needs | None = None
    """For the next pass."""

    def want(self, test: str, needs: Needs) -> None:
        """Have a test decided in the next pass, which gets at least these needs."""
        self.put_off.add(test)
        if other := self.needs:
            widest = max(needs, other, key=lambda each: (each.devices, not each.unsure))
            needs = widest._replace(
                alone=needs.alone | other.alone, apart=needs.apart | other.apart
            )
        self.needs = needs

    def next_pass(self, tried: str) -> tuple[tuple[Test, ...], Needs] | None:
        """What to run next, once the pass's last test has been `tried`."""
        self.out.discard(tried)
        if self.out or not self.needs:
            return None
        last = max(place for place, test in enumerate(self.tests) if test.id in self.put_off)
        tests, needs = self.tests[: last + 1], self.needs
        self.out, self.put_off, self.needs = {test.id for test in tests}, set(), None
        return tests, needs


def by_test(jobs: Iterable[Job]) -> dict[tuple[str, int], Group]:
    """By each test's id and its round of `repeat`."""
    groups = (Group(job.tests, {t.id for t in job.tests}) for job in jobs if len(job.tests) > 1)
    return {(test.id, test.round): group for group in groups for test in group.tests}
