"""The last screen: what failed, and the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rigrun.base import console, text
from rigrun.base.rates import Rate
from rigrun.gate.summary import FINDINGS, Finding, Report, Summary
from rigrun.model.explanation import Explanation
from rigrun.model.problem import Problem
from rigrun.report import reproduce

_VERDICT_COLOURS = {"passed": "green", "skipped": "yellow"}
_FINDING_COLOURS = {"new": "red", "missing": "red", "known": "dim", "fixed": "green"}
_MOST_TRACEBACKS = 10
_MOST_NAMES = 20


def show_failures(report: Report) -> None:
    for run, case in report.new_failures(_MOST_TRACEBACKS):
        console.say(f"\n{case.outcome.upper()} {case.id}", "red")
        console.quote(text.clip(case.detail or case.message, 6000))
        if case.output.strip():
            console.say("  output:")
            console.quote(text.clip(case.output, 4000))
        for mark in case.history:
            console.say(f"  history: {mark}", "yellow")
        for log in case.logs:
            console.say(f"  log: {Path(run.folder, log)}")
        if command := reproduce.command(run, case):
            console.say(f"  reproduce: {command}")


def show_explanations(explanations: Sequence[Explanation]) -> None:
    several = len({each.cell for each in explanations}) > 1
    for each in explanations:
        where = f" (in {each.cell})" if several else ""
        console.say(f"\n{cause_line(each)}{where}", "yellow" if each.cause == "unknown" else "bold")
        console.quote(each.message)
        for line in evidence_lines(each):
            console.say(f"  {line}")
        if each.command:
            console.say(f"  reproduce: {each.command}")


def cause_line(found: Explanation) -> str:
    culprit = f", culprit {found.culprit}" if found.culprit else ""
    return f"{found.test}: {found.cause}{culprit}"


def evidence_lines(found: Explanation) -> Iterator[str]:
    yield from found.evidence
    if found.alike:
        yield f"Failed in the same way: {text.sample(found.alike, 3)}."


def causes_line(explanations: Sequence[Explanation]) -> str:
    counted = Counter(each.cause for each in explanations).most_common()
    failures = sum(1 + len(each.alike) for each in explanations)
    causes = ", ".join(f"{count} {cause}" for cause, count in counted)
    grouped = f", tried as {len(explanations):,}" if failures > len(explanations) else ""
    return f"EXPLAINED {text.plural(failures, 'failure')}{grouped}: {causes}"


def show_skipped_everywhere(summary: Summary) -> None:
    for _, line in finding_lines(summary, ["skipped_everywhere"]):
        console.say(line, "yellow")


def show_verdict(report: Report, folder: Path | None, problems: Sequence[Problem]) -> None:
    """`problems` are those that no part's own last screen has shown."""
    summary = report.summary
    console.say()
    if len(summary.cells) > 1:
        console.table(
            [
                (cell.verdict, cell.header.cell, text.duration(cell.seconds), str(cell.counts))
                for cell in summary.cells
            ]
        )
    # What fails the run comes last, next to the verdict, where it cannot have scrolled away.
    for kind, line in finding_lines(summary, (*FINDINGS[1:], FINDINGS[0])):
        console.say(line, _FINDING_COLOURS.get(kind, "yellow"))
    if matched := sum(metric.status == "matched" for metric in summary.metrics):
        console.say(f"metrics: {matched:,} of {len(summary.metrics):,} match their baselines")
    if steady := [each.runs for each in summary.rates if not each.failed]:
        tests = text.plural(len(steady), "test")
        console.say(f"repeated: {tests} {'each ' if steady[1:] else ''}{Rate(0, min(steady))}")
    for note in summary.notes:
        console.say(f"note: {note}", "yellow")
    for problem in problems:
        console.error(problem.text)
    if folder:
        console.say(f"reports: {folder}")
    console.say(verdict_line(summary), _VERDICT_COLOURS.get(summary.verdict, "red"))


def finding_lines(summary: Summary, kinds: Sequence[str] = FINDINGS) -> Iterator[tuple[str, str]]:
    """The first few findings of each kind, each as its kind and a line."""
    for kind in kinds:
        findings, label = getattr(summary, kind), kind.replace("_", "-")
        # One missing package can fail dozens of files, which would crowd out the other causes.
        alike: dict[object, list[Finding]] = {}
        for number, finding in enumerate(sorted(findings, key=lambda finding: finding.test)):
            cause = (finding.cell, finding.message) if len(findings) > _MOST_NAMES else number
            alike.setdefault(cause, []).append(finding)
        groups = list(alike.values())
        for first, *others in groups[:_MOST_NAMES]:
            more = f" and {len(others):,} more" if others else ""
            where = f" (in {first.cell})" if len(summary.cells) > 1 else ""
            marks = [m for m in first.history if all(m in other.history for other in others)]
            shared_marks = f" [{'; '.join(marks)}]" if marks else ""
            yield kind, f"{label}: {first.test}{more}: {first.message}{where}{shared_marks}"
        if unnamed := sum(map(len, groups[_MOST_NAMES:])):
            yield kind, f"{label}: and {unnamed:,} more"


def verdict_line(summary: Summary) -> str:
    automatic = any(c.header.automatic and c.header.device == "cpu" for c in summary.cells)
    where = " on cpu (chosen automatically)" if automatic else ""
    excluded = f", {summary.excluded} excluded" if summary.excluded else ""
    known = f" ({len(summary.known)} known)" if summary.known else ""
    line = f"{summary.counts}{known}{excluded} in {text.duration(summary.seconds)}{where}"
    return f"{summary.verdict.upper()} {summary.name}: {line}"
