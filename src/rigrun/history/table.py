"""Records indexed by test: what became of each one in each run."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from msgspec.structs import replace

from rigrun.history.record import Record, Stamp

_CURRENT_RECORDS = 100


class Result(NamedTuple):
    """One test in one run."""

    stamp: Stamp
    outcome: Literal["passed", "failed", "flaky"]
    seconds: float
    since: str = ""
    """As `Record.failed` describes it."""

    @property
    def failed(self) -> bool:
        return self.outcome == "failed"


class Table:
    """The results of the records that are added, newest first. A skip is no result.

    Each takes 8 bytes, so that millions fit.
    """

    def __init__(self, wanted: Collection[str] | None = None, files: Collection[str] = ()) -> None:
        """By default it keeps every test.

        `files` are those of `wanted` that stand for a file or a folder which was not collected.
        A record has no such test if all was well, so it has passed where its tests were run.
        """
        self.size = 0
        """How many results the records had, wanted or not."""
        self.troubled: set[str] = set()
        """The tests that have failed at least once."""
        self._wanted, self._files = wanted, set(files)
        self._records: list[Record] = []
        self._rows: dict[str, array[int]] = defaultdict(lambda: array("I"))
        self._seconds: dict[str, array[float]] = defaultdict(lambda: array("f"))

    def add(self, record: Record) -> None:
        row, tests = len(self._records), record.tests
        self._records.append(replace(record, tests={}, demands={}, skipped=frozenset()))
        self.size += len(tests)
        if self._files:
            tests = dict.fromkeys(self._files & _files_of(tests), 0.0) | tests
        for test in tests if self._wanted is None else tests.keys() & self._wanted:
            if test not in record.skipped:
                self._rows[test].append(row)
                self._seconds[test].append(tests[test])
        self.troubled.update(t for t in (*record.failed, *record.flaky) if t in self._rows)

    @property
    def stamps(self) -> list[Stamp]:
        return [record.stamp for record in self._records]

    def current(self) -> list[str]:
        """The tests of the records that were added first. The others have probably been removed."""
        return [test for test, rows in self._rows.items() if rows[0] < _CURRENT_RECORDS]

    def seconds(self, test: str) -> Sequence[float]:
        """Of each of its results, in the order of the records. It is much quicker to get."""
        return self._seconds.get(test, ())

    def results(self, test: str) -> list[Result]:
        """The oldest first."""
        found = []
        for row, seconds in zip(self._rows.get(test, ()), self.seconds(test), strict=True):
            record = self._records[row]
            if test in record.failed:
                found.append(Result(record.stamp, "failed", seconds, record.failed[test]))
            else:
                retried = test in record.flaky
                found.append(Result(record.stamp, "flaky" if retried else "passed", seconds))
        return sorted(found, key=lambda result: result.stamp.started)


def _files_of(tests: Collection[str]) -> set[str]:
    files = {test.partition("::")[0] for test in tests}
    return files | {str(folder) for file in files for folder in PurePosixPath(file).parents}
