"""The oracle's rules for single cases: what the plan and the record say a report must hold."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from chaos.plan import DEATHS, HANGS, File, Plan
from chaos.play import Evidence
from chaos.record import Record
from chaos.reports import RED, Case, Report

_PASSED = frozenset({"passed"})


class Violation(NamedTuple):
    rule: str
    detail: str


def check(evidence: Evidence, report: Report, cut: Collection[str]) -> Iterator[Violation]:
    """`cut` are the suites that a final strike ended early, in which any test may be red."""
    plan, record = evidence.plan, evidence.record
    cases = {case.name: case for case in report.cases if not case.synthetic}
    names = {name for file in plan.files for name in (file.name, *file.tests)}
    for name, count in Counter(case.name for case in report.cases).items():
        if count > 1 and name in names:
            yield Violation("one verdict", f"{name} has {count} verdicts")

    # What went worse than planned. Each must be paid for by a strike.
    losses = [] if cut else [_describe(c) for c in cases.values() if c.name not in names]
    for file in plan.files:
        fault, whole = plan.faults.get(file.name), cases.get(file.name)
        broken = fault is not None and fault.harmful
        doomed = fault is not None and fault.harmful and not fault.survivable
        if doomed and not whole and file.suite not in cut:
            yield Violation("one verdict", f"{file.name} did not import, and has no case")
        if whole and whole.outcome not in RED:
            yield Violation("wrong pass", f"the file {_describe(whole)}")
        given_up = whole is not None and broken
        if whole and not given_up and file.suite not in cut:
            yield Violation("cost", f"the file {_describe(whole)}")
        # A suite that was cut before its first test may never have had a selection.
        unselected = file.suite in cut and not _has_begun(plan, record, file.suite)
        for test in file.tests:
            if case := cases.get(test):
                yield from _check_always(plan, record, case)
                if not given_up and file.suite not in cut:
                    losses += _losses(plan, record, case)
            elif test in record.attempts or not (whole or doomed or unselected):
                yield Violation("one verdict", f"{test} has no verdict")

    allowed = allowance(evidence)
    if len(losses) > allowed and not evidence.ending.stalled:
        sample = "; ".join(losses[:3])
        yield Violation("cost", f"{len(losses)} cases lost, {allowed} explained: {sample}")


def allowance(evidence: Evidence) -> int:
    """How many cases the strikes may cost: one for each that may have reached a worker."""
    # Without forks, a process that has collected may be a worker by the time the signal lands.
    forks = evidence.plan.options.forks
    converted = set() if forks else {entry.pid for entry in evidence.record.of("collected")}
    return sum(
        hit.strike.target == "worker" or hit.pid in converted for hit in evidence.ending.hits
    )


def _check_always(plan: Plan, record: Record, case: Case) -> Iterator[Violation]:
    """What no strike excuses."""
    if case.outcome not in RED and not (case.outcome == "passed" and _passed(plan, record, case)):
        yield Violation("wrong pass", f"{case.name} is {case.outcome}, and the record disagrees")
    if (runs := _runs(plan, record, case.name)) > _most_runs(plan, case.name):
        yield Violation("ran again", f"{case.name} ran {runs} times")


def _passed(plan: Plan, record: Record, case: Case) -> bool:
    """Whether the test's last attempt ran to its end on every rank.

    Where that attempt may be a repeat with no verdict, the one before it will do too.
    """
    for rank in range(plan.options.ranks):
        last = record.on_rank(case.name, rank)[-1 - _may_repeat(plan, case.name) :]
        if not any({"called", "end"} <= attempt.events for attempt in last):
            return False
    return True


def _losses(plan: Plan, record: Record, case: Case) -> list[str]:
    """How the test fared worse than its own fault explains, if it did."""
    fault, runs = plan.faults.get(case.name), _runs(plan, record, case.name)
    if not fault or not fault.harmful:
        outcomes, most = _PASSED, 1 + _may_repeat(plan, case.name)
    elif fault.once and plan.options.retries:
        outcomes, most = _PASSED, 2 + _may_repeat(plan, case.name)
    else:
        outcomes, most = RED, _most_runs(plan, case.name)
        if fault.survivable:
            outcomes = RED | _PASSED
        elif fault.kind in (*DEATHS, *HANGS):
            outcomes = frozenset({"errored"})
    if case.outcome not in outcomes:
        return [_describe(case)]
    if runs > most:
        return [f"{case.name} ran {runs} times"]
    fired = any("fault" in attempt.events for attempt in record.attempts.get(case.name, ()))
    if case.outcome in RED and not fired:
        return [f"{_describe(case)}, before its own fault"]
    return []


def _runs(plan: Plan, record: Record, test: str) -> int:
    return min(len(record.on_rank(test, rank)) for rank in range(plan.options.ranks))


def _most_runs(plan: Plan, test: str) -> int:
    return 1 + plan.options.retries + _lacks_memory(plan, test) + _may_repeat(plan, test)


def _lacks_memory(plan: Plan, test: str) -> bool:
    """Such a test may get a second run alone."""
    return test in plan.faults and plan.faults[test].kind == "MemoryError"


def _may_repeat(plan: Plan, test: str) -> bool:
    """Whether the test may run once more, with no verdict, for a later one in its group."""
    if "file" not in (plan.options.group, plan.options.isolate):
        return False
    tests = next(file.tests for file in plan.files if test in file.tests)
    return any(_lacks_memory(plan, later) for later in tests[tests.index(test) + 1 :])


def _has_begun(plan: Plan, record: Record, suite: str) -> bool:
    return any(test in record.attempts for file in _files(plan, suite) for test in file.tests)


def _files(plan: Plan, suite: str) -> list[File]:
    return [file for file in plan.files if file.suite == suite]


def _describe(case: Case) -> str:
    return f"{case.name} {case.outcome} ({case.message})"
