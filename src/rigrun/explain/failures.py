"""Read from a cell's journal which tests failed, and what ran before and beside each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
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

_MANY = 6
"""Of so many failures that are alike, only the first is tried."""
_MARGIN = 0.02
"""Seconds. A test's times are those at which the supervisor heard of it."""


@dataclass(frozen=True, eq=False)
class Failure:
    """A failed test, in its circumstances."""

    header: Header
    case: Case
    hash_seed: str
    before: Sequence[Case]
    """What its worker had run, in order."""
    beside: Sequence[Case]
    """What other workers ran meanwhile."""
    alike: Sequence[Case]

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

    def failure(case: Case, alike: Sequence[Case] = ()) -> Failure:
        if not case.bad:
            case = next((each for each in attempts if each.bad and each.id == case.id), case)
        before, beside = _before(case, attempts), _beside(case, attempts)
        return Failure(run.header, case, hash_seed, before, beside, alike)

    found = []
    for group in likeness.grouped(chosen(run, only)).values():
        if len(group) >= _MANY:
            found.append(failure(group[0], group[1:]))
        else:
            found += map(failure, group)
    return found


def _before(failed: Case, attempts: Sequence[Case]) -> list[Case]:
    """Workers reuse numbers, so a process is known by its log."""
    own = [case for case in attempts if case.logs == failed.logs]
    earlier = (case for case in own if case.start <= failed.start)
    before: dict[str, Case] = {}
    for case in earlier:
        if case.id != failed.id:
            before.setdefault(case.id, case)
        elif case.start == failed.start:  # Quick tests share a millisecond.
            break
    return list(before.values())


def _beside(failed: Case, attempts: Sequence[Case]) -> list[Case]:
    start, end = failed.start - _MARGIN, failed.start + failed.seconds + _MARGIN
    others = (case for case in attempts if case.logs != failed.logs)
    return [case for case in others if case.start <= end and start <= case.start + case.seconds]
