"""`known.prune`: drop the known failures that a run proves to be fixed."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rigrun.base import console
from rigrun.base.errors import UsageError
from rigrun.config import flags
from rigrun.config.schema import Suite
from rigrun.gate.known import Entry, Matcher, choices
from rigrun.model.case import Case, scopes
from rigrun.model.events import Header
from rigrun.model.run import Run
from rigrun.triage import known_file, reports

_Found = list[tuple[Run, list[Case]]]
"""The cells in which an entry names some tests, each with those tests' cases."""

# Arguments that ask for part of a suite, apart from those that `flags.narrows` knows.
_SELECTING = ("--lf", "--last-failed", "--sw", "--stepwise", "--testmon", "--splits", "--pyargs")


def prune(out: str, path: Path, suites: Mapping[str, Suite]) -> int:
    """`suites` are the project's, whose matrices tell of cells that this run may lack."""
    if not os.path.lexists(path):
        raise UsageError(f"{path} does not exist; name the file of known failures")
    runs = reports.read(out)
    with known_file.opened(path) as file:
        proof = _Proof(runs, suites)
        doubts = {
            position: next(proof.doubts(file.entries[position], found), "")
            for position, found in sorted(_look_up(file.entries, runs).items())
            if all(_passed(case) for _, cases in found for case in cases)
        }
        fixed = {position for position, doubt in doubts.items() if not doubt}
        file.drop(fixed)
    for position, doubt in doubts.items():
        entry = file.entries[position]
        if doubt:
            console.say(f"kept: {entry.test}: it passed here, but {doubt}", "yellow")
        else:
            console.say(f"fixed: {entry.test}", "green")
    if any(not file.entries[position].device for position in fixed):
        console.say("note: an entry without `device` is judged by this run's cells alone", "yellow")
    console.say(f"dropped {len(fixed):,} and kept {len(file.entries) - len(fixed):,} in {path}")
    return 0


def _passed(case: Case) -> bool:
    return case.outcome == "passed" and not case.flaky


def _look_up(entries: Sequence[Entry], runs: Sequence[Run]) -> dict[int, _Found]:
    """By the position of each entry that names any test of these runs."""
    positions = {id(entry): position for position, entry in enumerate(entries)}
    found: dict[int, _Found] = {}
    for run in runs:
        matcher = Matcher(entries, run.header)
        named: dict[int, list[Case]] = {}
        for case in run.cases:
            for entry in matcher.find(case):
                named.setdefault(positions[id(entry)], []).append(case)
        for position, cases in named.items():
            found.setdefault(position, []).append((run, cases))
    return found


class _Proof:
    """Finds out whether an entry whose tests all passed may stand for others, which did not run."""

    def __init__(self, runs: Sequence[Run], suites: Mapping[str, Suite]) -> None:
        self._runs, self._suites = runs, suites
        self._coverage = {id(run): _Coverage(run) for run in runs}

    def doubts(self, entry: Entry, found: _Found) -> Iterator[str]:
        """The reasons to keep it. If there is none, it is fixed."""
        cells = [run.header for run, _ in found]
        for run, cases in found:
            name = entry.test.strip()
            # A function's name without parameters stands for all of them.
            parametrized = "[" not in name and any("[" in case.id for case in cases)
            if not entry.exact and ("*" in name or parametrized):
                yield from self._coverage[id(run)].gaps(name.partition("*")[0])
        for run in self._runs:
            if run.header not in cells and self._may_have(run, entry, cells):
                yield f"it did not run in {run.header.cell}"
        for variant in _variants(entry):
            if not any(map(variant.applies_to, cells)):
                yield "it also names cells in which it did not run"
        for cell in cells:
            for other in self._siblings(cell):
                if entry.applies_to(other) and other.label not in (c.label for c in cells):
                    yield f"it did not run in {other.label}"

    def _may_have(self, run: Run, entry: Entry, cells: Sequence[Header]) -> bool:
        """Whether a run in which the entry names no test might have had one."""
        if not run.header.run:
            return bool(run.problems)
        if run.header.root:  # Its cases are the suites that it did not get to.
            return any(case.id.startswith(entry.suite or "") for case in run.cases)
        # A cell that broke early does not know its Python or its torch.
        if not (entry if run.header.interpreter else _anywhere(entry)).applies_to(run.header):
            return False
        if run.header.suite in (cell.suite for cell in cells):
            return True
        return self._coverage[id(run)].lost_tests

    def _siblings(self, cell: Header) -> Iterator[Header]:
        """The cell with each combination of its suite's matrix."""
        if cell.axes and (suite := self._suites.get(cell.suite)):
            settled = {"python": reports.release(cell.python), "device": cell.device}
            for axes in suite.matrix.combinations({**settled, "abi": cell.abi}):
                yield replace(cell, axes=axes, torch=axes.get("torch", cell.torch))


def _anywhere(entry: Entry) -> Entry:
    """The entry for every Python, torch and ABI."""
    return replace(entry, python=(), torch=(), abi=None)


def _variants(entry: Entry) -> Iterator[Entry]:
    """The entry with each combination of the values in its lists."""
    keys = {key: choices(getattr(entry, key)) for key in ("suite", "device", "python", "torch")}
    keys = {key: values for key, values in keys.items() if values}
    for values in itertools.product(*keys.values()):
        changes: dict[str, Any] = dict(zip(keys, values, strict=True))
        for axes in itertools.product(*map(choices, entry.axes.values())):
            yield replace(entry, **changes, axes=dict(zip(entry.axes, axes, strict=True)))


class _Coverage:
    """How much of its suite a run has tried."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.lost_tests = bool(run.problems) or any(c.missing or c.uncollected for c in run.cases)
        command = run.header.command
        self._args = command[command.index("--") + 1 :] if "--" in command else ()
        held = {scope for case in run.cases for scope in scopes(case.id)} if self._args else set()
        words = [os.path.normpath(word) for word in self._args if not word.startswith("-")]
        self._paths = [word for word in words if word in held or "/" in word or ".py" in word]
        self._skipped_files = [c.id for c in run.cases if not (c.classname or _passed(c))]

    def gaps(self, start: str) -> Iterator[str]:
        """Why tests whose names begin with `start` may have been left out."""
        run, args, chosen = self._run, self._args, self._run.selected
        native = args and run.header.runner != "pytest"
        selecting = native or flags.narrows(args) or any(a.startswith(_SELECTING) for a in args)
        outside = self._paths and not any(path in scopes(start) for path in self._paths)
        if not run.header.run:
            yield f"{run.header.cell} does not say whether all the tests that it covers were run"
        elif self.lost_tests or chosen.partial or chosen.excluded or chosen.deselected:
            yield "it covers several tests, and part of the suite did not run"
        elif selecting or outside:
            yield "it covers several tests, and the run's arguments chose a part of the suite"
        for file in self._skipped_files:
            if file.startswith(start) or start.startswith(file):
                yield f"it may cover tests in {file}, which was skipped"
