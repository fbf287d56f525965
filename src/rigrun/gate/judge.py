"""The gate: judge a run. Every run passes through it, and so can anyone's JUnit files."""

from dataclasses import dataclass

from rigrun.base import text
from rigrun.gate import baselines
from rigrun.gate.baselines import Baselines
from rigrun.gate.known import Entry, Matcher, excuse_among
from rigrun.gate.summary import CellSummary, Counts, Finding, Report, Summary
from rigrun.model.events import Case, Problem, Run


@dataclass(frozen=True)
class Policy:
    """Where a part is None, a run keeps what it was judged by before."""

    known: tuple[Entry, ...] | None = None
    baselines: Baselines | None = None


def judge(run: Run, policy: Policy) -> Report:
    summary = Summary(
        name=run.header.cell,
        counts=Counts.of(run.cases),
        excluded=run.selected.excluded,
        seconds=run.seconds,
        problems=list(run.problems),
        notes=[note.text for note in run.notes if not note.minor],
    )
    _sort_cases(run, policy, summary)
    _check_counts(run, summary)
    _check_metrics(run, policy, summary)
    summary.decide()
    if not (summary.exit_code or run.cases):
        summary.verdict = "skipped"  # Only a shard that was left without tests gets here.
    summary.cells = [CellSummary(run.header, summary.verdict, summary.counts, run.seconds)]
    return Report(summary, [run])


def _sort_cases(run: Run, policy: Policy, summary: Summary) -> None:
    before = (Entry(test=test, reason=reason, crash=True) for test, reason in run.excused.items())
    known = before if policy.known is None else policy.known
    matcher = Matcher(known, run.header)
    run.excused = {}

    def finding(case: Case, message: str, link: str = "") -> Finding:
        return Finding(run.header.cell, case.id, text.first_line(message), link)

    for case in run.cases:
        entries = matcher.find(case)
        if case.missing:
            summary.missing.append(finding(case, case.message))
        elif case.bad:
            if excuse := excuse_among(entries, case):
                summary.known.append(finding(case, excuse.reason, excuse.link))
                run.excused[case.key] = excuse.reason
            else:
                why = f"({entries[0].objection(case)}) " if entries else ""
                summary.new.append(finding(case, why + case.message))
        elif case.flaky:
            summary.flaky.append(finding(case, case.earlier[0]))
            if case.order_dependent:
                summary.order_dependent.append(finding(case, "failed after others, passed alone"))
        elif entries and case.outcome == "passed":
            summary.fixed.append(finding(case, entries[0].reason, entries[0].link))


def _check_counts(run: Run, summary: Summary) -> None:
    header, counts = run.header, summary.counts
    executed = counts.total - counts.skipped - len(summary.missing)
    # A shard's minimum is checked when the shards are gated together.
    least = 0 if header.shard or run.selected.partial else header.min_tests
    if summary.problems or summary.missing:
        pass  # These already say why too little ran.
    elif not counts.total and run.selected.elsewhere:
        tests = text.plural(run.selected.elsewhere, "test")
        summary.notes.append(f"nothing to run: the suite's {tests} went to other shards")
    elif not counts.total:
        left_out = f" ({summary.excluded} excluded by a list)" if summary.excluded else ""
        summary.problems.append(Problem(f"no tests ran: the selection is empty{left_out}"))
    elif not executed:
        reason = text.first_line(run.cases[0].message) or "no reason given"
        summary.problems.append(
            Problem(f"no tests ran: all {counts.total} were skipped ({reason})")
        )
    elif executed < least:
        ran = text.plural(executed, "test")
        summary.problems.append(Problem(f"only {ran} ran, and min_tests is {least}"))
    if header.max_skipped is not None and counts.skipped > header.max_skipped:
        skipped = text.plural(counts.skipped, "test")
        summary.problems.append(Problem(f"{skipped} skipped; max_skipped is {header.max_skipped}"))

    if header.automatic and header.device == "cpu":
        summary.notes.append("cpu was chosen automatically, because no accelerator is visible")
    if counts.skipped and header.device_count < len(header.devices):
        summary.notes.append(
            f"{text.plural(counts.skipped, 'test')} skipped while each job saw"
            f" {header.device_count} of {len(header.devices)} devices;"
            " if they need more, use --device-count"
        )


def _check_metrics(run: Run, policy: Policy, summary: Summary) -> None:
    if policy.baselines or not run.header.run:
        summary.metrics = list(baselines.compare(run, policy.baselines or Baselines()))
        run.regressions = [
            f"{found.test}: {found.metric} is"
            f" {'not recorded' if found.value is None else found.value};"
            f" its baseline is {found.baseline} ({found.rule})"
            for found in summary.metrics
            if found.status in ("regressed", "not recorded")
        ]
    summary.problems += map(Problem, run.regressions)
    if unchecked := sum(found.status == "no baseline" for found in summary.metrics):
        summary.notes.append(
            f"{text.plural(unchecked, 'metric')} not checked: no baseline for"
            f" {baselines.setting(run.header)}; --update-baseline stores one"
        )
