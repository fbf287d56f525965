"""Write report.html: the report as JSON, and the files in page/ that draw it, in one file.

The browser builds only the rows in view, so a page costs little to write or open at any size.
"""

import base64
import hashlib
import html
import os
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rigrun.base import console, files, text
from rigrun.gate.summary import FINDINGS, Finding, Report, Summary
from rigrun.model.case import SEVERITY, Case
from rigrun.model.explanation import Explanation
from rigrun.model.run import Run
from rigrun.report import reproduce, terminal
from rigrun.results import explained
from rigrun.results.masked_json import encode

NAME = "report.html"

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("dom.js", "timeline.js", "tests.js", "report.js")
_TEXT_BUDGET = 8 << 20
"""Characters of traceback and output in all. Later failures keep their first line and their log."""
_PARTS = re.compile(
    r'<pre id="plain">(?P<plain>[^<]*?)(?:<span>[^<]*</span>)?\n\nThe whole report needs[^<]*</pre>'
    r'\s*</main>\s*<script id="data" type="application/json">(?P<data>[^<]*)'
)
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


class _Cell(msgspec.Struct):
    """What the page needs of a run, besides its entry in the summary."""

    command: tuple[str, str]
    places: list[_Place]
    rows: list[_Row]


class _Data(msgspec.Struct):
    """All that the page draws."""

    summary: Summary
    cells: list[_Cell]
    explained: Sequence[Explanation] = ()


def write(report: Report, folder: Path) -> None:
    """With what explained.json, if the folder has one, says of these runs."""
    summary = report.summary
    cells = _Cells(summary, folder)
    ids = {id_ for run in report.runs for id_ in (run.header.run, *run.replaces)}
    data = _Data(
        # The rows carry the findings, which would otherwise name every failed test twice.
        replace(summary, **{kind: [] for kind in FINDINGS}, skipped_everywhere=[]),
        [cells.describe(run) for run in report.runs],
        [each for each in explained.read(folder) if each.run in ids],
    )
    _write(data, _as_text("\n".join(_plain_lines(summary))), folder)


def explain(folder: Path, explanations: Sequence[Explanation]) -> None:
    """Draw the folder's page again, if it has one, from its own data and these explanations."""
    try:
        parts = _PARTS.search((folder / NAME).read_text(encoding="utf-8"))
        data = msgspec.json.decode(parts["data"], type=_Data) if parts else None
    except (OSError, ValueError):
        return
    if parts and data and (explanations or data.explained):
        _write(replace(data, explained=explanations), parts["plain"], folder)


def _write(data: _Data, plain: str, folder: Path) -> None:
    script = "\n".join(map(_source, _SCRIPTS))
    page = string.Template(_source("page.html")).substitute(
        title=_as_text(f"{data.summary.verdict.upper()} {data.summary.name}"),
        plain=plain,
        causes=_as_text("".join(f"\n{terminal.cause_line(each)}" for each in data.explained)),
        style=_source("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, no name or output can end the element that holds it.
        data=encode(data).replace(b"<", b"\\u003c").decode(),
    )
    with files.replacing(folder / NAME) as file:
        file.write(page)


def _source(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _as_text(words: str) -> str:
    return html.escape(console.inert(words))


def _plain_lines(summary: Summary) -> Iterator[str]:
    """What is left where scripts are forbidden, as they are in Jenkins's artifacts."""
    yield terminal.verdict_line(summary)
    yield from (problem.text for problem in summary.problems)
    yield from (line for _, line in terminal.finding_lines(summary))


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
        places: dict[tuple[int | None, tuple[str, ...], tuple[str, ...]], int] = {}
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
                    places.setdefault((case.worker, case.devices, case.logs), len(places)),
                    self._story(run, case, *(found or ())) if found or has_words else None,
                )
            )
        located = [
            _Place(worker, devices, [self._link(run, log) for log in logs])
            for worker, devices, logs in places
        ]
        command = reproduce.around(run.header, apart=reproduce.is_in_the_way(run))
        return _Cell(command, located, rows)

    def _link(self, run: Run, log: str) -> str:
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
