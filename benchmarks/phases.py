"""Say where the time of one rigrun command went, from its journal."""

from itertools import groupby
from operator import attrgetter
from pathlib import Path

from rigrun.results import journal


def of(path: Path, began: float, ended: float) -> dict[str, float]:
    """`began` and `ended` are the command's, by `time.time`. The first three figures sum to it."""
    ran = (case for case in journal.read(path).cases if case.start)
    cases = sorted(ran, key=attrgetter("worker", "start"))
    workers = [list(own) for _, own in groupby(cases, attrgetter("worker"))]
    first = min(case.start for case in cases)
    last = max(case.start + case.seconds for case in cases)
    return {
        "until the first test": first - began,
        "from then to the end of the last": last - first,
        "after that": ended - last,
        "workers that ran a test": len(workers),
        "from the first to begin to the last": max(own[0].start for own in workers) - first,
        "their first tests, summed": sum(own[0].seconds for own in workers),
        "the other tests, summed": sum(case.seconds for own in workers for case in own[1:]),
        "the longest test": max(case.seconds for case in cases),
    }
