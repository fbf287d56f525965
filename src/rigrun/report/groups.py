"""Put the tests that failed, or skipped, for one cause together. Every view shows these groups."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from typing import TypeVar

from rigrun.gate.summary import Found, Report
from rigrun.model import likeness, origin
from rigrun.model.budget import CUT
from rigrun.model.case import Case
from rigrun.runners import stacks

T = TypeVar("T")

_ENOUGH_ALIKE = 3
"""Fewer failures than this may have the same words by chance, and must also share their line."""
_SAMPLE = 100


def of(report: Report, kind: str) -> list[list[Found]]:
    """The findings of one kind, from all cells, by their cause. The largest group comes first."""
    found = (each for part in report.parts for each in part.found if each.kind == kind)
    if kind != "new":
        return largest_first(found, lambda each: each.cause)
    groups = largest_first(found, lambda each: (each.cause, _whereabouts(each.case)))
    groups = _joined(groups, lambda case: (likeness.nameless_signature(case), _whereabouts(case)))
    groups = [part for group in groups for part in _parted_by_raise(group)]
    groups = [part for group in groups for part in _parted_if_few(group)]
    return _joined(groups, lambda case: likeness.fixture_trace(case) or id(case))


def example(group: list[Found]) -> Found:
    """The first one whose traceback was kept. Those of later copies may have been cut."""
    return next((each for each in group if each.case.detail != CUT), group[0])


def shared_line(group: list[Found]) -> str:
    """The `file:line` from which most of a group's failures were raised, or ""."""
    sample = [each.case for each in group[:_SAMPLE] if each.case.bad and each.case.detail != CUT]
    lines = Counter(map(origin.raised_at, sample))
    return next((line for line, count in lines.items() if count > max(1, len(sample) / 2)), "")


def largest_first(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items in groups, by their key."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return sorted(groups.values(), key=len, reverse=True)


def _joined(groups: list[list[Found]], key: Callable[[Case], Hashable]) -> list[list[Found]]:
    """Groups whose examples have the same key become one."""
    alike = largest_first(groups, lambda group: key(example(group).case))
    return sorted((list(chain(*same)) for same in alike), key=len, reverse=True)


def _parted_by_raise(group: list[Found]) -> list[list[Found]]:
    """A `raise` that failed several tests is a cause of its own, whatever else has its words."""
    places = [origin.raise_statement(each.case) for each in group]
    common = [p for p, count in Counter(places).most_common() if p and count >= _ENOUGH_ALIKE]
    parts: dict[str, list[Found]] = {place: [] for place in (*common, "")}
    for each, place in zip(group, places, strict=True):
        likeliest = place or next(iter(parts))  # Its traceback may be cut, or quoted.
        parts.get(likeliest, parts[""]).append(each)
    return list(filter(None, parts.values()))


def _parted_if_few(group: list[Found]) -> list[list[Found]]:
    if len(group) >= _ENOUGH_ALIKE:
        return [group]
    return largest_first(group, lambda each: (each.case.file, each.case.line))


def _whereabouts(case: Case) -> Hashable:
    """For messages that fit any cause, and whose signature does not say where they arose."""
    if not case.fault:  # A JUnit file has no line for a plain `assert`, but has its source.
        lacks_line = not case.line and "\nE " in case.detail
        return likeness.statements(origin.unwrapped(case)) if lacks_line else ()
    if threads := stacks.read(case.output):  # All segfaults read alike, as do all timeouts.
        return threads[0][0].file, threads[0][0].function
    return case.id.partition("[")[0]
