"""Judge a round. The truth is the plan and the suite's own record, never what rigrun says."""

import math
import signal
from collections import Counter
from collections.abc import Iterable, Iterator

from chaos import cases
from chaos.cases import Violation
from chaos.play import Evidence
from chaos.reports import RED, Report, Unreadable
from chaos.strikes import Hit

_CANCEL_SECONDS = 7
_EXIT_CODES = {"passed": (0,), "failed": (1,), "broken": (3,), "cancelled": (130, 143)}


def judge(evidence: Evidence) -> list[Violation]:
    if evidence.ending.status is None:
        return [Violation("hang", "the run made no progress, and did not end")]
    final = next((hit for hit in evidence.ending.hits if hit.strike.final), None)
    if final and final.strike.label == "supervisor:SIGKILL":
        found = _check_killed(evidence, final)
    else:
        found = _check_ended(evidence, final)
    return list(dict.fromkeys([*found, *_check_leftovers(evidence)]))


def _check_leftovers(evidence: Evidence) -> Iterator[Violation]:
    if survivors := evidence.survivors:
        yield Violation("leaked process", f"{len(survivors)} alive, such as {survivors[0]}")
    if not evidence.leases_free:
        yield Violation("leaked lease", "devices.wait found a device still leased")


def _check_killed(evidence: Evidence, kill: Hit) -> Iterator[Violation]:
    """The supervisor was killed. The gate must make a true report of what is on disk."""
    gate = evidence.gate_report
    if isinstance(evidence.report, Unreadable):
        yield Violation("no report", evidence.report.why)
    elif evidence.report and evidence.report.green:
        yield from _check_salvaged(evidence, evidence.report, kill, "summary.json")
    if not isinstance(gate, Report):
        yield Violation("gate", f"it exited {evidence.gate_status} with no report to read")
        return
    if evidence.gate_status != gate.exit_code:
        yield Violation("gate", f"it exited {evidence.gate_status}, and wrote {gate.verdict}")
    yield from _check_salvaged(evidence, gate, kill, "report.gate")
    yield from _check_shown(evidence, gate)


def _check_salvaged(evidence: Evidence, report: Report, kill: Hit, who: str) -> Iterator[Violation]:
    """A green report is right only if the run had finished, and then it must be whole."""
    if not report.green:
        yield from cases.check(evidence, report, evidence.plan.options.suites)
    elif not _all_began(evidence, kill, evidence.plan.runnable()):
        yield Violation("wrong verdict", f"{who} says {report.verdict} of an unfinished run")
    elif evidence.plan.options.pipeline and not evidence.teardowns:
        yield Violation("wrong verdict", f"{who} says {report.verdict}, and teardown never ended")
    else:
        yield from cases.check(evidence, report, ())
        yield from _check_verdict(evidence, report, cut=False)


def _check_ended(evidence: Evidence, final: Hit | None) -> Iterator[Violation]:
    """The supervisor lived to write its reports."""
    plan, report, status = evidence.plan, evidence.report, evidence.ending.status
    if not isinstance(report, Report):
        why = report.why if report else "there is no summary.json"
        yield Violation("no report", f"exit {status}: {why}")
        return
    statuses = {report.exit_code}
    cut: tuple[str, ...] = ()
    if final and final.strike.target == "agent":
        suite = next(e.name for e in evidence.record.of("start") if e.parent == final.pid)
        tests = [test for file in plan.files if file.suite == suite for test in file.tests]
        cut = (suite,)
        if report.green and not _all_began(evidence, final, set(tests) & set(plan.runnable())):
            yield Violation("wrong verdict", f"passed, though the agent of {suite} was killed")
    elif final:
        number = signal.Signals[final.strike.signal]
        early = any(entry.time > final.time for entry in evidence.record.of("begin"))
        if report.verdict == "cancelled":
            cut, statuses = plan.options.suites, {128 + number}
        elif early:
            yield Violation("cancel", f"tests began after {number.name}, and it {report.verdict}")
        else:  # The run had finished, and the signal may still have ended the process.
            statuses |= {128 + number, -number}
        took = evidence.ending.time - final.time
        if took > _CANCEL_SECONDS and not evidence.ending.stalled:
            yield Violation("cancel", f"it took {took:.1f} s")
    if report.verdict == "cancelled" and not (final and final.strike.target == "supervisor"):
        yield Violation("wrong verdict", "cancelled, though nobody cancelled it")
    if status not in statuses or report.exit_code not in statuses:
        yield Violation("agreement", f"exit {status}, and summary.json says {report.exit_code}")

    yield from cases.check(evidence, report, cut)
    yield from _check_verdict(evidence, report, cut=bool(cut))
    yield from _check_agreement(report)
    yield from _check_shown(evidence, report)
    yield from _check_gate(evidence, report)
    passed = {test for test, outcome in report.outcomes.items() if outcome == "passed"}
    if not cut and (unshown := passed - set(evidence.shown)):
        # Without this, a new form of progress line would silence `_check_shown`. Failures are
        # left out, since only the first few of one kind get a line.
        yield Violation("terminal", f"no progress line was recognised for {min(unshown)}")
    if plan.options.pipeline:
        yield from _check_teardown(evidence, report)


