"""Read from a cell's journal which tests failed, and what ran before and beside each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from rigrun.base import text
from rigrun.explain.folder import Recorded
from rigrun.model import likeness
from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.explanation import Cause, Explanation
from rigrun.model.run import Run
from rigrun.plan.selection import is_named

OUT_OF_TIME = "The time ran out before all was tried; give it more with --only or --budget."

_MANY = 6
"""From this many failures with the same words on, the first is tried for all of them."""
_SAMPLE = 15
"""So many of the others are checked for the same cause."""
_MARGIN = 0.02
"""Seconds. A test's times are those at which the supervisor heard of it."""


@dataclass(frozen=True, eq=False)
class Failure:
    """A failed test, with what is needed to bring its failure about again."""

    header: Header
    case: Case
    hash_seed: str
    attempts: Sequence[Case]
    """All of the run's, in order."""
    alike: Sequence[Case] = ()
    """The other failures that it stands for."""

    @cached_property
    def before(self) -> Sequence[Case]:
        """What its worker had run, in order. Workers reuse numbers, so one is known by its log."""
        failed = self.case
        own = (case for case in self.attempts if case.logs == failed.logs)
        before: dict[str, Case] = {}
        for case in (case for case in own if case.start <= failed.start):
            if case.id != failed.id:
                before.setdefault(case.id, case)
            elif case.start == failed.start:  # Quick tests share a millisecond.
                break
        return list(before.values())

    @cached_property
    def beside(self) -> Sequence[Case]:
        """What other workers ran meanwhile."""
        start, end = self.case.start - _MARGIN, self.case.start + self.case.seconds + _MARGIN
        others = (case for case in self.attempts if case.logs != self.case.logs)
        return [case for case in others if case.start <= end and start <= case.start + case.seconds]

    @cached_property
    def some_alike(self) -> "Sequence[Failure]":
        """A sample of the `alike`, from as many test functions as it can be."""
        functions = {case.id.partition("[")[0]: case.id for case in reversed(self.alike)}
        first = set(functions.values())
        cases = sorted(self.alike, key=lambda case: case.id not in first)[:_SAMPLE]
        return [Failure(self.header, case, self.hash_seed, self.attempts) for case in cases]

    @property
    def unexplained(self) -> Explanation:
        return Explanation(
            self.case.id,
            cell=self.header.cell,
            run=self.header.run,
            message=text.first_line(self.case.message),
            alike=tuple(case.id for case in self.alike),
        )

    def explained(
        self, cause: Cause, culprit: str, command: str, evidence: Iterable[str]
    ) -> Explanation:
        return replace(
            self.unexplained,
            cause=cause,
            culprit=culprit,
            command=command,
            evidence=tuple(evidence),
        )


Updates = Iterator[tuple[Failure, Explanation]]
"""What an experiment has learnt, as it learns it. The last update of each failure stands."""


def remarked(found: Explanation, remark: str) -> Explanation:
    """With one more sentence of evidence, unless it has that already."""
    return replace(found, evidence=tuple(dict.fromkeys([*found.evidence, remark])))


def could_not_try(why: str) -> str:
    return f"A trial could not be made: {text.first_line(why, 500)}"


def chosen(run: Run, only: Sequence[str]) -> list[Case]:
    """The new failures. `only` may also name known ones, and those that passed a retry."""
    failed = (case for case in run.cases if (case.bad or case.flaky) and not case.missing)
    if only:
        return [case for case in failed if any(is_named(name, case) for name in only)]
    return [case for case in failed if case.bad and not case.excuse]


def of(cell: Recorded, only: Sequence[str]) -> list[Failure]:
    """The `chosen` ones. A test that passed a retry is taken as it was when it first failed."""
    run, attempts = cell.run, cell.attempts
    first_failures = {case.id: case for case in reversed(attempts) if case.bad}
    failed = (case if case.bad else first_failures.get(case.id, case) for case in chosen(run, only))
    found = []
    for group in likeness.grouped(failed).values():
        if len(group) >= _MANY:
            found.append(Failure(run.header, group[0], cell.hash_seed, attempts, group[1:]))
        else:
            found += [Failure(run.header, case, cell.hash_seed, attempts) for case in group]
    return found
