"""`history.show`: find the project's history, and print what it says of each cell or one test."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from rigrun.base import console, secrets, text
from rigrun.base.errors import MachineError, UsageError
from rigrun.config.history import Address, anchored, store_of
from rigrun.config.placeholders import fill
from rigrun.config.schema import Config
from rigrun.config.upload import Upload
from rigrun.history import archive, checkout, marks, trends
from rigrun.history.archive import Archive
from rigrun.history.record import Stamp
from rigrun.history.table import Result, Table
from rigrun.results import history

_SECONDS = 10
_SECONDS_FOR_A_CELL = 120
_MOST_RESULTS = 2_000_000
"""Of one cell."""
_ROWS = 10

Row = tuple[str, ...]


def show(config: Config, given: str | None, only: str | None) -> None:
    root = Path(config.root)
    local = [history.load(path) for path in sorted(history.folder().glob("*.json"))]
    local = [known for known in local if known.cwd and Path(known.cwd).is_relative_to(root)]
    only = only and secrets.mask(only)
    if given is not None:
        addresses = _stores([anchored(given, Path.cwd())])
    else:
        addresses = _stores(_configured(config)) or _stores([known.shared for known in local])
    shown = 0
    for address in addresses:
        bases = checkout.find(root, root).bases
        for title, table in _tables(address, only):
            shown += _show_test(title, table, only, bases) if only else _show_cell(title, table)
    if not addresses:
        shown = sum(_show_local(known, only) for known in local)
        console.say("note: flaky tests, slowdowns and hosts need --history, or that key", "yellow")
    where = text.sample([address.to for address in addresses]) or "this machine's cache"
    if only and not shown:
        raise UsageError(f"--only: {where} has no result of {only}; give a test's whole id")
    if not shown:
        console.say(f"no run is on record in {where}")


def _configured(config: Config) -> list[Address]:
    root, suites = Path(config.root), config.suites.values()
    of_pipelines = (
        fill(pipeline.history, {"root": config.root, "pipeline": pipeline.name})
        for pipeline in config.pipelines.values()
    )
    default = getattr(config.defaults, "history", None)
    return [anchored(a, root) for a in (default, *(s.history for s in suites), *of_pipelines)]


def _stores(addresses: Sequence[Address]) -> list[Upload]:
    try:
        return list({store.to: store for store in map(store_of, addresses) if store}.values())
    except ValueError as error:
        raise UsageError(f"--{error}") from None


def _tables(address: Upload, only: str | None) -> Iterator[tuple[str, Table]]:
    """Each cell's, with a line that says what it holds."""
    unreadable: set[str] = set()
    try:
        for folder in Archive(address, _SECONDS, unreadable).folders():
            visit = Archive(address, _SECONDS_FOR_A_CELL, unreadable)
            names, table = visit.names(folder), Table({only} if only else None)
            part = ""
            for record in visit.read(folder, names):
                table.add(record)
                if table.size >= _MOST_RESULTS:
                    part = f", the newest of {len(names):,}"
                    break
            if stamps := table.stamps:
                runs = text.plural(len(stamps), "run")
                yield f"{folder}: {runs} since {_when(stamps[-1])}{part}", table
    except MachineError as error:
        raise MachineError(f"the history at {address.to} cannot be read: {error}") from None
    if unreadable:
        console.say(f"note: {archive.passed_over(unreadable)}", "yellow")


def _show_cell(title: str, table: Table) -> bool:
    console.say(title, "bold")
    _section("flakiest", _flakiest(table))
    _section("slowest", _slowest(table))
    _section("slowed down", _slowed(table))
    _section("hosts that fail more than others", _hosts(table))
    console.say()
    return True


def _flakiest(table: Table) -> list[Row]:
    found = []
    for test in table.troubled:
        results = table.results(test)
        if recoveries := trends.flakiness(results):
            found.append((-recoveries / (len(results) + _ROWS), test, marks.tally(results)))
    return [(tally, test) for _, test, tally in sorted(found)]


def _slowest(table: Table) -> list[Row]:
    # Only a few hundred are looked at closely. The newest results come first.
    likely = heapq.nlargest(50 * _ROWS, table.current(), key=lambda t: max(table.seconds(t)[:5]))
    timed = ((trends.usual_seconds(table.results(test)), test) for test in likely)
    return [(_seconds(seconds), test) for seconds, test in heapq.nlargest(_ROWS, timed)]


def _slowed(table: Table) -> list[Row]:
    likely = (test for test in table.current() if trends.may_have_slowed(table.seconds(test)))
    found = [(test, slow) for test in likely if (slow := trends.slowdown(table.results(test)))]
    found.sort(key=lambda each: each[1].before - each[1].now)
    return [(_slower(slowdown), test) for test, slowdown in found]


def _hosts(table: Table) -> list[Row]:
    return [
        (
            found.host,
            f"in {found.own.failed} of its {found.own.runs} runs a test failed that passes"
            f" elsewhere; on the others, in {found.others.failed} of {found.others.runs}",
        )
        for found in trends.bad_hosts(table)
    ]


def _show_test(title: str, table: Table, test: str, bases: Sequence[str]) -> bool:
    if not (results := table.results(test)):
        return False
    branches = {stamp.branch for stamp in table.stamps}
    base = next((branch for branch in bases if branch in branches), "")
    console.say(f"{test} in {title}", "bold")
    said = [marks.tally(results[-marks.RUNS :])]
    if commit := marks.failing_since(results, base):
        said.append(f"fails on the base branch since {commit}")
    if trends.flakiness(results):
        said.append("flaky")
    said.append(f"takes {_seconds(trends.usual_seconds(results))}")
    if slowdown := trends.slowdown(results):
        said.append(f"slowed down: {_slower(slowdown)}")
    console.say("; ".join(said))
    console.table([_row(result) for result in reversed(results[-marks.RUNS :])])
    console.say()
    return True


def _row(result: Result) -> Row:
    stamp = result.stamp
    commit = stamp.commit[:12] + ("+" if stamp.modified else "")
    where = commit, stamp.branch, stamp.host, stamp.device, stamp.model
    return (f"  {_when(stamp)}", result.outcome, _seconds(result.seconds), *where)


def _show_local(known: history.History, only: str | None) -> bool:
    """The cache has only each test's last run."""
    timed = [(s, test) for test, s in known.durations.items() if only in (None, test)]
    if timed:
        console.say(f"{known.cell}: each test's last run on this machine", "bold")
        _section("slowest", [(_seconds(s), test) for s, test in heapq.nlargest(_ROWS, timed)])
        _section("failed", [(test,) for test in sorted(known.failed) if only in (None, test)])
        console.say()
    return bool(timed)


def _section(heading: str, rows: Sequence[Row]) -> None:
    console.say(f"{heading}:" if rows else f"{heading}: none")
    console.table([(f"  {first}", *rest) for first, *rest in rows[:_ROWS]])
    if len(rows) > _ROWS:
        console.say(f"  and {len(rows) - _ROWS:,} more")


def _slower(slowdown: trends.Slowdown) -> str:
    since = slowdown.since.commit[:12] or _when(slowdown.since)
    return f"{_seconds(slowdown.before)} to {_seconds(slowdown.now)} since {since}"


def _seconds(seconds: float) -> str:
    return f"{seconds:.2f}s" if seconds < 10 else text.duration(seconds)


def _when(stamp: Stamp) -> str:
    return f"{datetime.fromtimestamp(stamp.started, timezone.utc):%Y-%m-%d %H:%M} UTC"
