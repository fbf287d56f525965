"""The tests, as report.html's scripts read them. There may be 200,000, so the records are small."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from rigrun.base import text
from rigrun.gate.summary import Found, Report
from rigrun.model.budget import CUT, TextBudget
from rigrun.model.case import SEVERITY, Case
from rigrun.model.run import Run
from rigrun.report import groups, reproduce

_TEXT_BUDGET = 16 << 20
_MOST_ATTEMPTS = 20
_OUTCOMES = {outcome: index for index, outcome in enumerate(SEVERITY)}
_NOT_RUN = len(_OUTCOMES)

Text = int
"""An index into the page's texts, where a reason or a traceback stands once for all its copies."""


class _Attempt(msgspec.Struct, omit_defaults=True, gc=False):
    """One run of a test that had several."""

    outcome: str
    message: Text = 0
    detail: Text = 0
    output: Text = 0
    seconds: float | None = None
    place: int | None = None
    round: int | None = None


class _Story(msgspec.Struct, omit_defaults=True, gc=False):
    """What there is to tell of a test that did not simply pass."""

    message: Text = 0
    finding: str = ""
    group: int = 0
    """Its group's place among those of its finding."""
    line: Text = 0
    """Where most of that group's failures were raised."""
    link: str = ""
    selector: str = ""
    fault: str = ""
    order_dependent: bool = False
    history: tuple[str, ...] = ()
    detail: Text = 0
    output: Text = 0
    cut: bool = False
    attempts: tuple[_Attempt, ...] = ()


# A test's id, outcome, seconds, start within its run if known, index into `places`, and story.
_Row = tuple[str, int, float, float | None, int, _Story | None]


class _Place(msgspec.Struct):
    """A worker, its devices and its logs. The tests that ran there share one record."""

    worker: int | None
    devices: tuple[str, ...]
    logs: list[str]
    shard: int


class Cell(msgspec.Struct):
    """What the page needs of a run, besides its entry in the summary."""

    command: tuple[str, str]
    places: list[_Place]
    rows: list[_Row]


class Texts:
    """The page's messages, tracebacks and output, each once, and within one budget."""

    def __init__(self) -> None:
        self._indexes = {"": 0}
        self._budget = TextBudget(_TEXT_BUDGET)

    def __iter__(self) -> Iterator[str]:
        return iter(self._indexes)

    def add(self, words: str) -> Text:
        return self._indexes.setdefault(words, len(self._indexes))

    def add_if_room(self, owner: Case, detail: str, output: str = "") -> tuple[Text, Text]:
        """A traceback and its output."""
        size = sum(len(words) for words in (detail, output) if words not in self._indexes)
        if not self._budget.affords(size, owner):
            detail, output = CUT, ""
        return self.add(detail), self.add(output)


class _Grouped(NamedTuple):
    """A finding, with the number and the shared line of its group."""

    found: Found
    group: int
    line: Text


def cells(report: Report, folder: Path, texts: Texts) -> list[Cell]:
    """For a page in `folder`."""
    # By identity, since another tool's report may hold one name twice.
    findings = {
        id(found.case): _Grouped(found, number, line)
        for kind in ("new", "known", "fixed", "flaky", "missing")
        for number, group in enumerate(groups.of(report, kind))
        for line in [texts.add(groups.shared_line(group))]
        for found in group
    }
    return [_Rows(run, texts).cell(findings, folder) for run in report.runs]


class _Rows:
    """Makes one run's rows."""

    def __init__(self, run: Run, texts: Texts) -> None:
        self._run, self._texts = run, texts
        self._places: dict[tuple[int | None, tuple[str, ...], tuple[str, ...], int], int] = {}
        self._attempts: dict[str, list[Case]] = {}
        for attempt in run.attempts:
            if attempt.outcome != "passed":
                self._attempts.setdefault(attempt.id, []).append(attempt)

    def cell(self, findings: dict[int, _Grouped], folder: Path) -> Cell:
        run = self._run
        rows = [
            (
                case.id,
                _NOT_RUN if case.missing else _OUTCOMES[case.outcome],
                int(case.seconds * 1e4) / 1e4,
                int((case.start - run.header.started) * 1e3) / 1e3 if case.start else None,
                self._place(case),
                self._story(case, findings.get(id(case))),
            )
            for case in run.cases
        ]
        places = [
            _Place(
                worker,
                devices,
                [run.link(log, folder) for log in logs],
                shard,
            )
            for worker, devices, logs, shard in self._places
        ]
        return Cell(reproduce.of_cell(run), places, rows)

    def _place(self, case: Case) -> int:
        place = case.worker, case.devices, case.logs, case.shard
        return self._places.setdefault(place, len(self._places))

    def _story(self, case: Case, grouped: _Grouped | None) -> _Story | None:
        if not (grouped or case.message or case.rate or case.id in self._attempts):
            return None
        story, texts = _Story(), self._texts
        if not grouped:
            story.message = texts.add(text.clip(case.message, 4000) or str(case.rate or ""))
        else:
            found, story.group, story.line = grouped
            story.finding, finding = found.kind, found.finding
            story.message, story.link = texts.add(finding.message), finding.link
            story.fault, story.history = case.fault, case.history
            story.order_dependent = case.order_dependent
            if self._run.header.command:
                story.selector = reproduce.selector(self._run.header, case)
        if case.bad and (case.output or case.fault != "not-run"):
            detail = case.detail or case.message
            story.detail, story.output = texts.add_if_room(case, detail, case.output)
            story.cut = story.detail == texts.add(CUT)
        story.attempts = tuple(self._other_attempts(case))[:_MOST_ATTEMPTS]
        return story

    def _other_attempts(self, case: Case) -> Iterator[_Attempt]:
        """Those that did not pass, apart from the one that gave the verdict."""
        recorded = [each for each in self._attempts.get(case.id, ()) if each.start != case.start]
        for each in recorded[:_MOST_ATTEMPTS]:
            message = self._texts.add(text.first_line(each.message))
            detail, output = self._texts.add_if_room(each, each.detail, each.output)
            facts = each.seconds, self._place(each), each.round if case.rate else None
            yield _Attempt(each.outcome, message, detail, output, *facts)
        if not recorded:
            yield from self._unrecorded(case, self._attempts.get(case.parent, ()))

    def _unrecorded(self, case: Case, of_its_command: Sequence[Case]) -> Iterator[_Attempt]:
        """Attempts that a plugin or a command made, or that are known from a JUnit file."""
        for number, words in enumerate(case.earlier[:_MOST_ATTEMPTS]):
            message, _, detail = words.partition("\n")
            attempt = _Attempt("failed", self._texts.add(message))
            attempt.detail, _ = self._texts.add_if_room(case, detail)
            if len(of_its_command) == len(case.earlier):
                attempt.place = self._place(of_its_command[number])
            yield attempt
