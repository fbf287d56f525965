"""Find the few of many items that bring a failure about."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_MOST_CULPRITS = 4
_TRIES_WITHOUT = 15

Places = tuple[int, ...]


def narrow(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T] | None:
    """Some of the items, in their order, with which it fails, and without any one of which not.

    It must pass with no items. The result is empty if it passes with all of them too, and None if
    it takes more than a few.
    """

    @functools.cache
    def fails_with(places: Places) -> bool:
        return fails([items[place] for place in places])

    every = tuple(range(len(items)))
    if not every:
        return []
    # Most failures have one culprit. Taking it for granted in the half that was not tried finds
    # it at the cost of running each item once.
    guess = every
    while len(guess) > 1:
        earlier, later = _halves(guess)
        guess = later if fails_with(later) else earlier
    if fails_with(guess):
        return [items[guess[0]]]
    if not fails_with(every):
        return []
    found = _fewest(every, (), _MOST_CULPRITS, lambda places: fails_with(tuple(sorted(places))))
    if found is None:
        return None
    # A failure that comes only sometimes makes bystanders look needed.
    for place in found:
        rest = tuple(other for other in found if other != place)
        if rest and any(fails([items[other] for other in rest]) for _ in range(_TRIES_WITHOUT)):
            found = rest
    return [items[place] for place in found]


def _fewest(
    places: Places, kept: Places, most: int, fails_with: Callable[[Places], bool]
) -> Places | None:
    """It fails with `kept` and `places` together, and not with `kept` alone."""
    if len(places) == 1:
        return places
    earlier, later = _halves(places)
    for half in (later, earlier):
        if fails_with(kept + half):
            return _fewest(half, kept, most, fails_with)
    # Each half has a part in it.
    first = _fewest(earlier, kept + later, most - 1, fails_with) if most > 1 else None
    second = first and _fewest(later, kept + first, most - len(first), fails_with)
    return first + second if first and second else None


def _halves(places: Places) -> tuple[Places, Places]:
    return places[: len(places) // 2], places[len(places) // 2 :]
