"""The verdict and its grounds, as summary.json holds them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import msgspec

from rigrun.config.decode import FORMAT
from rigrun.gate.baselines import Comparison
from rigrun.model.events import Case, Header, Problem, Run

Verdict = Literal["passed", "failed", "cancelled", "broken", "skipped"]

FINDINGS = ("new", "known", "fixed", "flaky", "order_dependent", "missing")


class Counts(msgspec.Struct, frozen=True):
    total: int = 0
    passed: int = 0
    failed: int = 0
    errored: int = 0
    skipped: int = 0

    @classmethod
    def of(cls, cases: Iterable[Case]) -> "Counts":
        counted: Counter[str] = Counter(case.outcome for case in cases)
        return cls(counted.total(), **counted)

    def __str__(self) -> str:
        outcomes = ("passed", "failed", "errored", "skipped")
        said = [f"{count} {name}" for name in outcomes if (count := getattr(self, name))]
        return ", ".join(said) or "no tests"


class Finding(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A test that deserves a look."""

    cell: str
    test: str
    message: str = ""
    link: str = ""


class Summary(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    name: str
    verdict: Verdict = "passed"
    exit_code: int = 0
    counts: Counts = Counts()
    excluded: int = 0
    seconds: float = 0
    problems: list[Problem] = []
    notes: list[str] = []
    new: list[Finding] = []
    known: list[Finding] = []
    fixed: list[Finding] = []
    flaky: list[Finding] = []
    order_dependent: list[Finding] = []
    missing: list[Finding] = []
    metrics: list[Comparison] = []
    cells: list["CellSummary"] = []

    def decide(self) -> None:
        """Set the verdict. A failed test outranks a faulty machine, which explains missing ones."""
        codes = {problem.exit_code for problem in self.problems}
        if cancelled := [code for code in codes if code > 128]:
            self.verdict, self.exit_code = "cancelled", cancelled[0]
        elif self.new or 1 in codes:
            self.verdict, self.exit_code = "failed", 1
        elif codes:
            self.verdict, self.exit_code = "broken", min(codes)
        elif self.missing:
            self.verdict, self.exit_code = "failed", 1
        else:
            self.verdict, self.exit_code = "passed", 0


class CellSummary(msgspec.Struct, frozen=True):
    header: Header
    verdict: Verdict
    counts: Counts
    seconds: float


@dataclass(frozen=True)
class Report:
    """All that a reporter reads. `summary.cells` and `runs` are in the same order."""

    summary: Summary
    runs: Sequence[Run] = ()

    def new_failures(self, most: int) -> Iterator[tuple[Run, Case]]:
        """The first cases that fail the gate."""
        new = {(finding.cell, finding.test) for finding in self.summary.new[:most]}
        cases = ((run, case) for run in self.runs if new for case in run.cases if case.bad)
        return islice(((r, c) for r, c in cases if (r.header.cell, c.id) in new), most)

    def problems_beyond(self, parts: Sequence["Report"]) -> list[Problem]:
        """The problems of a combined report that none of these parts of it has."""
        theirs = {_within(part.summary, p.text) for part in parts for p in part.summary.problems}
        return [problem for problem in self.summary.problems if problem.text not in theirs]


def combine(
    name: str,
    reports: Sequence[Report],
    problems: Sequence[Problem] = (),
    notes: Sequence[str] = (),
) -> Report:
    """One report for many, with what went wrong or was noticed between them."""
    total = Summary(name=name, problems=list(problems), notes=list(notes))
    for part in (report.summary for report in reports):
        total.problems += [Problem(_within(part, p.text), p.exit_code) for p in part.problems]
        total.notes += [_within(part, note) for note in part.notes]
        total.excluded += part.excluded
        total.seconds += part.seconds
        for field in (*FINDINGS, "metrics", "cells"):
            getattr(total, field).extend(getattr(part, field))
    runs = [run for report in reports for run in report.runs]
    total.counts = Counts.of(case for run in runs for case in run.cases)
    total.decide()
    if total.verdict == "broken" and any(report.summary.exit_code == 1 for report in reports):
        total.verdict, total.exit_code = "failed", 1  # One cell's fault excuses no other cell.
    if not total.exit_code and {report.summary.verdict for report in reports} == {"skipped"}:
        total.verdict = "skipped"
    return Report(total, runs)


def _within(part: Summary, text: str) -> str:
    return text if text.startswith(part.name) else f"{part.name}: {text}"
