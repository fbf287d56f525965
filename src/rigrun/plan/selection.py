"""Narrow what was collected to what this run is to do: lists, `--only`, shards, `--last-failed`."""

import hashlib
import heapq
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rigrun.base import secrets, text
from rigrun.base.decisions import log
from rigrun.config.schema import Suite
from rigrun.config.values import Shard
from rigrun.model.case import Case, Test
from rigrun.plan.cell import Cell
from rigrun.plan.name_lists import TestList
from rigrun.results.history import History
from rigrun.schedule.jobs import group_of


@dataclass(frozen=True)
class Selection:
    """The fields that are not described here are those of the `Selected` event."""

    tests: list[Test]
    cases: list[Case]
    """Those of collection's own results that belong to this run."""
    excluded: int
    digest: str
    partial: bool
    elsewhere: int
    note: str


def select(
    cell: Cell,
    collected: Sequence[Test],
    uncollected: Sequence[Case],
    history: History,
    root: str = "",
) -> Selection:
    """`root` is the folder that the tests' files are relative to, if the runner has said."""
    if cell.exclude.files or cell.include.files:
        cell.exclude.locate(Path(root) if root else None)
        cell.include.locate(Path(root) if root else None)
    tests = [test for test in collected if cell.wants(test)]
    why = "a skip_dict names this file, and it does not exist"
    absent = (Test(file, "", file, file) for file in cell.absent_files())
    uncollected = [*uncollected, *(t.case("errored", why, phase="collection") for t in absent)]
    # What a broken file holds is unknown, so only a list that names it whole leaves it out.
    cases = [
        case
        for case in uncollected
        if not cell.exclude.has_name_of(Test(case.id, case.classname, case.name, case.file))
    ]
    excluded = len(collected) - len(tests) + len(uncollected) - len(cases)
    digest, partial, elsewhere = "", False, 0
    notes = [_unmatched(cell.exclude, "exclude"), _unmatched(cell.include, "include")]
    if names := [name for name in cell.flags.only if name]:
        (tests, cases), partial = _only(names, tests, cases), True
    if cell.flags.shard:
        whole = [test.id for test in tests]
        tests, digest = shard(cell.suite, tests, cell.flags.shard, cell.durations)
        elsewhere = len(whole) - len(tests)
        # Every shard reports a broken file. Only the one with the first test reports skipped ones.
        if whole and min(whole) not in {test.id for test in tests}:
            cases = [case for case in cases if case.bad]
    if cell.flags.last_failed:
        if failed := [test for test in tests if history.has_failed(test)]:
            tests, partial = failed, True
        else:
            notes.append("no failure of these tests is on record, so all of them run")
    note = ". ".join(filter(None, notes))
    return Selection(tests, cases, excluded, digest, partial, elsewhere, note)


def _unmatched(listed: TestList, key: str) -> str:
    if not (entries := listed.unmatched()):
        return ""
    log.info("%s: these entries match no test:\n%s", key, "\n".join(map(str, entries)))
    count = "1 entry matches" if len(entries) == 1 else f"{len(entries):,} entries match"
    return f"{key}: {count} no test: {text.sample([str(entry) for entry in entries], 20, '; ')}"


def _only(
    names: Sequence[str], tests: Sequence[Test], cases: Sequence[Case]
) -> tuple[list[Test], list[Case]]:
    """The tests that have these names, in the names' order."""
    kept: dict[Test, None] = {}
    kept_cases: list[Case] = []
    absent = []
    for name in dict.fromkeys(names):
        own_tests = [test for test in tests if is_named(name, test.case("passed"))]
        own_cases = [case for case in cases if is_named(name, case)]
        kept |= dict.fromkeys(own_tests)
        kept_cases += [case for case in own_cases if case not in kept_cases]
        if not (own_tests or own_cases):
            absent.append(name)
    if not absent:
        return list(kept), kept_cases
    # A name may match nothing because its file could not be collected, so all such cases stay.
    lacking = [Test(name, "", name).not_run("--only matches no test") for name in absent]
    return list(kept), [*cases, *lacking] if kept or kept_cases else list(cases)


def is_named(name: str, case: Case) -> bool:
    """Whether `name` is the test's id, its file, or its name in a JUnit report."""
    # A gtest name that two binaries share has the binary before it in a report.
    shared = case.key.removeprefix(f"{case.file}.")
    return name in (case.id, case.file, case.key, shared, secrets.mask(case.id))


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
    # If a suite has fewer units than there are shards, its name picks the shard to start at.
    # Otherwise all of a pipeline's small suites would go to the first.
    first = zlib.crc32(suite.label.encode()) if len(units) < which.count else 0
    used = range(first, first + min(which.count, len(units)))
    loads = sorted((0.0, number % which.count + 1) for number in used)
    owners = {}
    for unit in sorted(units, key=lambda unit: -weights[unit]):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + weights[unit], index))
        owners.update(dict.fromkeys(units[unit], index))
    digest = hashlib.sha256(repr((which.count, sorted(owners.items()))).encode()).hexdigest()[:16]
    return [test for test in tests if owners[test.id] == which.index], digest
