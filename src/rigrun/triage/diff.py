"""`report.diff`: what has changed between two runs."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rigrun.base import console, text
from rigrun.base.errors import UsageError
from rigrun.model import likeness
from rigrun.model.case import Case
from rigrun.model.run import Run
from rigrun.triage import reports
from rigrun.triage.pairing import Pair, Placed, pair

Kind = Literal[
    "fixed",
    "slower",
    "newly skipped",
    "newly flaky",
    "known",
    "failing differently",
    "not run",
    "vanished",
    "newly failing",
]

# In the order in which they are shown: what fails the comparison comes last, beside its verdict.
_COLOURS: dict[Kind, str] = {
    "fixed": "green",
    "slower": "yellow",
    "newly skipped": "yellow",
    "newly flaky": "yellow",
    "known": "dim",
    "failing differently": "yellow",
    "not run": "red",
    "vanished": "red",
    "newly failing": "red",
}
_WORSE: tuple[Kind, ...] = ("not run", "vanished", "newly failing")

# A test is slower if its time has grown by both of these.
_FACTOR, _SECONDS = 1.5, 0.5
# To say that a whole run is slower takes so many tests, each of at least so many seconds.
_SAMPLE, _MEASURABLE = 10, 0.05


class Change(NamedTuple):
    """What has become of one test."""

    kind: Kind
    placed: Placed
    remark: str = ""


def show(old_path: str, new_path: str) -> int:
    """Returns 1 if the new run has a new failure, or has lost a test."""
    old, new = reports.read(old_path), reports.read(new_path)
    if not any(run.cases for run in old):
        raise UsageError(f"{old_path} has no tests, so there is nothing to compare with")
    pairs = list(pair(old, new))
    pace = _pace(pairs)
    found, problems = list(changes(pairs, new, pace)), list(_new_problems(old, new))

    several = any(sum(bool(run.cases) for run in side) > 1 for side in (old, new))
    for kind, colour in _COLOURS.items():
        for _, (run, case), remark in (change for change in found if change.kind == kind):
            line = ": ".join(filter(None, (kind, case.id, text.first_line(remark))))
            console.say(line + (f" (in {run.header.cell})" if several else ""), colour)
    if pace >= _FACTOR:
        console.say(f"note: the typical test is slower, by a factor of {pace:.1f}", "yellow")
    for problem in problems:
        console.error(problem)
    counts = Counter(change.kind for change in found)
    worse = bool(problems) or any(counts[kind] for kind in _WORSE)
    # Another tool's damaged report may lack tests. rigrun's own names all that were selected.
    damage = [problem.text for run in old if not run.header.run for problem in run.problems]
    if damage and not worse:
        raise UsageError(f"{damage[0]}, so a lost test could go unseen")
    tally = ", ".join(f"{counts[kind]:,} {kind}" for kind in reversed(_COLOURS) if counts[kind])
    tests = text.plural(sum(len(run.cases) for run in new), "test")
    verdict = f"{'WORSE' if worse else 'NO WORSE'}: {tally or 'no test has changed'} ({tests} now)"
    console.say(verdict, "red" if worse else "green")
    return int(worse)


def changes(pairs: Sequence[Pair], new: Sequence[Run], pace: float) -> Iterator[Change]:
    """`pace` is the factor by which every test may have slowed down."""
    added = [after for before, after in pairs if after and not before]
    # A file that is skipped, or does not import, is one case in place of its tests.
    files = {p.case.key: p.case for _, p in pairs if p and not p.case.classname}
    # The reverse: a file, or a test with subtests, that was one case and now has its own.
    opened = {name for _, case in added for name in (*_holders(case), case.parent)}
    for before, after in pairs:
        if after:
            yield from _change(before and before.case, after, pace)
        elif before:
            case = before.case
            file = next((files[name] for name in _holders(case) if name in files), None)
            if before.run.header.root or case.phase in ("start-up", "exit"):
                continue  # It stood for no test.
            if case.key in opened and case.outcome != "passed":
                if case.bad:
                    yield Change("fixed", before)
            elif file and file.outcome == "skipped":
                yield Change("newly skipped", before, file.message)
            else:
                yield Change("vanished", before)


def _holders(case: Case) -> list[str]:
    """The JUnit names of the folders, the file and the classes that hold a test."""
    return [case.classname[: end.start()] for end in re.finditer(r"\.|$", case.classname)]


def _change(before: Case | None, placed: Placed, pace: float) -> Iterator[Change]:
    case = placed.case
    failed = before if before and before.bad and not before.missing else None
    if case.missing:
        yield Change("not run", placed, case.message.removeprefix("not run: "))
    elif case.bad and not failed:
        kind: Kind = "known" if case.excuse else "newly failing"
        yield Change(kind, placed, case.excuse.reason if case.excuse else case.message)
    elif case.bad and failed:
        if _differs(failed, case):
            lost_its_excuse = failed.excuse and not case.excuse
            kind = "newly failing" if lost_its_excuse else "failing differently"
            yield Change(kind, placed, _difference(failed, case))
    elif not before:
        return
    elif case.outcome == "skipped":
        if before.outcome != "skipped" or (before.xfail and not case.xfail):
            yield Change("newly skipped", placed, case.message)
    elif case.flaky:
        if not before.flaky:
            yield Change("newly flaky", placed, case.earlier[0])
    elif failed:
        yield Change("fixed", placed)
    elif _is_timed(before):
        expected = before.seconds * pace
        if case.seconds >= max(expected * _FACTOR, expected + _SECONDS):
            times = f"from {text.duration(before.seconds)} to {text.duration(case.seconds)}"
            yield Change("slower", placed, times)


def _differs(old: Case, new: Case) -> bool:
    # In pytest's own report, the message of a file that does not import has no cause.
    reworded = not (new.uncollected or likeness.fits(new, likeness.wording(old)))
    places = {likeness.statements(case) for case in (old, new)} - {()}
    return old.fault != new.fault or reworded or len(places) > 1


def _difference(old: Case, new: Case) -> str:
    """The new message, which must not read as a false alarm where it is the old one."""
    same_words = text.first_line(old.message) == text.first_line(new.message)
    return f"(at another line) {new.message}" if same_words else new.message


def _is_timed(case: Case) -> bool:
    return case.outcome == "passed" and not case.flaky


def _pace(pairs: Sequence[Pair]) -> float:
    """How much longer the typical test takes now, as on a slower or a busier machine."""
    ratios = [
        after.case.seconds / before.case.seconds
        for before, after in pairs
        if before and after and _is_timed(before.case) and _is_timed(after.case)
        if before.case.seconds >= _MEASURABLE
    ]
    return max(1.0, statistics.median(ratios)) if len(ratios) >= _SAMPLE else 1.0


def _new_problems(old: Sequence[Run], new: Sequence[Run]) -> Iterator[str]:
    """A plain failure that both sides have is not new, such as that each is only one shard."""
    earlier = {problem for run in old for problem in reports.problems(run)}
    for run in new:
        for problem in reports.problems(run):
            if problem not in earlier or problem.kind != "failure":
                yield f"{run.header.cell}: {problem.text}" if run.header.run else problem.text
    tests = (case for run in new for case in run.cases if not (case.uncollected or case.missing))
    if not any(case.outcome != "skipped" or case.xfail for case in tests):
        yield "no test ran in the new run"
