"""Other tests as the cause: those that ran before in the same worker, or meanwhile in others."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

from rigrun.base import text
from rigrun.explain import reproducing
from rigrun.explain.lab import Lane
from rigrun.explain.narrowing import likeliest, narrow
from rigrun.explain.tally import Tally, contrast
from rigrun.explain.trials import Subject
from rigrun.model.case import Case, Test
from rigrun.model.explanation import Explanation

_BRIEF = 0.5
"""Seconds. Tests that are quicker may well miss one another in a single run."""


def polluted(subject: Subject, alone: Tally, tries: int, seen: list[str]) -> Explanation | None:
    """A set of earlier tests is innocent if the test passes after it `tries` times.

    `seen` gets a sentence for what was ruled out.
    """
    earlier = [t for t in subject.tests_of(subject.failure.before) if t not in subject.needed]

    def fails(tests: Sequence[Test]) -> bool:
        return any(subject.fails_alike(subject.trial(after=tests)) for _ in range(tries))

    def each_fails(parts: Sequence[Sequence[Test]]) -> list[bool]:
        return [subject.fails_alike(case) for case in subject.after_each(parts)]

    # Most failures have one culprit, and that is found in a fraction of the time.
    guess = list(likeliest(earlier, each_fails, subject.at_once)) if tries == 1 else []
    culprits = guess if guess and fails(guess) else narrow(earlier, fails)
    those = text.plural(len(earlier), "test")
    if culprits is None:
        seen.append(f"It failed after the {those} before it, but no few of them are enough.")
    elif earlier and not culprits:
        seen.append(f"It did not fail after the {those} that its worker had run.")
    if not culprits:
        return None
    if not (after := contrast(partial(subject.trial, after=culprits), subject.alone, alone)):
        return None
    names = [test.id for test in culprits]
    order = [test.id for test in subject.in_order(culprits)]
    together = " It takes all of them." if len(culprits) > 1 else ""
    evidence = (
        f"Its worker had run {those} before it.",
        f"After {' and '.join(names)}, it {after}.{together}",
        f"Alone, it {alone}.",
    )
    command = reproducing.command(subject.failure, tests=order, flags=["--workers=1"])
    return subject.failure.explained("polluted", ", ".join(names), command, evidence)


def crowded(subject: Subject, alone: Tally, tries: int, seen: list[str]) -> Explanation | None:
    """The arguments are those of `polluted`."""
    others = [case for case in subject.failure.beside if case.id in subject.lab.tests]
    # A worker takes longer over its first test than over a later one, so the run's timing may not
    # bring the tests together. They then start at once, and each in the middle of the other.
    for timing in ("as in the run", "at once", "later", "earlier") if others else ():
        trial = partial(_beside, subject, timing)

        def fails(cases: Sequence[Case], trial: partial[Case | None] = trial) -> bool:
            return any(subject.fails_alike(trial(cases)) for _ in range(tries))

        few = narrow(others, fails)
        culprits = others if few is None else few
        if culprits and (beside := contrast(partial(trial, culprits), subject.alone, alone)):
            return _crowded_by(culprits, subject, beside, alone)
        if not alone.always_passes:
            return None
    if others:
        those = text.plural(len(others), "test")
        seen.append(f"It did not keep failing beside the {those} that other workers ran meanwhile.")
    return None


def _beside(subject: Subject, timing: str, others: Sequence[Case]) -> Case | None:
    first, own = min(case.start for case in others), subject.case
    start = {
        "as in the run": own.start,
        "at once": first,
        "later": first + max(case.seconds for case in others) / 2,
        "earlier": first - own.seconds / 2,
    }[timing]
    began = min(first, start)
    return subject.trial(beside=list(_lanes(subject, others, began)), delay=start - began)


def _lanes(subject: Subject, others: Sequence[Case], began: float) -> Iterator[Lane]:
    """One for each worker that these tests ran in."""
    numbers = (number for number in itertools.count() if number != (subject.case.worker or 0))
    workers: dict[tuple[str, ...], dict[str, Case]] = {}
    for case in others:
        workers.setdefault(case.logs, {}).setdefault(case.id, case)
    for number, cases in zip(numbers, workers.values(), strict=False):
        first = next(iter(cases.values()))
        tests, devices = subject.tests_of(cases.values()), subject.devices_of(first)
        yield Lane(tests, devices, number, first.start - began)


def _crowded_by(
    culprits: Sequence[Case], subject: Subject, beside: Tally, alone: Tally
) -> Explanation:
    names = list(dict.fromkeys(case.id for case in culprits))
    workers = 1 + len({case.logs for case in culprits})
    tests = [*names, *(test.id for test in subject.in_order(()))]
    evidence = (
        f"While {text.sample(names, 10, ' and ')} ran in another worker, it {beside}.",
        f"Alone, it {alone}.",
    )
    flags = [f"--workers={workers}"]
    if not beside.always_fails or max(c.seconds for c in (*culprits, subject.case)) < _BRIEF:
        flags.append("--repeat=15")
    command = reproducing.command(subject.failure, tests=tests, flags=flags)
    return subject.failure.explained("crowded", text.sample(names), command, evidence)
