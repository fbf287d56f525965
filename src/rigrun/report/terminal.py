"""The last screen: what failed, and the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence, Sized
from itertools import chain
from pathlib import Path

from rigrun.base import console, text
from rigrun.base.rates import Rate
from rigrun.gate.summary import AUTOMATIC_CPU, FINDINGS, Found, Report, Summary
from rigrun.model.explanation import Explanation
from rigrun.model.problem import Problem
from rigrun.report import groups, reproduce

_VERDICT_COLOURS = {"passed": "green", "skipped": "yellow"}
_FINDING_COLOURS = {"new": "red", "missing": "red", "known": "dim", "fixed": "green"}
_MOST_TRACEBACKS = 10
_MOST_NAMES = 20
_MOST_REASONS = 10


def show_failures(report: Report) -> None:
    """One traceback for each cause."""
    for group in groups.of(report, "new")[:_MOST_TRACEBACKS]:
        shown = groups.example(group)
        case, run = shown.case, shown.run
        console.say(f"\n{case.outcome.upper()} {case.id}{alike_words(group)}", "red")
        console.quote(text.clip(case.detail or case.message, 6000))
        if case.output.strip():
            console.say("  output:")
            console.quote(text.clip(case.output, 4000))
        if others := [each.case.id for each in group if each is not shown]:
            console.say(f"  alike: {text.sample(others, 3)}")
        for mark in case.history:
            console.say(f"  history: {mark}", "yellow")
        for log in case.logs:
            console.say(f"  log: {Path(run.folder, log)}")
        if command := reproduce.command(run, case):
            console.say(f"  reproduce: {command}")


def alike_words(group: Sequence[Found]) -> str:
    """To follow the name of the group's example."""
    return f", and {len(group) - 1:,} more that failed in the same way" if group[1:] else ""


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
    by_culprit = groups.largest_first(explanations, lambda each: (each.cause, each.culprit))
    if any(len(same) > 1 and same[0].culprit for same in by_culprit):
        console.say()
        for same in by_culprit:
            failures = text.plural(sum(1 + len(each.alike) for each in same), "failure")
            console.say(f"{failures}: {_cause_words(same[0])}")


def cause_line(found: Explanation) -> str:
    return f"{found.test}: {_cause_words(found)}"


def _cause_words(found: Explanation) -> str:
    return f"{found.cause}, culprit {found.culprit}" if found.culprit else found.cause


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


def show_skips(report: Report) -> None:
    """An expected failure has run, and is left out."""
    cases = (case for run in report.runs for case in run.cases if not case.xfail)
    _show_reasons("skipped", [(c.id, c.message) for c in cases if c.outcome == "skipped"])


def show_problem(problem: Problem) -> None:
    console.error(problem.text)
    console.quote(problem.unsaid)
    for log in problem.logs:
        console.say(f"  log: {log}")


def show_skipped_everywhere(summary: Summary) -> None:
    skips = [(finding.test, finding.message) for finding in summary.skipped_everywhere]
    _show_reasons("skipped-everywhere", skips)


def _show_reasons(label: str, skips: Sequence[tuple[str, str]]) -> None:
    """A line for each of the commonest reasons. `skips` are tests' ids, each with its reason."""
    by_reason = groups.largest_first(skips, lambda skip: skip[1])
    if by_reason:
        console.say()
    for group in by_reason[:_MOST_REASONS]:
        test, reason = group[0]
        whole = " ".join(text.clip(reason, 1000).split()) or "no reason given"
        console.say(f"{label}: {test}{_and_more(group)}: {whole}", "yellow")
    if unnamed := sum(map(len, by_reason[_MOST_REASONS:])):
        console.say(f"{label}: and {unnamed:,} more", "yellow")


def _and_more(group: Sized) -> str:
    return f" and {len(group) - 1:,} more" if len(group) > 1 else ""


def show_verdict(report: Report, folder: Path | None, problems: Sequence[Problem]) -> None:
    """`problems` are those that no part's own last screen has shown."""
    summary = report.summary
    console.say()
    if len(summary.cells) > 1:
        console.table(
            [
                (cell.verdict, cell.header.cell, text.duration(cell.seconds), cell.tally)
                for cell in summary.cells
            ]
        )
    # What fails the run comes last, next to the verdict, where it cannot have scrolled away.
    for kind, line in finding_lines(report, (*FINDINGS[1:], FINDINGS[0])):
        console.say(line, _FINDING_COLOURS.get(kind, "yellow"))
    if matched := sum(metric.status == "matched" for metric in summary.metrics):
        console.say(f"metrics: {matched:,} of {len(summary.metrics):,} match their baselines")
    if steady := [each.runs for each in summary.rates if not each.failed]:
        tests = text.plural(len(steady), "test")
        console.say(f"repeated: {tests} {'each ' if steady[1:] else ''}{Rate(0, min(steady))}")
    for note in summary.notes:
        if note != AUTOMATIC_CPU:  # The verdict's line says that.
            console.say(f"note: {note}", "yellow")
    for problem in problems:
        show_problem(problem)
    if folder:
        console.say(f"reports: {folder}")
    console.say(verdict_line(summary), _VERDICT_COLOURS.get(summary.verdict, "red"))


def finding_lines(report: Report, kinds: Sequence[str] = FINDINGS) -> Iterator[tuple[str, str]]:
    """Each as its kind and a line: for each test if they are few, and otherwise for each cause."""
    for kind in kinds:
        label, found = kind.replace("_", "-"), groups.of(report, kind)
        if sum(map(len, found)) <= _MOST_NAMES:
            found = [[each] for each in sorted(chain(*found), key=lambda each: each.case.id)]
        for group in found[:_MOST_NAMES]:
            first, cells = group[0].finding, sorted({each.finding.cell for each in group})
            where = f" (in {text.sample(cells, 3)})" if len(report.summary.cells) > 1 else ""
            marks = [m for m in first.history if all(m in each.finding.history for each in group)]
            history = f" [{'; '.join(marks)}]" if marks else ""
            line = f" (at {shared})" if (shared := groups.shared_line(group)) else ""
            tests = first.test + _and_more(group)
            yield kind, f"{label}: {tests}: {first.message}{line}{where}{history}"
        if unnamed := sum(map(len, found[_MOST_NAMES:])):
            yield kind, f"{label}: and {unnamed:,} more"


def verdict_line(summary: Summary) -> str:
    automatic = any(c.header.automatic and c.header.device == "cpu" for c in summary.cells)
    where = " on cpu (chosen automatically)" if automatic else ""
    excluded = f", {summary.excluded} excluded" if summary.excluded else ""
    known = f" ({len(summary.known)} known)" if summary.known else ""
    tally = summary.counts.in_words(len(summary.missing))
    line = f"{tally}{known}{excluded} in {text.duration(summary.seconds)}{where}"
    return f"{summary.verdict.upper()} {summary.name}: {line}"
