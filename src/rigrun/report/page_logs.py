"""What the page lists of a run apart from its tests: its steps, and the files about itself."""

import os
from pathlib import Path

import msgspec

from rigrun.gate.summary import Report
from rigrun.model.run import Run

_STEPS = ("container", "set-up", "teardown")


class Step(msgspec.Struct, frozen=True):
    """One step of a pipeline, or the start of its container."""

    name: str
    seconds: float
    failed: bool
    shard: int
    log: str


class Record(msgspec.Struct, frozen=True):
    """One run's steps and files. All links are relative to the page."""

    name: str
    steps: list[Step]
    files: list[str]
    """Such as logs/rigrun.log and logs/environment.json."""


def records(report: Report, folder: Path) -> list[Record]:
    """For a page in `folder`. A flow comes before its cells, also if nothing went wrong in it."""
    runs = [*(root.run for root in report.quiet_roots), *report.runs]
    found = (_record(run, folder) for run in sorted(runs, key=lambda run: not run.header.root))
    return [record for record in found if record.steps or record.files]


def _record(run: Run, folder: Path) -> Record:
    def link(log: str) -> str:
        return run.link(log, folder) if log and os.path.isfile(run.locate(log)) else ""  # noqa: PTH113

    blamed = {run.locate(log) for problem in run.problems for log in problem.logs}
    steps = [
        Step(span.name, span.seconds, run.locate(span.log) in blamed, span.shard, link(span.log))
        for span in run.spans
        if span.kind in _STEPS and span.log
    ]
    return Record(run.header.cell, steps, list(filter(None, map(link, run.linked))))
