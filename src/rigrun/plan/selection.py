"""Narrow what was collected to what this run is to do: lists, `--last-failed`, and shards."""

import hashlib
import heapq
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from rigrun.config.decode import FORMAT, convert, read_json
from rigrun.config.schema import Suite
from rigrun.config.values import Record, Shard
from rigrun.model.events import Case
from rigrun.results.history import History, Seconds
from rigrun.schedule.jobs import Test, group_of, scopes


class Durations(Record, frozen=True):
    """durations.json: seconds for each test of each suite."""

    format: int = FORMAT
    suites: dict[str, dict[str, Seconds]] = {}


def read_durations(path: str | None, suite: str) -> dict[str, float]:
    if path is None:
        return {}
    return convert(read_json(Path(path)), Durations, path).suites.get(suite, {})


def last_failed(tests: Sequence[Test], failed: set[str]) -> list[Test]:
    """A file or a folder that could not be collected stands for all its tests."""
    return [test for test in tests if not failed.isdisjoint({test.file, *scopes(test.id)})]


def is_named(name: str, test: Test | Case) -> bool:
    """Whether `name` is the test's id, its file, or its name in a JUnit report."""
    case = test if isinstance(test, Case) else test.case("passed")
    return name in (case.id, case.file, case.key)


def shard(
    suite: Suite, tests: Sequence[Test], which: Shard, durations: Mapping[str, float]
) -> tuple[list[Test], str]:
    """One shard's tests, and a digest of the whole division, on which all shards must agree.

    Only the ids and the durations file count. Each machine's own history differs, and so may
    its order of collection.
    """
    # A file that the gate made from JUnit reports has their names for the tests, not the ids.
    by_name = ((test.id, durations.get(test.case("passed").key)) for test in tests)
    known = {id_: seconds for id_, seconds in by_name if seconds is not None}
    seconds = History(durations=known | dict(durations)).estimate(test.id for test in tests)
    units: dict[str, list[str]] = {}
    for test in sorted(tests, key=lambda test: test.id):
        units.setdefault(group_of(suite, test) or test.id, []).append(test.id)
    weights = {unit: sum(seconds[id_] + 1e-4 for id_ in ids) for unit, ids in units.items()}
    # Or every small suite of a pipeline would go to its first shards.
    first = zlib.crc32(suite.name.encode()) if len(units) < which.count else 0
    used = range(first, first + min(which.count, len(units)))
    loads = sorted((0.0, number % which.count + 1) for number in used)
    owners = {}
    for unit in sorted(units, key=lambda unit: -weights[unit]):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + weights[unit], index))
        owners.update(dict.fromkeys(units[unit], index))
    digest = hashlib.sha256(repr((which.count, sorted(owners.items()))).encode()).hexdigest()[:16]
    return [test for test in tests if owners[test.id] == which.index], digest
