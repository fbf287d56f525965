"""The one ending of every run: close its journal, write its reports, and show its verdict."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rigrun.base import console, deadlines
from rigrun.base.decisions import log
from rigrun.base.errors import MachineError
from rigrun.gate.summary import Judged, Report, combine
from rigrun.model.problem import Problem
from rigrun.model.run import Run
from rigrun.report import buildkite, github, html, terminal
from rigrun.results import durations, junit_out, masked_json
from rigrun.results.journal import SUMMARY, Journal, remove_reports


def end(
    journal: Journal,
    decide: Callable[[Run], Report],
    *,
    shown: Sequence[Judged] = (),
    deliver: Callable[[], None] = lambda: None,
) -> Report:
    """`decide` judges the journal's run, and `deliver` sends the written reports on.

    If they cannot be written or sent, the run is judged again with that problem, so that no report
    is green beside a failing exit code. `shown` are the parts that have had an ending of their own.
    """
    with deadlines.cleaning_up():
        if cancelled := deadlines.cancelled():
            journal.blame(Problem.of(cancelled))
        report = decide(journal.as_ended())
        try:
            _store(report, journal)
            deliver()
        except (MachineError, deadlines.OutOfTime) as error:
            journal.blame(Problem.of(error))
            report = decide(journal.as_ended())
            with suppress(MachineError):
                remove_reports(journal.folder)
                write(report, journal.folder)
            with suppress(MachineError):
                _write_requested_unless_in_a_flow(report, journal)
        log.info("verdict: %s", terminal.verdict_line(report.summary))
        show(report, journal.folder, shown)
    return report


def _store(report: Report, journal: Journal) -> None:
    own = (run for run in report.runs if run.header.run == journal.header.run)
    journal.end(next(own, None) or journal.as_ended())
    _write_requested_unless_in_a_flow(report, journal)
    write(report, journal.folder)


def _write_requested_unless_in_a_flow(report: Report, journal: Journal) -> None:
    """A flow writes them for its cells, so that they are not green while it is unfinished."""
    if not journal.header.flow:
        write_requested(report)


def write(report: Report, folder: Path) -> None:
    """summary.json comes last, so that its presence vouches for the rest."""
    junit_out.write(_for_junit(report.parts), folder / "junit.xml")
    masked_json.write(durations.of(report.runs), folder / "durations.json")
    html.write(report, folder)
    masked_json.write(report.summary.seen_from(folder), folder / SUMMARY)


def write_requested(report: Report) -> None:
    """Write the files that pytest's `--junitxml` names. Cells that name the same one share it."""
    for path in {run.selected.junit for run in report.runs} - {""}:
        parts = [p for p in report.parts if p.run.selected.junit == path or p.run.header.root]
        named = [each._replace(name=each.run.described.suite_name) for each in _for_junit(parts)]
        junit_out.write(named, Path(path))


def _for_junit(parts: Sequence[Judged]) -> list[junit_out.Suite]:
    """Whoever reads only the JUnit file must see red, also where no test has failed."""

    def has_red_case(part: Judged) -> bool:
        return bool(part.summary.new or part.summary.missing)

    any_red = any(map(has_red_case, parts))
    return [
        junit_out.Suite(part.run, () if seen else part.summary.problems)
        for part in parts
        for seen in [any_red if part.run.header.root else has_red_case(part)]
    ]


def show(
    report: Report, folder: Path | None, shown: Sequence[Judged] = (), *, skips: bool = False
) -> None:
    """On the terminal and the CI service. What went wrong in the `shown` parts is not repeated.

    Of several cells, or with `skips`, the skips that are listed are those that no cell has run.
    """
    rest = [part for part in report.parts if not any(part is other for other in shown)]
    news = combine(report.summary.name, [*rest, *report.quiet_roots]) if shown else report
    with console.turn:
        terminal.show_failures(news)
        github.publish(report, news)
        buildkite.publish(report, news)
        if skips or len(report.summary.cells) > 1:
            terminal.show_skipped_everywhere(report.summary)
        else:
            terminal.show_skips(news)
        terminal.show_verdict(report, folder, news.summary.problems)
