"""Find the few of many items that bring a failure about."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_MOST_CULPRITS = 4
_TRIES_WITHOUT = 15

Places = tuple[int, ...]


def likeliest(
    items: Sequence[T], each_fails: Callable[[list[Sequence[T]]], list[bool]], at_once: int
) -> Sequence[T]:
    """The one item that brings the failure about, if one does. The caller must check that.

    `each_fails` tries up to `at_once` parts side by side. If none fails, the culprit is taken to
    be in the one part that was not tried, so no item is tried more than once on average.
    """
    while len(items) > 1:
        count = min(len(items), at_once + 1)
        ends = [len(items) * number // count for number in range(count + 1)]
        untried, *parts = (items[start:end] for start, end in itertools.pairwise(ends))
        items = [untried, *itertools.compress(parts, each_fails(parts))][-1]
    return items


def narrow(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T] | None:
    """A set of the items, in their order, that `fails`, and in which each one is needed for that.

    The empty set must pass. The result is empty if the whole set passes too, and None if a failure
    takes more than a few items.
    """

    def fails_with(places: Places) -> bool:
        return fails([items[place] for place in sorted(places)])

    every = tuple(range(len(items)))
    if not (every and fails_with(every)):
        return []
    if (found := _fewest(every, (), _MOST_CULPRITS, fails_with)) is None:
        return None
    # A failure that comes only sometimes makes bystanders look needed.
    for place in found:
        rest = tuple(other for other in found if other != place)
        if rest and any(fails_with(rest) for _ in range(_TRIES_WITHOUT)):
            found = rest
    return [items[place] for place in found]


def _fewest(
    places: Places, kept: Places, most: int, fails_with: Callable[[Places], bool]
) -> Places | None:
    """It fails with `kept` and `places` together, and not with `kept` alone."""
    if len(places) == 1:
        return places
    earlier, later = places[: len(places) // 2], places[len(places) // 2 :]
    for half in (later, earlier):
        if fails_with(kept + half):
            return _fewest(half, kept, most, fails_with)
    # Each half has a part in it.
    first = _fewest(earlier, kept + later, most - 1, fails_with) if most > 1 else None
    second = first and _fewest(later, kept + first, most - len(first), fails_with)
    return first + second if first and second else None
