"""The first experiments on a failure. They share one collection, so each trial costs a fork."""

import math

from msgspec.structs import replace

from rigrun.base import deadlines, text
from rigrun.base.rates import Rate
from rigrun.explain import commands, devices, neighbours
from rigrun.explain.failures import Failure
from rigrun.explain.trials import Subject, Tally
from rigrun.model.explanation import Explanation

OUT_OF_TIME = "The time ran out before all was tried; give it more with --only or --budget."

_FEWEST = 5
"""So many trials alone come first, however long they take."""
_ENOUGH, _SECONDS = 100, 10
"""A rate is measured by so many trials, or for so long."""
_EVEN_IF_SLOW, _SECONDS_IF_SLOW = 30, 45
_FOR_A_RARE_FAILURE = 300
_TRIES = (1, 6)
"""Other tests are first taken to bring a failure about every time, and then only sometimes."""


def examine(subject: Subject, alone: Tally) -> Explanation:
    """`alone` is given the results of the trials alone."""
    seen: list[str] = []
    elsewhere = subject.tally()
    try:
        found = _examine(subject, alone, elsewhere, seen)
    except deadlines.OutOfTime:
        found = _by_itself(subject, alone) if len(alone.cases) >= _FEWEST else None
        seen.append(OUT_OF_TIME)
    if found and not (found.cause == "broken" and elsewhere.passed):
        return found
    if elsewhere.cases:
        seen.insert(0, f"On other devices, it {elsewhere}.")
    evidence = (*_alone(subject, alone), *dict.fromkeys(seen))
    return replace(subject.failure.unexplained, evidence=evidence)


def _examine(
    subject: Subject, alone: Tally, elsewhere: Tally, seen: list[str]
) -> Explanation | None:
    alone.add(subject.alone())
    if not subject.test:  # Only a new collection could give another result.
        return broken(subject.failure, "Its collection failed again.") if alone.alike else None
    while len(alone.cases) < _FEWEST:
        alone.add(subject.alone())
    # Running the earlier tests may take all the time that there is, so this gets a part of it.
    seconds = sum(case.seconds for case in subject.failure.before) / 20
    alone.repeat(subject.alone, most=_ENOUGH, seconds=seconds, until=lambda: alone.alike)
    for tries in _TRIES:
        for experiment in (neighbours.polluted, neighbours.crowded):
            if alone.always_passes and (found := experiment(subject, alone, tries, seen)):
                return found
        if alone.always_passes:
            most = _FOR_A_RARE_FAILURE if tries == _TRIES[-1] else _ENOUGH
            alone.repeat(subject.alone, most=most, seconds=_SECONDS, until=lambda: alone.alike)
    if not alone.alike:
        return None
    if found := devices.faulty(subject, elsewhere):
        return found
    alone.repeat(subject.alone, most=_ENOUGH, seconds=_SECONDS)
    alone.repeat(subject.alone, most=_EVEN_IF_SLOW, seconds=_SECONDS_IF_SLOW)
    return _by_itself(subject, alone)


def _by_itself(subject: Subject, alone: Tally) -> Explanation | None:
    if alone.always_fails:
        return broken(subject.failure, f"Alone, it {alone}.")
    return flaky(subject.failure, alone.rate) if alone.has_recovered else None


def broken(failure: Failure, evidence: str) -> Explanation:
    return failure.explained("broken", "", commands.showing(failure), [evidence])


def flaky(failure: Failure, rate: Rate) -> Explanation:
    """The command repeats it often enough to fail 99 times in 100, even at the lowest rate."""
    low, high = rate.interval
    repeats = math.ceil(math.log(0.01) / math.log(1 - low))
    command = commands.showing(failure, flags=[f"--repeat={repeats}"])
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
