"""What a test's earlier results say about its failure today. They excuse nothing."""

from collections.abc import Sequence
from itertools import takewhile

from rigrun.base import text
from rigrun.history.table import Result

RUNS = 50

_IN_A_ROW = 3
"""So many failures show that a test is broken, even at a commit where it has passed."""


def of(results: Sequence[Result], base: str) -> tuple[str, ...]:
    marks = []
    if commit := failing_since(results, base):
        marks.append(f"also fails on the base branch since {text.first_line(commit)}")
    if any(result.outcome != "passed" for result in results[-RUNS:]):
        marks.append(tally(results[-RUNS:]))
    return tuple(marks)


def tally(results: Sequence[Result]) -> str:
    failures = sum(result.outcome != "passed" for result in results)
    return f"failed {failures} of the last {text.plural(len(results), 'run')}"


def failing_since(results: Sequence[Result], branch: str) -> str:
    """The commit from which on the test has only failed on a branch. Empty if there is none."""
    own = [r for r in results if r.stamp.branch == branch and r.stamp.commit]
    own = [result for result in own if not result.stamp.modified]
    # A job that is run again for an old commit says nothing of the newer ones.
    order = {commit: n for n, commit in enumerate(dict.fromkeys(r.stamp.commit for r in own))}
    own.sort(key=lambda result: order[result.stamp.commit])
    streak = list(takewhile(lambda result: result.failed, reversed(own)))
    if not (branch and streak):
        return ""
    first = streak[-1]
    if len(streak) == len(own):  # It began before the records that were read.
        return next((r.since for r in reversed(streak) if r.since), first.stamp.commit)
    if own[-len(streak) - 1].stamp.commit != first.stamp.commit:
        return first.stamp.commit
    return first.stamp.commit if len(streak) >= _IN_A_ROW else ""