def _check_teardown(evidence: Evidence, report: Report) -> Iterator[Violation]:
    """A pipeline's teardown runs once. A cancel may cut it short, but does not skip it."""
    began = len(list(evidence.record.of("step began")))
    # Once the tests are over, a cancel may find the step before its first line.
    may_be_cut = began == 1 or evidence.ending.stalled or not _never_began(evidence, report)
    cut = report.verdict == "cancelled" and not evidence.teardowns and may_be_cut
    if (began, evidence.teardowns) != (1, 1) and not cut:
        yield Violation("teardown", f"it began {began} times, and ended {evidence.teardowns} times")


def _never_began(evidence: Evidence, report: Report) -> bool:
    """Whether more tests were left unstarted than lost files and struck workers explain."""
    imported = (file for file in evidence.plan.files if file.name not in report.outcomes)
    left = sum(test not in evidence.record.attempts for file in imported for test in file.tests)
    return left > cases.allowance(evidence)


def _all_began(evidence: Evidence, hit: Hit, tests: Iterable[str]) -> bool:
    """Whether these tests had begun before a strike, but for those that other strikes cost."""
    seen = evidence.record.first_seen
    late = sum(seen.get(test, math.inf) > hit.time for test in tests)
    return late <= cases.allowance(evidence)


def _check_verdict(evidence: Evidence, report: Report, *, cut: bool) -> Iterator[Violation]:
    """The verdict must follow from the cases, which `cases.check` holds to the record."""
    known = evidence.plan.known
    new = [name for name, what in report.outcomes.items() if what in RED and name not in known]
    if new and report.green:
        yield Violation("wrong verdict", f"{report.verdict}, though {new[0]} is red and not known")
    excused = cut or evidence.ending.stalled or cases.allowance(evidence)
    if not excused and report.verdict != (right := "failed" if new else "passed"):
        yield Violation("wrong verdict", f"{report.verdict}, not {right}: {report.problems}")


def _check_agreement(report: Report) -> Iterator[Violation]:
    if report.exit_code not in _EXIT_CODES.get(report.verdict, ()):
        yield Violation("agreement", f"{report.verdict} has exit code {report.exit_code}")
    if not report.green and not any(case.outcome in RED for case in report.cases):
        yield Violation("agreement", f"{report.verdict}, and junit.xml has no failure or error")
    if report.green and any(case.synthetic for case in report.cases):
        yield Violation("agreement", f"{report.verdict}, and junit.xml has a case of rigrun's own")
    counted = Counter({outcome: n for outcome, n in report.counts.items() if outcome != "total"})
    tests = Counter(case.outcome for case in report.cases if not case.synthetic)
    if counted not in (tests, Counter(case.outcome for case in report.cases)):
        yield Violation("agreement", f"summary.json has {report.counts}, junit.xml {dict(tests)}")


def _check_shown(evidence: Evidence, report: Report) -> Iterator[Violation]:
    outcomes = report.outcomes
    for test, outcome in evidence.shown.items():
        if outcomes.get(test) != outcome:
            kept = outcomes.get(test, "nothing")
            yield Violation("lost result", f"{test} was shown as {outcome}, and kept as {kept}")


def _check_gate(evidence: Evidence, report: Report) -> Iterator[Violation]:
    gate, status = evidence.gate_report, evidence.gate_status
    if not isinstance(gate, Report):
        yield Violation("gate", f"it exited {status} with no report to read")
    elif (gate.verdict, status) != (report.verdict, report.exit_code):
        yield Violation("gate", f"the run {report.verdict}, the gate {gate.verdict} ({status})")
    elif differing := gate.outcomes.items() ^ report.outcomes.items():
        yield Violation("gate", f"it differs from the run on {min(differing)[0]}")
