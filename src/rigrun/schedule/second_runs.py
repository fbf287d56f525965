"""Undo the harm of rigrun's own choices: crowding, and hiding devices from a test.

A test that may have suffered either runs again without it, and that run decides. Each test leaves
a `Demand` for the history, so that it needs no second run next time.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rigrun.base import text
from rigrun.model.case import Case, Demand, Shortage, Test
from rigrun.schedule.demands import Memory
from rigrun.schedule.jobs import Needs
from rigrun.schedule.seats import Seat

SMALL_MIB = 2048
"""Tests that take less are not remembered one by one."""
_RUNS_TO_REMEMBER = 20
"""A test is then tried as any other again: it may have changed, or been another's victim."""

_NUMBERS = {"two": 2, "three": 3, "four": 4, "eight": 8}
_DEVICES = r"(?:\w+ )?(?:[gxnt]pu|device|accelerator|card)s?\b(?! (?:\w+ )?memory)"
_COUNTED = re.compile(rf"\b(\d+|{'|'.join(_NUMBERS)})\+?[ -]?(?:or more )?{_DEVICES}", re.I)
_TOO_FEW = re.compile(
    r"device_count|(?:multi(?:ple)?|several|more|enough|insufficient|few|than one|only one|single)"
    rf"[ _-]?{_DEVICES}",
    re.I,
)
_HAPPENED: dict[Shortage, str] = {
    "device-memory": "ran out of memory on a shared device, and ran again alone",
    "host-memory": "ran out of host memory beside other tests, and ran again alone",
    "port": "found an address in use beside other tests, and ran again alone",
    "": "skipped while devices were hidden, and ran with more",
}


class _First(NamedTuple):
    """An attempt that did not count."""

    case: Case
    shortage: Shortage


class SecondRuns:
    """Decides which of a cell's attempts get a second run, and learns tests' demands from all."""

    def __init__(self, known: Mapping[str, Demand]) -> None:
        self.demands: dict[str, Demand] = {}
        """What this run has learnt. An empty one means that the test needs nothing special."""
        self.usual = Memory()
        """The most that one of the small tests took."""
        self._shortage: Shortage = ""
        """The cause of the latest second run. It is empty for hidden devices."""
        self._known = known
        self._firsts: dict[tuple[str, int], _First] = {}
        """By test and round."""
        self._helped: dict[Shortage, list[str]] = defaultdict(list)

    def withdraw(self, test: Test) -> Case | None:
        """A test's first attempt, when there is to be no second."""
        first = self._firsts.pop((test.id, test.round), None)
        return first.case if first else None

    def has_tried(self, test: Test) -> bool:
        return (test.id, test.round) in self._firsts

    def wanted(
        self, case: Case, needs: Needs, seat: Seat, pressure: Shortage, usable: int
    ) -> Needs | None:
        """The needs for a second run, if there is cause for one.

        `pressure` is the memory that was seen nearly full meanwhile. `usable` is how many devices
        the test may be given, or zero if the user has decided that.
        """
        if case.outcome == "passed" or case.missing:
            return None
        # A test that fails as expected needs no excuse.
        shortage = "" if case.xfail else case.shortage or pressure
        if shortage == "device-memory" and seat.shared:
            again = needs._replace(alone=True, device_mib=0, host_mib=0)
        elif shortage not in ("", "device-memory") and seat.accompanied:
            again = needs._replace(alone=True, apart=True, device_mib=0, host_mib=0)
        elif case.outcome == "skipped" and needs.devices < usable:
            shortage, (devices, unsure) = "", _more_devices(case.message, needs.devices, usable)
            if unsure and needs.unsure:  # It has had all that were free.
                return None
            again = needs._replace(devices=devices, unsure=unsure)
        else:
            return None
        self._shortage = shortage
        self.put_off(case)
        return again

    def put_off(self, case: Case) -> None:
        """Have an attempt not count, for the same cause as the last."""
        earlier = self._firsts.get((case.id, case.round))
        kept = earlier.case if earlier and earlier.case.bad else case
        self._firsts[case.id, case.round] = _First(kept, self._shortage)

    def conclude(self, case: Case, needs: Needs, used: Memory, usable: int) -> Case:
        """The verdict, given the last attempt."""
        first, known = self._firsts.pop((case.id, case.round), None), self._known.get(case.id)
        if first and first.case.bad and (case.outcome == "skipped" or case.missing):
            case = first.case  # By itself, a test may lack what it depends on.
        if case.missing:
            return case
        device_mib, host_mib = (mib if mib >= SMALL_MIB else 0 for mib in used)
        if case.bad and known:  # It may have failed before it took all that it needs.
            device_mib, host_mib = max(device_mib, known.device_mib), max(host_mib, known.host_mib)
        demand = Demand(device_mib, host_mib)
        self.usual = Memory(*map(max, self.usual, (mib if mib < SMALL_MIB else 0 for mib in used)))
        if known and known.runs > 1 and not known.unsure:
            demand = replace(known, device_mib=device_mib, host_mib=host_mib, runs=known.runs - 1)
        if first and first.case.outcome != case.outcome:
            self._helped[first.shortage].append(case.id)
            demand = _after_a_second_run(demand, first, needs, was_measured=bool(known))
        elif case.outcome == "skipped" and usable > 1:
            # It goes straight to all devices next time, since they may matter by then.
            demand = replace(demand, devices=usable, unsure=True)
        if known or demand != Demand():  # Of several rounds, one that had a second run tells most.
            earlier = self.demands.get(case.id, demand)
            self.demands[case.id] = max(demand, earlier, key=lambda each: each.runs)
        return case

    def notes(self) -> Iterator[str]:
        for shortage, tests in self._helped.items():
            yield f"{text.sample(sorted(set(tests)))} {_HAPPENED[shortage]}"


def _after_a_second_run(demand: Demand, first: _First, needs: Needs, was_measured: bool) -> Demand:
    demand = replace(demand, runs=_RUNS_TO_REMEMBER)
    if not first.shortage:
        return replace(demand, devices=needs.devices, unsure=False)
    size = {"device-memory": demand.device_mib, "host-memory": demand.host_mib}.get(first.shortage)
    # Packing by size will do for a large test, unless that was tried and it was crowded out still.
    if size and not was_measured and first.case.bad:
        return demand
    return replace(demand, alone=True, apart=needs.apart)


def _more_devices(reason: str, had: int, usable: int) -> tuple[int, bool]:
    """How many to try next, and whether that is without a sign that the test wants more."""
    counts = [_NUMBERS.get(word.lower()) or int(word) for word in _COUNTED.findall(reason)]
    if fitting := [count for count in counts if had < count <= usable]:
        return min(fitting), False
    if _TOO_FEW.search(reason) or (counts and max(counts) <= had):  # as in "more than 1 GPU"
        return min(2 * had, usable), False
    return usable, True
