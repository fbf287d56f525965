"""The gate: judge a run. Every run passes through it, and so can anyone's JUnit files."""

from msgspec.structs import replace

from rigrun.base import text
from rigrun.gate import baselines
from rigrun.gate.baselines import Baselines
from rigrun.gate.known import Matcher
from rigrun.gate.policy import Policy
from rigrun.gate.summary import (
    AUTOMATIC_CPU,
    CellSummary,
    Counts,
    FailureRate,
    Finding,
    Found,
    Judged,
    Summary,
    skipped_everywhere,
)
from rigrun.model import likeness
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
        problems=[problem.with_logs(run.locate) for problem in run.problems],
        skipped_everywhere=skipped_everywhere([run]),
        rates=[FailureRate.of(run.header.cell, c.id, c.rate) for c in run.cases if c.rate],
        notes=[note.text for note in run.notes if not note.minor],
    )
    cases, found = _sort_cases(run, policy)
    for each in found:
        getattr(summary, each.kind).append(each.finding)
    executed = _check_counts(run, summary)
    regressions = _check_metrics(run, policy, summary)
    # A failed test outranks a faulty machine, and any problem explains the tests that did not run.
    failed = Problem("tests failed, or did not run")
    cause = decisive([*summary.problems, *([failed] if summary.new else [])])
    cause = cause or (failed if summary.missing else None)
    summary.conclude(cause, skipped=run.skipped or not (run.cases or run.header.root))
    facts = summary.verdict, summary.counts, run.seconds, run.printed, len(summary.missing)
    summary.cells = [CellSummary(run.header, *facts)]
    excused = replace(run, cases=cases, regressions=regressions)
    return Judged(excused, summary, cause, executed, found)


def _sort_cases(run: Run, policy: Policy) -> tuple[list[Case], list[Found]]:
    """All cases, with the excuses that hold now, and those that deserve a look."""
    matcher = Matcher(policy.known or (), run.header)
    for_other_cells = Matcher(policy.known or (), run.header, applying=False)
    cases, found = [], []

    def find(kind: str, case: Case, message: str, link: str = "") -> None:
        rate = f"{case.rate}: " if case.rate and case.rate.failed else ""
        said = rate + text.first_line(message)
        finding = Finding(run.header.cell, case.id, said, link, case.history)
        found.append(Found(kind, finding, case, run, _cause(kind, case, message)))

    for case in run.cases:
        entries, excuse = matcher.find(case), None
        if case.bad and not case.missing:
            if policy.known is None:
                excuse = case.excuse
            elif entry := matcher.excuse_among([*entries, *matcher.behind(case.excuse)], case):
                excuse = entry.excuse
        if excuse != case.excuse:
            case = replace(case, excuse=excuse)
        cases.append(case)
        if case.missing:
            find("missing", case, case.message)
        elif excuse:
            find("known", case, excuse.reason, excuse.link)
        elif case.bad:
            near = entries or for_other_cells.find(case)
            nearest = min(near, key=lambda entry: entry.expired, default=None)
            why = f"({nearest.objection(case, run.header)}) " if nearest else ""
            find("new", case, why + likeness.first_line(case))
        elif case.flaky:
            find("flaky", case, case.earlier[0])
            if case.order_dependent:
                find("order_dependent", case, "failed after others, passed alone")
        elif entries and case.outcome == "passed":
            find("fixed", case, entries[0].reason, entries[0].link)
    return cases, found


def _cause(kind: str, case: Case, message: str) -> str:
    if kind == "flaky":
        return likeness.signature(replace(case, message=message, line=0))
    return likeness.signature(case) if kind == "new" else message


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
        summary.notes.append(AUTOMATIC_CPU)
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


def _regression(found: baselines.Comparison) -> str:
    value = "not recorded" if found.value is None else str(found.value).replace("nan", "NaN")
    baseline = (
        "" if found.baseline is None else f"; its baseline is {found.baseline} ({found.rule})"
    )
    return f"{found.test}: {found.metric} is {value}{baseline}"


def _check_metrics(run: Run, policy: Policy, summary: Summary) -> list[str]:
    """Returns the regressions. Without baselines, those that an earlier gate found still hold."""
    regressions = list(run.regressions or ())
    if policy.baselines or run.regressions is None:
        summary.metrics = list(baselines.compare(run, policy.baselines or Baselines()))
        regressions = [
            _regression(found)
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
