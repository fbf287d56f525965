"""Decide which test may start now, by the rules that one ctest process would keep."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from rigrun.runners.ctest import resources
from rigrun.runners.ctest.listing import Entry, with_fixtures
from rigrun.runners.ctest.resources import Slots


@dataclass(frozen=True)
class Permit:
    """Permission to run one test."""

    entry: Entry
    share: Slots | None
    """None if no specification applies, or if ctest is to have all of it."""
    unmet: tuple[str, ...]
    """The set-up tests that failed. With any, the test must not run."""


class ReadyQueue:
    """Keeps DEPENDS, fixtures, RESOURCE_LOCK, RUN_SERIAL, PROCESSORS and RESOURCE_GROUPS.

    `entries` are in an order that keeps DEPENDS. Those that the `selected` ones need as fixtures
    are run too. `slots` gives the resource specification: nothing if there is none, and None if it
    is unknown. It is asked late, because a set-up test may write it.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        selected: Collection[Entry],
        processors: int,
        slots: Callable[[], Slots | None] = Slots,
        retries: int = 0,
    ) -> None:
        self._entries = with_fixtures(selected, entries)
        self._processors = processors
        self._slots = slots
        self._waiting = dict.fromkeys(self._entries)
        self._running: dict[Entry, Permit] = {}
        self._retries = retries
        self._failed: Counter[Entry] = Counter()
        """How often in a row."""
        self._reserved: set[Entry] = set()
        """Second runs. Each is left to the worker that was chosen for it."""

    def is_open(self, entry: Entry) -> bool:
        """Whether it has yet to end."""
        return entry in self._waiting or entry in self._running

    def start(self, preferred: Entry | None = None) -> Permit | None:
        """The preferred test if it may start, or else the first that may."""
        others = (entry for entry in self._waiting if entry not in self._reserved)
        for entry in chain([preferred] if preferred in self._waiting else [], others):
            if entry and (permit := self._permit(entry)):
                del self._waiting[entry]
                self._running[entry] = permit
                return permit
        return None

    def end(self, entry: Entry, *, failed: bool) -> None:
        del self._running[entry]
        self._reserved.discard(entry)
        self._failed[entry] = self._failed[entry] + 1 if failed else 0

    def again(self, entry: Entry) -> bool:
        """Queue a test that has ended, and the fixtures that it no longer has.

        False if that must wait, because one of them is being cleaned up just now.
        """
        needed = with_fixtures([entry], self._entries)
        fixtures = entry.sets_up.union(*(other.requires for other in needed))
        cleaners = [other for other in self._entries if other.cleans_up & fixtures]
        if any(other in self._running for other in cleaners):
            return False
        done = [other for other in cleaners if not self.is_open(other)]
        gone = fixtures & set().union(*(other.cleans_up for other in done))
        lacking = (e for e in needed if e.sets_up and self._is_owed(e, gone))
        queued = {entry, *done, *lacking, *self._waiting} - self._running.keys()
        self._waiting = {other: None for other in self._entries if other in queued}
        self._reserved.add(entry)
        return True

    def _is_owed(self, set_up: Entry, gone: set[str]) -> bool:
        """Whether it must run again: it failed and has a retry left, or its fixture is `gone`."""
        failures = self._failed[set_up]
        return failures <= self._retries if failures else bool(set_up.sets_up & gone)

    def _permit(self, entry: Entry) -> Permit | None:
        if any(map(self.is_open, entry.after)) or not self._has_room(entry):
            return None
        unmet = tuple(e.id for e in entry.after if self._failed[e] and e.sets_up & entry.requires)
        if unmet or not _has_groups(entry) or (slots := self._slots()) == Slots():
            return Permit(entry, None, unmet)
        holders = [permit.share for permit in self._running.values() if _has_groups(permit.entry)]
        if slots is None or resources.fit(entry, slots) is None:
            return None if holders else Permit(entry, None, unmet)
        free = slots - sum((slots if share is None else share for share in holders), Slots())
        share = resources.fit(entry, free)
        return None if share is None else Permit(entry, share, unmet)

    def _has_room(self, entry: Entry) -> bool:
        together = [entry, *self._running]
        locks = entry.names("RESOURCE_LOCK")
        return not self._running or not (
            any(each.properties.get("RUN_SERIAL") for each in together)
            or any(locks & other.names("RESOURCE_LOCK") for other in self._running)
            or sum(each.properties.get("PROCESSORS", 1) for each in together) > self._processors
        )


def _has_groups(entry: Entry) -> bool:
    return bool(entry.properties.get("RESOURCE_GROUPS"))
