"""What report.html draws, as the records that its scripts read."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rigrun.base import text
from rigrun.gate.summary import FINDINGS, Finding, Report, Summary
from rigrun.model.case import SEVERITY, Case
from rigrun.model.explanation import Explanation
from rigrun.model.run import Run
from rigrun.report import reproduce, timeline
from rigrun.report.timeline import Timeline
from rigrun.results import explained

_TEXT_BUDGET = 8 << 20
"""Characters of traceback and output in all. Later failures keep their first line and their log."""
_OUTCOMES = {outcome: index for index, outcome in enumerate(SEVERITY)}


class _Story(msgspec.Struct, omit_defaults=True, gc=False):
    """What there is to tell of a test that did not simply pass."""

    finding: str = ""
    message: str = ""
    link: str = ""
    selector: str = ""
    fault: str = ""
    earlier: tuple[str, ...] = ()
    order_dependent: bool = False
    history: tuple[str, ...] = ()
    detail: str = ""
    output: str = ""
    cut: bool = False


# A test's id, outcome, seconds, start within its run, index into `places`, and story.
_Row = tuple[str, int, float, float, int, _Story | None]


class _Place(msgspec.Struct):
    """A worker, its devices and its logs. The tests that ran there share one record."""

    worker: int | None
    devices: tuple[str, ...]
    logs: list[str]
    shard: int = 0


class _Cell(msgspec.Struct):
    """What the page needs of a run, besides its entry in the summary."""

    command: tuple[str, str]
    places: list[_Place]
    rows: list[_Row]


class Page(msgspec.Struct):
    """All that the page draws. `explain` reads older pages too, so a new field needs a default."""

    summary: Summary
    cells: list[_Cell]
    explained: Sequence[Explanation] = ()
    timeline: Timeline | None = None


def of(report: Report, folder: Path) -> Page:
    """For a page in `folder`, with what explained.json there says of these runs."""
    summary = report.summary
    cells = _Cells(summary, folder)
    ids = {id_ for run in report.runs for id_ in (run.header.run, *run.replaces)}
    return Page(
        # The rows carry the findings, which would otherwise name every failed test twice.
        replace(summary, **{kind: [] for kind in FINDINGS}, skipped_everywhere=[]),
        [cells.describe(run) for run in report.runs],
        [each for each in explained.read(folder) if each.run in ids],
        timeline.of(report, cells.link),
    )


class _Cells:
    """Turns runs into `_Cell`s, within one budget of text for the whole page."""

    def __init__(self, summary: Summary, folder: Path) -> None:
        self._folder = folder
        self._budget = _TEXT_BUDGET
        self._findings: dict[tuple[str, str, bool], tuple[str, Finding]] = {
            # Another tool's report may hold one name twice, once passed and once failed.
            (finding.cell, finding.test, kind not in ("fixed", "flaky")): (kind, finding)
            for kind in ("known", "fixed", "flaky", "missing", "new")
            for finding in getattr(summary, kind)
        }

    def describe(self, run: Run) -> _Cell:
        places: dict[tuple[int | None, tuple[str, ...], tuple[str, ...], int], int] = {}
        started, findings, cell = run.header.started, self._findings, run.header.cell
        rows: list[_Row] = []
        for case in run.cases:
            found = findings.get((cell, case.id, case.bad)) if findings else None
            has_words = case.message or case.rate
            rows.append(
                (
                    case.id,
                    _OUTCOMES[case.outcome],
                    int(case.seconds * 1e4) / 1e4,
                    int((case.start - started) * 1e3) / 1e3 if case.start else 0,
                    places.setdefault(
                        (case.worker, case.devices, case.logs, case.shard), len(places)
                    ),
                    self._story(run, case, *(found or ())) if found or has_words else None,
                )
            )
        located = [
            _Place(worker, devices, [self.link(run, log) for log in logs], shard)
            for worker, devices, logs, shard in places
        ]
        command = reproduce.around(run.header, apart=reproduce.is_in_the_way(run))
        return _Cell(command, located, rows)

    def link(self, run: Run, log: str) -> str:
        """Relative, so that it still leads to the log once the folder is uploaded or moved."""
        return os.path.relpath(Path(run.folder, log), self._folder)

    def _story(self, run: Run, case: Case, kind: str = "", found: Finding | None = None) -> _Story:
        if not found:
            return _Story(message=text.first_line(case.message) or str(case.rate))
        story = _Story(kind, found.message, found.link, fault=case.fault, earlier=case.earlier)
        story.order_dependent, story.history = case.order_dependent, case.history
        story.selector = reproduce.selector(run.header, case) if run.header.command else ""
        if case.bad:
            # Known failures may spend only half, so that many of them cannot crowd out a new one.
            story.cut = self._budget <= (0 if kind == "new" else _TEXT_BUDGET // 2)
            if not story.cut:
                story.detail, story.output = case.detail or case.message, case.output
                self._budget -= len(story.detail) + len(story.output)
        return story
