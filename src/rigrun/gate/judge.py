"""The gate: judge a run. Every run passes through it, and so can anyone's JUnit files."""

from msgspec.structs import replace

from rigrun.base import text
from rigrun.gate import baselines
from rigrun.gate.baselines import Baselines
from rigrun.gate.known import Matcher
from rigrun.gate.policy import Policy
from rigrun.gate.summary import (
    CellSummary,
    Counts,
    FailureRate,
    Finding,
    Judged,
    Summary,
    skipped_everywhere,
)
from rigrun.model.case import Case
from rigrun.model.problem import Problem, decisive
from rigrun.model.run import Run


def judge(run: Run, policy: Policy) -> Judged:
    """`run` is left as it is. The result holds a copy that has the excuses and the regressions."""
    summary = Summary(
        name=run.header.cell,
        counts=Counts.of(run.cases),
        excluded=run.selected.excluded,
        seconds=run.seconds,
        problems=list(run.problems),
        skipped_everywhere=skipped_everywhere([run]),
        rates=[FailureRate.of(run.header.cell, c.id, c.rate) for c in run.cases if c.rate],
        notes=[note.text for note in run.notes if not note.minor],
    )
    cases = _sort_cases(run, policy, summary)
    executed = _check_counts(run, summary)
    regressions = _check_metrics(run, policy, summary)
    # A failed test outranks a faulty machine, and any problem explains the tests that did not run.
    failed = Problem("tests failed, or did not run")
    cause = decisive([*summary.problems, *([failed] if summary.new else [])])
    cause = cause or (failed if summary.missing else None)
    summary.conclude(cause, skipped=run.skipped or not (run.cases or run.header.root))
    cell = CellSummary(run.header, summary.verdict, summary.counts, run.seconds, run.printed)
    summary.cells = [cell]
    return Judged(replace(run, cases=cases, regressions=regressions), summary, cause, executed)


def _sort_cases(run: Run, policy: Policy, summary: Summary) -> list[Case]:
    """List the cases that deserve a look, and return all with the excuses that hold now."""
    matcher = Matcher(policy.known or (), run.header)

    def finding(case: Case, message: str, link: str = "") -> Finding:
        rate = f"{case.rate}: " if case.rate and case.rate.failed else ""
        said = rate + text.first_line(message)
        return Finding(run.header.cell, case.id, said, link, case.history)

    cases = []
    for case in run.cases:
        entries, excuse = matcher.find(case), None
        if case.missing:
            summary.missing.append(finding(case, case.message))
        elif case.bad:
            if policy.known is None:
                excuse = case.excuse
            elif entry := matcher.excuse_among([*entries, *matcher.behind(case.excuse)], case):
                excuse = entry.excuse
            if excuse:
                summary.known.append(finding(case, excuse.reason, excuse.link))
            else:
                nearest = min(entries, key=lambda entry: entry.expired, default=None)
                why = f"({nearest.objection(case, run.header)}) " if nearest else ""
                summary.new.append(finding(case, why + case.message))
        elif case.flaky:
            summary.flaky.append(finding(case, case.earlier[0]))
            if case.order_dependent:
                summary.order_dependent.append(finding(case, "failed after others, passed alone"))
        elif entries and case.outcome == "passed":
            summary.fixed.append(finding(case, entries[0].reason, entries[0].link))
        cases.append(case if excuse == case.excuse else replace(case, excuse=excuse))
    return cases


def _check_counts(run: Run, summary: Summary) -> int:
    """Hold the run to its limits on counts. Returns how many tests were executed."""
    header, counts = run.header, summary.counts
    xfails = [case for case in run.cases if case.xfail] if counts.skipped else []
    skipped = counts.skipped - len(xfails)
    # pytest marks the reason of an xfail that it does not even try.
    tried = sum("[NOTRUN]" not in case.message for case in xfails)
    executed = counts.total - counts.skipped - len(summary.missing) + tried
    # A shard's minimum is checked when the shards are gated together.
    least = 0 if header.shard or run.selected.partial else header.min_tests
    if summary.problems or summary.missing:
        pass  # These already say why too little ran.
    elif run.skipped or run.parts:
        pass  # A flow has no tests of its own.
    elif not counts.total and run.selected.elsewhere:
        tests = text.plural(run.selected.elsewhere, "test")
        summary.notes.append(f"nothing to run: the suite's {tests} went to other shards")
    elif not counts.total:
        left_out = f" ({summary.excluded} excluded by a list)" if summary.excluded else ""
        empty = f"no tests ran: the selection is empty{left_out}"
        if header.allow_empty:
            summary.notes.append(f"{empty}, which allow_empty permits")
        else:
            summary.problems.append(Problem(empty))
    elif not executed:
        reason = text.first_line(run.cases[0].message) or "no reason given"
        summary.problems.append(
            Problem(f"no tests ran: all {counts.total} were skipped ({reason})")
        )
    elif executed < least:
        ran = text.plural(executed, "test")
        summary.problems.append(Problem(f"only {ran} ran, and min_tests is {least}"))
    if header.max_skipped is not None and skipped > header.max_skipped:
        tests = text.plural(skipped, "test")
        summary.problems.append(Problem(f"{tests} skipped; max_skipped is {header.max_skipped}"))

    if header.automatic and header.device == "cpu":
        summary.notes.append("cpu was chosen automatically, because no accelerator is visible")
    # A report that was read from JUnit does not say which devices each test saw.
    skips = (case for case in run.cases if case.outcome == "skipped" and not case.xfail)
    seen = [len(case.devices) or header.device_count for case in skips] if header.devices else []
    if hidden := [count for count in seen if count < len(header.devices)]:
        summary.notes.append(
            f"{text.plural(len(hidden), 'test')} skipped while each job saw"
            f" {max(hidden)} of {len(header.devices)} devices;"
            " if they need more, use --device-count"
        )
    return executed


def _check_metrics(run: Run, policy: Policy, summary: Summary) -> list[str]:
    """Returns the regressions. Without baselines, those that an earlier gate found still hold."""
    regressions = list(run.regressions or ())
    if policy.baselines or run.regressions is None:
        summary.metrics = list(baselines.compare(run, policy.baselines or Baselines()))
        regressions = [
            f"{found.test}: {found.metric} is"
            f" {'not recorded' if found.value is None else found.value};"
            f" its baseline is {found.baseline} ({found.rule})"
            for found in summary.metrics
            if found.status in ("regressed", "not recorded")
        ]
    summary.problems += map(Problem, regressions)
    if unchecked := sum(found.status == "no baseline" for found in summary.metrics):
        summary.notes.append(
            f"{text.plural(unchecked, 'metric')} not checked: no baseline for"
            f" {baselines.setting(run.header)}; --update-baseline stores one"
        )
    return regressions
