"""Find the first of a series of commits or versions at which a test fails. Each is a *point*."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

from msgspec.structs import replace

from rigrun.base import console, deadlines, text
from rigrun.base.errors import MachineError, UsageError
from rigrun.config.values import Duration
from rigrun.explain import processes
from rigrun.explain.failures import Failure
from rigrun.explain.lab import Lab, conduct
from rigrun.explain.trials import Subject
from rigrun.model import likeness
from rigrun.model.case import Case, scopes
from rigrun.plan.cell import Cell

Verdict = Literal["good", "bad", "absent", "skip"]
"""`bad` is a failure like the run's, and `absent` a test that does not exist at that point."""

_QUICK_SECONDS = 5
"""A test that is quicker is tried wherever another is, to save building that point again."""
_TO_CONFIRM, _SECONDS_TO_CONFIRM = 5, 2
"""A result is confirmed by so many trials, or for so long."""
_FOLDERS = re.compile(r"/[^\s'\"]*/")


class Inconclusive(Exception):
    """A search names no culprit. The message says why, as a sentence of evidence."""


@dataclass(frozen=True)
class Result:
    """What became of one test at one point."""

    verdict: Verdict
    said: str
    """The end of a sentence, such as "it passed"."""
    file: str = ""
    """The test's path, in a pytest suite."""


class Span(Protocol):
    """The points from a good one to a bad one, as one search narrows them."""

    def next(self) -> str | None:
        """The point to try, or None if none can tell more."""

    def mark(self, point: str, verdict: Verdict) -> None: ...

    def suspects(self) -> Sequence[str]:
        """The points that may still be the first bad one, oldest first."""

    def before(self, point: str) -> Sequence[str]:
        """The points that come directly before it. A merge commit has several."""


class Points:
    """Tries failures at points, and remembers the results, so that searches share their work."""

    def __init__(
        self,
        failures: Sequence[Failure],
        visit: Callable[[str], AbstractContextManager[Cell]],
        name: Callable[[str], str],
        describe: Callable[[str], str] | None = None,
    ) -> None:
        """`describe` gives more than the `name`, for a culprit that is only probable."""
        self.open = list(failures)
        """Those whose search is not over."""
        self.name, self._visit, self._describe = name, visit, describe or name
        self._results: dict[tuple[str, bool], dict[Failure, Result]] = {}

    def at(self, point: str, failure: Failure, *, again: bool = False) -> Result:
        """With `again`, the point is made anew, and the test gets several trials."""
        known = self._results.setdefault((point, again), {})
        if failure not in known:
            deadlines.check()
            console.say(f"trying {self.name(point)}{' again' if again else ''}", "dim")
            quick = (f for f in self.open if f.case.seconds < _QUICK_SECONDS and f not in known)
            failures = list(dict.fromkeys([failure, *quick]))
            try:
                with self._visit(point) as cell:
                    known |= _try(cell, failures, again=again)
            except (MachineError, UsageError) as error:
                deadlines.check()
                why = text.first_line(" ".join(str(error).split()), 300).rstrip(".")
                known |= dict.fromkeys(self.open, Result("skip", f"it could not be tried: {why}"))
        return known[failure]

    def told(self, point: str, result: Result) -> str:
        return f"At {self.name(point)}, {result.said}."

    def first_bad(self, failure: Failure, span: Span) -> tuple[str, dict[str, Result]]:
        """The culprit, and the results that confirm it: its own, and those just before it."""
        skipped = []
        try:
            while point := span.next():
                result = self.at(point, failure)
                span.mark(point, result.verdict)
                if result.verdict == "skip":
                    skipped.append((point, result))
            if len(suspects := span.suspects()) == 1:
                return suspects[0], self._confirm(failure, suspects[0], span)
        except deadlines.OutOfTime:
            raise Inconclusive(self._among(span.suspects())) from None
        if not suspects:
            raise Inconclusive("It also failed where the good and the bad history part.")
        why = [self.told(point, result) for point, result in skipped if point in suspects]
        raise Inconclusive(" ".join([self._among(suspects), *why[:1]]))

    def _confirm(self, failure: Failure, culprit: str, span: Span) -> dict[str, Result]:
        """A search takes for granted that a test fails at every point after the first, always."""
        own = self.at(culprit, failure, again=True)
        earlier = {point: self.at(point, failure, again=True) for point in span.before(culprit)}
        verdicts = {result.verdict for result in earlier.values()}
        results = {culprit: own, **earlier}
        if own.verdict != "bad" or "bad" in verdicts or verdicts <= {"skip"}:
            doubt = f"The search led to {self.name(culprit)}, which could not be confirmed."
            raise Inconclusive(" ".join([doubt, *map(self.told, results, results.values())]))
        return results

    def _among(self, suspects: Sequence[str]) -> str:
        if len(suspects) == 1:
            probable = self._describe(suspects[0])
            return f"It probably began to fail at {probable}, but that was not confirmed."
        names = [self.name(point) for point in suspects]
        listed = ", ".join(names) if len(names) <= 10 else f"from {names[0]} to {names[-1]}"
        return f"It began to fail at one of these {len(names)}: {listed}."


def _try(cell: Cell, failures: Sequence[Failure], *, again: bool) -> dict[Failure, Result]:
    def experiment(lab: Lab) -> dict[Failure, Result]:
        return {failure: _result(Subject(lab, failure), again=again) for failure in failures}

    # A test may hang at this point only, and must not take all the time.
    if not cell.suite.timeout:
        longest = max(failure.case.seconds for failure in failures)
        limit = Duration(round(max(deadlines.limit().left / 4, 3 * longest, 10)))
        cell = dataclasses.replace(cell, suite=replace(cell.suite, timeout=limit))
    env, devices = processes.as_in_the_run(failures[0]), processes.widest(failures)
    return conduct(cell, experiment, env=env, left_out=cell.left_out, devices=devices)


def _result(subject: Subject, *, again: bool) -> Result:
    tally = subject.tally()
    tally.add(subject.alone())
    if again and subject.test:
        tally.repeat(subject.alone, most=_TO_CONFIRM, seconds=_SECONDS_TO_CONFIRM)
    judged = dict(map(partial(_judge, subject), tally.cases))
    if len(judged) > 1:
        return Result("skip", "it gave different results from one trial to the next")
    root, test = subject.lab.root, subject.test or subject.case
    return Result(*judged.popitem(), str(Path(root, test.file)) if root and test.file else "")


def _judge(subject: Subject, case: Case | None) -> tuple[Verdict, str]:
    if not case:
        holders = scopes(subject.case.id)
        for other in subject.lab.uncollected.values():
            if other.id in holders or (other.bad and other.phase != "collection"):
                return "skip", f"{other.id} {other.outcome}: {text.first_line(other.message)}"
        if subject.test:
            return "skip", "it gave no result"
        return "absent", "the test does not exist"
    if case.outcome == "passed":
        return "good", "it passed"
    if _is_alike(subject.case, case):
        return "bad", "it failed as in the run"
    otherwise = "it failed in another way" if case.bad else "it was skipped"
    return "skip", f"{otherwise}: {text.first_line(case.message).rstrip('.')}"


def _is_alike(original: Case, case: Case) -> bool:
    """From point to point, a test's lines move, and its code and torch lie in other folders."""
    one, other = (
        replace(each, line=0, message=_FOLDERS.sub("", each.message)) for each in (original, case)
    )
    return likeness.are_alike(original, case) or likeness.are_alike(one, other)
