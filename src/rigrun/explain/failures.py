"""Read from a cell's journal which tests failed, and what ran before and beside each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import text
from rigrun.model import likeness
from rigrun.model.case import Case
from rigrun.model.events import Attempted, Described, Header
from rigrun.model.explanation import Cause, Explanation
from rigrun.model.run import Run
from rigrun.plan.selection import is_named
from rigrun.results import journal

_MANY, _SAMPLE = 6, 15
"""Of so many failures that are alike, the first stands for all, if so many others bear that out."""
_MARGIN = 0.02
"""Seconds. A test's times are those at which the supervisor heard of it."""


@dataclass(frozen=True, eq=False)
class Failure:
    """A failed test, in its circumstances."""

    header: Header
    case: Case
    hash_seed: str
    attempts: Sequence[Case]
    """All of the run's, in order."""
    alike: Sequence[Case] = ()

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


Revisions = Iterator[tuple[Failure, Explanation]]
"""What an experiment has learnt, as it learns it. The last word on each failure stands."""


def chosen(run: Run, only: Sequence[str]) -> list[Case]:
    """The new failures. `only` may also name known ones, and those that passed a retry."""
    failed = (case for case in run.cases if (case.bad or case.flaky) and not case.missing)
    if only:
        return [case for case in failed if any(is_named(name, case) for name in only)]
    return [case for case in failed if case.bad and not case.excuse]


def of(run: Run, only: Sequence[str]) -> list[Failure]:
    """`run.folder` must hold the journal, which alone has every attempt in its order."""
    attempts, hash_seed = [], ""
    for event in journal.events(Path(run.folder, journal.NAME)):
        match event:
            case (Case() as case) | Attempted(case) if case.start:
                attempts.append(case)
            case Described():
                hash_seed = event.hash_seed or hash_seed

    first_failures = {case.id: case for case in reversed(attempts) if case.bad}
    failed = (case if case.bad else first_failures.get(case.id, case) for case in chosen(run, only))
    found = []
    for group in likeness.grouped(failed).values():
        if len(group) >= _MANY:
            found.append(Failure(run.header, group[0], hash_seed, attempts, group[1:]))
        else:
            found += [Failure(run.header, case, hash_seed, attempts) for case in group]
    return found
