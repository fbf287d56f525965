"""The first experiments on a failure. They share one collection, so each trial costs a fork."""

import math

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.rates import Rate
from rigrun.explain import devices, neighbours, reproducing
from rigrun.explain.failures import OUT_OF_TIME, Failure
from rigrun.explain.tally import Tally
from rigrun.explain.trials import Subject
from rigrun.model.explanation import Explanation

_FEWEST = 5
"""So many trials alone come first, however long they take."""
_ENOUGH, _SECONDS = 100, 10
"""A rate is measured by so many trials, or for so long."""
_EVEN_IF_SLOW, _SECONDS_IF_SLOW = 30, 45
"""A slow test gets this much longer, to reach at least so many trials."""
_FOR_A_RARE_FAILURE = 300
"""So many trials alone are made before a test is said not to fail by chance."""
_TRIES = 6
"""How often a set of other tests is tried, in case it brings the failure about only sometimes."""


class ForkTrials:
    """One failure's trials, in stages, so that every failure can have the cheap ones first."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.alone, self._elsewhere = subject.tally(), subject.tally()
        self._stages = [self._look, self._measure, self._look_closer]
        self._seen: list[str] = []
        self._settled: Explanation | None = None
        self._has_tried_devices = False

    @property
    def is_over(self) -> bool:
        return bool(self._settled or not self._stages)

    def advance(self) -> None:
        """Make the next stage. If that runs out of time, it stays the next."""
        self._stages[0]()
        del self._stages[0]

    @property
    def found(self) -> Explanation:
        """What the trials so far have shown."""
        failure, alone = self._subject.failure, self.alone
        if self._settled:
            return self._settled
        if self._has_tried_devices and alone.has_recovered:
            return flaky(failure, alone.rate)
        found, evidence = failure.unexplained, _alone(self._subject, alone)
        if self._has_tried_devices and alone.always_fails and not self._elsewhere.passed:
            found = broken(failure)
        if self._elsewhere.cases:
            evidence.append(f"On other devices, it {self._elsewhere}.")
        evidence += self._seen if self.is_over else [*self._seen, OUT_OF_TIME]
        return replace(found, evidence=tuple(dict.fromkeys(evidence)))

    def _look(self) -> None:
        subject, alone = self._subject, self.alone
        if not subject.test:  # Only a new collection could give another result.
            if alone.add(subject.alone()):
                self._settled = broken(subject.failure, "Its collection failed again.")
            del self._stages[1:]
            return
        while len(alone.cases) < _FEWEST:
            alone.add(subject.alone())
        # The first trial alone may have met, and removed, a file that another test had left.
        if Tally(alone.original, alone.cases[1:]).always_passes and alone.alike:
            alone.cases[0] = subject.alone()
        # Running the earlier tests may take all the time that there is, so this gets a part of it.
        self._until_it_fails(_ENOUGH, sum(case.seconds for case in subject.failure.before) / 20)
        self._try_other_tests(tries=1)
        self._try_devices()

    def _measure(self) -> None:
        self._until_it_fails(_ENOUGH, _SECONDS)
        self._try_devices()
        if self.alone.alike and not self._settled:
            self.alone.repeat(self._subject.alone, most=_ENOUGH, seconds=_SECONDS)
            self.alone.repeat(self._subject.alone, most=_EVEN_IF_SLOW, seconds=_SECONDS_IF_SLOW)
            del self._stages[1:]

    def _look_closer(self) -> None:
        self._try_other_tests(tries=_TRIES)
        self._until_it_fails(_FOR_A_RARE_FAILURE, _SECONDS)
        if self.alone.alike:
            self._measure()

    def _until_it_fails(self, most: int, seconds: float) -> None:
        if (alone := self.alone).always_passes and not self._settled:
            alone.repeat(self._subject.alone, most=most, seconds=seconds, until=lambda: alone.alike)

    def _try_other_tests(self, tries: int) -> None:
        for experiment in (neighbours.polluted, neighbours.crowded):
            if self.alone.always_passes and not self._settled:
                self._settled = experiment(self._subject, self.alone, tries, self._seen)

    def _try_devices(self) -> None:
        if self.alone.alike and not self._has_tried_devices:
            self._settled = devices.faulty(self._subject, self._elsewhere)
            self._has_tried_devices = True


def broken(failure: Failure, *evidence: str) -> Explanation:
    return failure.explained("broken", "", reproducing.command(failure), evidence)


def flaky(failure: Failure, rate: Rate) -> Explanation:
    """The command repeats it often enough to fail 99 times in 100, even at the lowest rate."""
    low, high = rate.interval
    repeats = math.ceil(math.log(0.01) / math.log(1 - low))
    command = reproducing.command(failure, flags=[f"--repeat={repeats}"])
    found = failure.explained("flaky", "", command, [f"Alone, it {rate}."])
    return replace(found, rate=round(rate.share, 4), interval=(round(low, 4), round(high, 4)))


def _alone(subject: Subject, alone: Tally) -> list[str]:
    """What the trials alone say of a failure that has no known cause."""
    if not alone.cases:
        return []
    if alone.always_passes:
        return [f"Alone, it {alone}." if subject.test else "It could be collected."]
    if alone.always_fails or alone.has_recovered:
        return [f"Alone, it {alone}."]
    if alone.alike and alone.passed:
        changed = "a trial may have left something outside its process, such as a file"
        return [f"Alone, it passed {text.plural(alone.passed, 'time')}, and then never: {changed}."]
    if alone.alike:
        return [f"Alone, it {alone}, and did not get to a result in the others."]
    odd = next((case for case in alone.cases if case and case.outcome != "passed"), None)
    if odd := odd or next((c for c in subject.lab.uncollected.values() if c.bad), None):
        return [f"Tried again, {odd.id} {odd.outcome}: {text.first_line(odd.message)}"]
    return ["It could not be run: the suite has no test of this name now, or no worker started."]
