"""The verdict and its grounds, as summary.json holds them."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from rigrun.base.rates import Rate
from rigrun.base.text import clip
from rigrun.config.decode import FORMAT
from rigrun.gate.baselines import Comparison
from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.problem import Problem, ProblemKind, decisive
from rigrun.model.run import Run

Verdict = Literal["passed", "failed", "cancelled", "broken", "skipped"]

FINDINGS = ("new", "known", "fixed", "flaky", "order_dependent", "missing")
AUTOMATIC_CPU = "cpu was chosen automatically, because no accelerator is visible"
"""A note that is about the machine, so a report has it once, however many cells it has."""

_VERDICTS: dict[ProblemKind, Verdict] = {
    "cancelled": "cancelled",
    "failure": "failed",
    "usage": "broken",
    "machine": "broken",
}


class Counts(msgspec.Struct, frozen=True):
    """Cases by outcome. The four outcomes add up to the total."""

    total: int = 0
    passed: int = 0
    failed: int = 0
    errored: int = 0
    skipped: int = 0

    @classmethod
    def of(cls, cases: Iterable[Case]) -> "Counts":
        counted: Counter[str] = Counter(case.outcome for case in cases)
        return cls(counted.total(), **counted)

    def in_words(self, not_run: int) -> str:
        """JUnit counts a test that never ran as errored. People are told of the two apart."""
        counts = {
            "passed": self.passed,
            "failed": self.failed,
            "errored": self.errored - not_run,
            "skipped": self.skipped,
            "not run": not_run,
        }
        return ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "no tests"


class Finding(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A test that deserves a look."""

    cell: str
    test: str
    message: str = ""
    link: str = ""
    history: tuple[str, ...] = ()


class FailureRate(msgspec.Struct, frozen=True, gc=False):
    """How often a test failed under `repeat`."""

    cell: str
    test: str
    failed: int
    runs: int
    rate: float
    interval: tuple[float, float]

    @classmethod
    def of(cls, cell: str, test: str, rate: Rate) -> "FailureRate":
        low, high = (round(bound, 6) for bound in rate.interval)
        return cls(cell, test, rate.failed, rate.runs, round(rate.share, 6), (low, high))


class Summary(msgspec.Struct, kw_only=True):
    """summary.json. docs/reports.md describes each key."""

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
    skipped_everywhere: list[Finding] = []
    rates: list[FailureRate] = []
    metrics: list[Comparison] = []
    cells: list["CellSummary"] = []

    def seen_from(self, folder: Path) -> "Summary":
        """For a file in `folder`. Until then, the problems have the whole paths of their logs."""
        link = partial(os.path.relpath, start=folder)
        return msgspec.structs.replace(self, problems=[p.with_logs(link) for p in self.problems])

    def conclude(self, cause: Problem | None, *, skipped: bool) -> None:
        if cause:
            self.verdict, self.exit_code = _VERDICTS[cause.kind], cause.exit_code
        elif skipped:
            self.verdict = "skipped"


class CellSummary(msgspec.Struct, frozen=True):
    """One cell's line in a summary."""

    header: Header
    verdict: Verdict
    counts: Counts
    seconds: float
    printed: Sequence[str] = ()
    """The runner's own header and summary."""
    not_run: int = 0
    """How many of the errored tests did not start or did not finish."""

    @property
    def tally(self) -> str:
        return self.counts.in_words(self.not_run)


class Found(NamedTuple):
    """A finding, with what it is about."""

    kind: str
    """One of `FINDINGS`."""
    finding: Finding
    case: Case
    run: Run
    cause: str
    """Equal for findings of one kind that probably have one cause."""


@dataclass(frozen=True)
class Judged:
    """One run, and what the gate made of it."""

    run: Run
    summary: Summary
    cause: Problem | None
    """What gives the verdict, unless that is passed or skipped."""
    executed: int
    """How many of its tests count towards `min_tests`."""
    found: Sequence[Found]
    """The summary's findings, in the order of the cases."""


@dataclass(frozen=True)
class Report:
    """All that a view reads. `summary.cells` and `parts` are in the same order."""

    summary: Summary
    parts: Sequence[Judged] = ()
    quiet_roots: Sequence[Judged] = ()
    """The runs of flows in which nothing went wrong. They add only their notes."""

    @classmethod
    def of(cls, only: Judged) -> "Report":
        return cls(only.summary, [only])

    @property
    def runs(self) -> list[Run]:
        return [part.run for part in self.parts]


def combine(name: str, judged: Sequence[Judged]) -> Report:
    """One report for many runs."""
    total, parts, quiet_roots = Summary(name=name), [], []
    for each in sorted(judged, key=lambda each: not each.run.header.root):
        own = each.summary
        notes = [note for note in own.notes if note != AUTOMATIC_CPU]
        total.notes += notes if own.name == name else [_within(own, note) for note in notes]
    if any(AUTOMATIC_CPU in each.summary.notes for each in judged):
        total.notes.append(AUTOMATIC_CPU)
    for each in judged:
        if each.run.header.root and each.summary.verdict == "passed":
            quiet_roots.append(each)
            continue
        parts.append(each)
        own = each.summary
        total.problems += [p.saying(_within(own, p.text)) for p in own.problems]
        total.excluded += own.excluded
        total.seconds += own.seconds
        for field in (*FINDINGS, "rates", "metrics", "cells"):
            getattr(total, field).extend(getattr(own, field))
    ids = {each.run.header.run for each in judged}
    for flow in (each.run for each in judged if each.run.header.root and each.run.seconds):
        if ids <= {flow.header.run, *flow.parts}:  # Its time includes that of all the others.
            total.seconds = flow.seconds
    total.counts = Counts.of(case for part in parts for case in part.run.cases)
    total.skipped_everywhere = skipped_everywhere([part.run for part in parts])
    cause = decisive(filter(None, (part.cause for part in parts)))
    total.conclude(cause, skipped=all(part.summary.verdict == "skipped" for part in parts))
    return Report(total, parts, quiet_roots)


def skipped_everywhere(runs: Sequence[Run]) -> list[Finding]:
    """The tests that every cell which has them has skipped. An xfail has run."""
    found: dict[str, Finding] = {}
    for run in runs:
        for case in (case for case in run.cases if case.outcome == "skipped" and not case.xfail):
            found.setdefault(case.key, Finding(run.header.cell, case.id, clip(case.message, 1000)))
    for case in (case for run in runs for case in run.cases) if found else ():
        if case.outcome != "skipped" or case.xfail:
            found.pop(case.key, None)
    return list(found.values())


def _within(part: Summary, text: str) -> str:
    return text if text.startswith(part.name) else f"{part.name}: {text}"
