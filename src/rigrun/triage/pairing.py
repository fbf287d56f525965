"""Find, for each case of one set of runs, the case of another set that it compares with."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rigrun.base import text
from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.run import Run
from rigrun.triage import reports


class Placed(NamedTuple):
    """A case, and the run that has it."""

    run: Run
    case: Case


Pair = tuple[Placed | None, Placed | None]
"""The old case and the new one."""

_Cases = dict[str, deque[Placed]]
"""One run's, by the name that they have in any JUnit file. A name may come several times."""


def pair(old: Sequence[Run], new: Sequence[Run]) -> Iterator[Pair]:
    """Every case of both sides. A test that several cells have is paired in each of them.

    Cells of one suite are partners, the closest first. The tests of the others go by name alone,
    since a suite may have been renamed or split, or another tool's files may stand for it.
    """
    olds, news = [_by_name(run) for run in old], [_by_name(run) for run in new]
    ranked = sorted(
        _sharing_a_name(olds, news),
        key=lambda at: (_closeness(old[at[0]].header, new[at[1]].header), -at[0], -at[1]),
        reverse=True,
    )
    partners: dict[int, int] = {}
    for o, n in ranked:
        same_suite = old[o].header.run and old[o].header.suite == new[n].header.suite
        if same_suite and o not in partners and n not in partners.values():
            partners[o] = n
    taken = set(partners.values())
    firsts = [{name: cases[0] for name, cases in each.items()} for each in olds]
    others = [(o, n) for o, n in ranked if o not in partners or n not in taken]
    for o, n in (*partners.items(), *others):
        for name in [name for name in news[n] if name in olds[o]]:
            while olds[o][name] and news[n][name]:
                yield olds[o][name].popleft(), news[n][name].popleft()

    # Several cells may have replaced one. If that is still there, the others are additions.
    present = {run.header.cell for run in new if run.header.run}
    for o, n in ranked:
        if n not in taken and new[n].header.run and old[o].header.cell not in present:
            for name in [name for name in news[n] if name in firsts[o]]:
                yield from ((firsts[o][name], placed) for placed in news[n].pop(name))
    yield from ((None, placed) for each in news for cases in each.values() for placed in cases)
    yield from ((placed, None) for each in olds for cases in each.values() for placed in cases)


def _by_name(run: Run) -> _Cases:
    cases: _Cases = {}
    for case in run.cases:
        cases.setdefault(text.shown(case.key), deque()).append(Placed(run, case))
    return cases


def _sharing_a_name(olds: Sequence[_Cases], news: Sequence[_Cases]) -> set[tuple[int, int]]:
    """Pairs of positions. Trying all pairs would not do for a folder of thousands of files."""
    owners: dict[str, tuple[list[int], list[int]]] = {}
    for side, runs in enumerate((olds, news)):
        for position, cases in enumerate(runs):
            for name in cases:
                owners.setdefault(name, ([], []))[side].append(position)
    distinct = {(tuple(these), tuple(those)) for these, those in owners.values()}
    return {(o, n) for these, those in distinct for o in these for n in those}


def _closeness(one: Header, other: Header) -> tuple[int, ...]:
    """Greater for cells that are more alike. The cell of another tool's file is its path."""
    ends = [Path(header.cell).parts[::-1] for header in (one, other)]
    return (
        one.suite == other.suite,
        one.device == other.device,
        sum(other.axes.get(axis) == value for axis, value in one.axes.items() if axis != "torch"),
        reports.release(one.python) == reports.release(other.python),
        one.abi == other.abi,
        one.axes == other.axes,
        reports.release(one.torch) == reports.release(other.torch),
        one.model == other.model,
        *(mine == theirs for mine, theirs in zip(*ends, strict=False)),
    )
