"""Causes that forks cannot show, since all share what happened during collection.

A test may fail in every fork because another file was imported, or because of a value that each
process draws anew, such as the seed of Python's hashes.
"""

import random
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import deadlines
from rigrun.explain import forks, reproducing
from rigrun.explain.failures import Failure, Updates, remarked
from rigrun.explain.lab import Lab, conduct
from rigrun.explain.narrowing import narrow
from rigrun.explain.tally import Tally, contrast
from rigrun.explain.trials import Subject
from rigrun.model.case import Case
from rigrun.model.explanation import Explanation
from rigrun.plan.cell import Cell

SEED = "PYTHONHASHSEED"

Files = Mapping[str, str]
"""The paths of a pytest suite's files, by the names that they have in ids."""

_FEWEST, _TO_MEASURE, _SECONDS = 7, 12, 60
"""How many processes are started, how many for a rate, and for how long at the most."""


def files_of(lab: Lab) -> Files:
    names = [test.file for test in lab.tests.values()]
    names += [case.file for case in lab.uncollected.values() if case.file.endswith(".py")]
    return {name: str(Path(lab.root, name)) for name in names if lab.root}


def as_in_the_run(failure: Failure) -> dict[str, str]:
    """The variables under which a new process hashes as the run's did."""
    return {SEED: failure.hash_seed} if failure.hash_seed else {}


def try_each(
    cell: Cell,
    failures: Sequence[Failure],
    *,
    env: Mapping[str, str] | None = None,
    left_out: Collection[str] = (),
) -> list[Case | None]:
    """Collect anew, and give each test one trial alone."""

    def experiment(lab: Lab) -> list[Case | None]:
        return [Subject(lab, failure).alone() for failure in failures]

    return conduct(cell, experiment, env=env, left_out=left_out, devices=widest(failures))


def widest(failures: Sequence[Failure]) -> int:
    """The most devices that one of these tests had."""
    return max(len(failure.case.devices) for failure in failures)


def polluted(cell: Cell, files: Files, failures: Sequence[Failure]) -> Updates:
    """For tests that have failed in every fork: do they need another file to be imported?"""
    if len(files) < 2:
        return
    for name in files:
        if own := [each for each in failures if each.case.id.partition("::")[0] == name]:
            others = {other: path for other, path in files.items() if other != name}
            cases = try_each(cell, own, env=as_in_the_run(own[0]), left_out=others.values())
            for failure, case in zip(own, cases, strict=True):
                if (alone := Tally(failure.case, [case])).always_passes:
                    yield from _by_an_import(cell, others, failure, alone)


def _by_an_import(cell: Cell, others: Files, failure: Failure, alone: Tally) -> Updates:
    def trial(imported: Sequence[str]) -> Case | None:
        left_out = {*others.values()} - {others[name] for name in imported}
        return try_each(cell, [failure], env=as_in_the_run(failure), left_out=left_out)[0]

    why = "It failed in every fork, but passed once with only its own file collected."
    yield failure, replace(failure.unexplained, evidence=(why,))
    culprits = narrow(list(others), lambda names: Tally(failure.case).add(trial(names)))
    if culprits and (both := contrast(partial(trial, culprits), partial(trial, ()), alone)):
        evidence = (
            f"With {' and '.join(culprits)} imported, and no other test run, it {both}.",
            f"With only its own file collected, it {alone}.",
        )
        command = reproducing.command(failure)
        yield failure, failure.explained("polluted", ", ".join(culprits), command, evidence)


def by_chance(cell: Cell, doubtful: Mapping[Failure, Explanation]) -> Updates:
    """For tests that gave one result in every fork: does another process give the other?

    Each process that is started tries all the tests. A seed that the user has set stays.
    """
    failures, seeds = list(doubtful), {failure: failure.hash_seed for failure in doubtful}
    tallies = {
        failure: Tally(failure.case, [failure.case] if before.cause == "broken" else [])
        for failure, before in doubtful.items()
    }
    fixed = cell.env.get(SEED, "") not in ("", "random")
    end = time.monotonic() + min(_SECONDS, deadlines.limit().left / 3)
    for count in range(_TO_MEASURE):
        if count >= _FEWEST:
            failures = [f for f in failures if tallies[f].alike and tallies[f].passed]
        if not failures or (count and time.monotonic() > end):
            return
        seed = cell.env[SEED] if fixed else str(random.randrange(1, 2**32))
        for failure, case in zip(failures, try_each(cell, failures, env={SEED: seed}), strict=True):
            if tallies[failure].add(case):
                seeds[failure] = seed
            yield failure, _revised(failure, doubtful[failure], tallies[failure], seeds[failure])


def _revised(failure: Failure, before: Explanation, tally: Tally, seed: str) -> Explanation:
    if not tally.has_recovered:
        return remarked(before, f"With a new collection each time, it {tally}.")
    evidence = (
        f"With a new collection each time, it {tally.rate}.",
        f"Forks of one collection agree, so it depends on what a process draws, such as {SEED}.",
    )
    command = reproducing.command(failure, env={SEED: seed} if seed else None)
    return replace(forks.flaky(failure, tally.rate), command=command, evidence=evidence)
