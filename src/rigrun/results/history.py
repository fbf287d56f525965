"""What earlier runs of a suite taught. It is a cache: losing it costs only time."""

import hashlib
import statistics
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from rigrun.base import files
from rigrun.base.errors import MachineError
from rigrun.config.decode import FORMAT
from rigrun.config.values import Count
from rigrun.model.events import Case
from rigrun.schedule.jobs import scopes

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]

_UNKNOWN_SECONDS = 0.001
_MOST_TESTS = 500_000


class History(msgspec.Struct):
    format: int = FORMAT
    durations: dict[str, Seconds] = {}
    failed: set[str] = set()
    forks: bool | None = None
    """Whether workers could be forked from a collected process."""
    reads: tuple[str, ...] = ()
    """The variables that differ between workers and were read during collection."""
    peak_mib: Count = 0

    def estimate(self, tests: Iterable[str]) -> dict[str, float]:
        """Each test's duration. A new test is taken for an average one."""
        usual = statistics.fmean(self.durations.values() or [_UNKNOWN_SECONDS])
        return {test: self.durations.get(test, usual) for test in tests}

    def learn(self, cases: Iterable[Case]) -> None:
        failed = set()
        for case in cases:
            test = case.parent or case.id
            if self.failed:
                self.failed -= {case.file, *scopes(test)}
            if case.bad:
                failed.add(test)
            if not (case.missing or case.parent):
                self.durations.pop(test, None)  # The oldest are the first to be forgotten.
                self.durations[test] = round(case.seconds, 4)
        self.failed |= failed
        if len(self.durations) > _MOST_TESTS:
            self.durations = dict(list(self.durations.items())[-_MOST_TESTS:])


def locate(*identity: object) -> Path:
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    return files.cache_dir() / "history" / f"{digest}.json"


def load(path: Path) -> History:
    with suppress(OSError, ValueError, RecursionError):
        history = msgspec.json.decode(path.read_bytes(), type=History)
        if history.format == FORMAT:
            return history
    return History()


def save(history: History, path: Path) -> None:
    with suppress(MachineError), files.replacing(path) as file:
        file.write(msgspec.json.encode(history).decode())
