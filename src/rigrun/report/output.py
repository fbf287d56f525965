"""Write a report's files."""

from pathlib import Path

import msgspec

from rigrun.base import files
from rigrun.config.decode import FORMAT
from rigrun.gate.summary import Report
from rigrun.report import html
from rigrun.results import junit_out
from rigrun.results.journal import encode


def write(report: Report, folder: Path) -> None:
    """summary.json comes last, so that its presence vouches for the rest."""
    junit_out.write(report.runs, folder / "junit.xml")
    _write_json({"format": FORMAT, "suites": _durations(report)}, folder / "durations.json")
    html.write(report, folder)
    _write_json(report.summary, folder / "summary.json")


def _durations(report: Report) -> dict[str, dict[str, float]]:
    suites: dict[str, dict[str, float]] = {}
    for run in report.runs:
        timed = {case.id: round(case.seconds, 3) for case in run.cases if not case.missing}
        suites.setdefault(run.header.suite, {}).update(timed if run.header.suite else {})
    return {suite: timed for suite, timed in suites.items() if timed}


def _write_json(value: object, path: Path) -> None:
    with files.replacing(path) as file:
        file.write(msgspec.json.format(encode(value)).decode() + "\n")
