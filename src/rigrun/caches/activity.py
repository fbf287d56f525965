"""Estimate how much of a run went to compiling, from the times of the files that it wrote."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from rigrun.caches import compilers

_SECONDS_FOR_A_FILE = 1.0
"""A compiler is taken to have been at work for this long before it wrote one."""


def seconds_compiling(env: Mapping[str, str], start: float, end: float) -> float:
    """For how long, between two `time.time()`s, at least one process was compiling."""
    total, reached = 0.0, start
    for began, ended in sorted(_spans(compilers.in_use(env), start)):
        total += max(0, min(ended, end) - max(began, reached))
        reached = max(reached, ended)
    return total


def _spans(folders: Mapping[str, Path], since: float) -> Iterator[tuple[float, float]]:
    for variable, folder in folders.items():
        times = {path: facts.st_mtime for path, facts in compilers.files_in(folder, since)}
        for path, time in times.items():
            began = time - _SECONDS_FOR_A_FILE
            if variable == compilers.EXTENSIONS:  # One file can take minutes there.
                began = min(began, times.get(path.with_name("build.ninja"), began))
            yield began, time
