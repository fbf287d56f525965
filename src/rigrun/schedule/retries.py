"""`retries`: keep a test's failed attempts, and make one verdict of them and its last."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rigrun.model.case import Case, as_earlier


class _Failure(NamedTuple):
    """A failed attempt at a test that is being retried."""

    case: Case
    parts: Sequence[Case]
    after_others: bool


class Retries:
    """The failed attempts of one cell's tests. `parts` are the cases in a command's own report."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._failures: dict[str, list[_Failure]] = defaultdict(list)

    def grant(self, test: str, case: Case, parts: Sequence[Case], *, after_others: bool) -> bool:
        """Whether the test is to be tried again. If so, this attempt is kept."""
        if not case.bad or len(self._failures[test]) >= self._most:
            return False
        self._failures[test].append(_Failure(case, parts, after_others))
        return True

    def conclude(self, test: str, case: Case, parts: Sequence[Case]) -> Sequence[Case]:
        """The test's cases, given its last attempt."""
        if failures := self._failures.get(test):
            case = _after([failure.case for failure in failures], case)
            # It failed behind other tests, and passed as soon as it had a worker to itself.
            dependent = len(failures) == 1 and failures[0].after_others and not case.bad
            case = replace(case, order_dependent=dependent)
            failed = [part for failure in failures for part in failure.parts if part.bad]
            parts = [_after([old for old in failed if old.id == part.id], part) for part in parts]
            if parts and not any(part.earlier or part.bad for part in parts):
                parts.append(case)  # What was flaky is the command, and none of its tests.
        return parts or [case]


def _after(failures: Sequence[Case], last: Case) -> Case:
    """The last attempt decides, unless it skipped: a test alone may lack what it depends on."""
    if failures and last.outcome == "skipped":
        *failures, last = failures
    earlier = (as_earlier(failure.message, failure.detail) for failure in failures)
    return replace(last, earlier=(*earlier, *last.earlier))
