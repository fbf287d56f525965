"""`repeat`: run each test once in each of several rounds, and make one case of all its runs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace

from rigrun.base.rates import Rate
from rigrun.model.case import Case, Test


def of(tests: Sequence[Test], rounds: int, *, by_file: bool) -> Sequence[Test]:
    """Each test for each round. `by_file` has a file's rounds together, to share its fixtures."""
    if rounds == 1:
        return tests
    parts = [list(own) for _, own in groupby(tests, lambda t: t.file)] if by_file else [tests]
    return [replace(test, round=n) for part in parts for n in range(rounds) for test in part]


@dataclass
class _Runs:
    """The runs of one case. Those that skipped, or did not take place, are not counted."""

    kept: Case
    failed: int = 0
    counted: int = 0


class Tally:
    """What the rounds have made of one test, or of the cases in one command's report."""

    def __init__(self, test: Test, rounds: int, excused: Callable[[Case], bool]) -> None:
        self.done: set[int] = set()
        self._test, self._rounds, self._excused = test, rounds, excused
        self._runs: dict[tuple[str, int], _Runs] = {}
        self._spoken_for = 0
        """In how many rounds a command's report stood in for the command."""

    @property
    def complete(self) -> bool:
        return len(self.done) == self._rounds

    def add(self, number: int, cases: Sequence[Case]) -> list[Case]:
        """Count a round. Returns the runs, of this round or an earlier one, that decide nothing."""
        self.done.add(number)
        if all(case.parent for case in cases):
            self._spoken_for += 1
        namesakes: Counter[str] = Counter()
        others = []
        for case in cases:
            namesakes[case.id] += 1
            key = case.id, namesakes[case.id] if case.parent else 0
            if runs := self._runs.get(key):
                runs.kept, other = sorted((runs.kept, case), key=self._precedence)
                others.append(other)
            runs = self._runs.setdefault(key, _Runs(case))
            if not case.missing and (case.outcome != "skipped" or case.xfail):
                runs.counted += 1
                if case.bad:
                    runs.failed += 1
        return others

    def _precedence(self, case: Case) -> tuple[bool, ...]:
        """Neither a pass nor a known failure may hide a new failure, or a run that is missing."""
        new = case.bad and not (case.missing or self._excused(case))
        return not new, not case.missing, not case.bad, not case.flaky, case.outcome == "skipped"

    def cases(self) -> Iterator[Case]:
        """The verdicts, also if the run has ended before the last round."""
        done = f"the run ended after {len(self.done):,} of its {self._rounds:,} runs"
        unfinished = self._test.not_run(done)
        for runs in self._runs.values():
            case = runs.kept
            counted = runs.counted + (0 if case.parent else self._spoken_for)
            if not self.complete and self._precedence(unfinished) < self._precedence(case):
                case = replace(case, outcome="errored", fault="not-run", xfail=False)
                case = replace(case, message=unfinished.message)
            yield replace(case, rate=Rate(runs.failed, counted) if counted else None)
