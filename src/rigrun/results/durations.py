"""durations.json: seconds for each test of each suite, by which shards are balanced."""

from collections.abc import Iterable
from pathlib import Path

from rigrun.config.decode import FORMAT, convert, read_json
from rigrun.config.values import Record
from rigrun.model.run import Run
from rigrun.results.history import Seconds


class Durations(Record, frozen=True):
    """durations.json: each test's seconds, by suite, or by a combination of its matrix."""

    format: int = FORMAT
    suites: dict[str, dict[str, Seconds]] = {}


def read(path: str | None, *names: str) -> dict[str, float]:
    """Those of the first of these suites that the file has."""
    suites = {} if path is None else convert(read_json(Path(path)), Durations, path).suites
    return next((suites[name] for name in names if name in suites), {})


def of(runs: Iterable[Run]) -> Durations:
    suites: dict[str, dict[str, float]] = {}
    for run in runs:
        timed = {case.id: round(case.seconds, 3) for case in run.cases if not case.missing}
        if timed and run.header.suite:
            suites.setdefault(run.header.label, {}).update(timed)
    return Durations(suites=suites)
