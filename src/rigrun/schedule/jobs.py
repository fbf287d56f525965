"""What tests need, and how they are packed into jobs."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rigrun.config.schema import Suite
from rigrun.model.case import Test


class Needs(NamedTuple):
    """What a job must have of its worker."""

    devices: int = 1
    ranks: int = 0
    """Zero for a test that is not distributed."""
    alone: bool = False
    fresh: bool = False
    """The worker must have run nothing else, and runs nothing after."""
    session: bool = False
    """The worker is the pytest session's own process, and no other runs beside it."""
    apart: bool = False
    """No other worker may run on the machine, so that ports and host memory are its own."""
    unsure: bool = False
    """Its tests may do as well with fewer devices, so it does not wait for any."""
    device_mib: int = 0
    """Set only for tests that are remembered one by one."""
    host_mib: int = 0
    """Set only for tests that take more than a worker's share."""

    @property
    def shape(self) -> "Needs":
        """Jobs of one shape can follow one another in a worker, which books memory for each."""
        return self._replace(device_mib=0) if self.device_mib else self


class Job(NamedTuple):
    """Tests that one worker runs in order."""

    tests: tuple[Test, ...]
    needs: Needs
    seconds: float


def needs_of(suite: Suite, available: int, test: Test | None = None) -> Needs:
    """What a test, or else the suite as a whole, needs. No devices `available` means the CPU."""
    ranks = (test and test.ranks) or suite.ranks or (suite.nodes if suite.nodes > 1 else 0)
    here = -(-ranks // suite.nodes)  # Devices are counted for one node.
    devices = (test and test.devices) or suite.device_count or 1
    devices = available if devices == "all" else devices
    devices = max(devices, min(here, available) if suite.share_devices else here)
    session = bool(test and test.session and not ranks)
    return Needs(
        devices=devices if available else 1,
        ranks=ranks,
        alone=suite.alone or session or bool(test and test.alone),
        fresh=suite.isolate != "none" and not session,
        session=session,
    )


def group_of(suite: Suite, test: Test) -> str:
    """The name that a test shares with those it must stay with, or "" if there are none."""
    if test.chain or suite.isolate == "test":
        return test.chain
    return test.file if "file" in (suite.group, suite.isolate) else test.group


def pack(
    suite: Suite, tests: Collection[Test], available: int, seconds: Mapping[str, float]
) -> list[Job]:
    """A group runs alone, or in the session, if one of its tests must.

    Other needs that differ divide it, except that a chain gets the most devices that it needs.
    """
    groups: dict[tuple[str, str, int, Needs], list[Test]] = {}
    solitary = {group_of(suite, test) for test in tests if test.alone} - {""}
    in_session = {group_of(suite, test) for test in tests if test.session} - {""}
    widths: dict[str, int] = defaultdict(int)
    for test in (test for test in tests if test.chain):
        widths[test.chain] = max(widths[test.chain], needs_of(suite, available, test).devices)
    for test in tests:
        group = group_of(suite, test)
        needs = needs_of(
            suite, available, replace(test, session=True) if group in in_session else test
        )
        needs = needs._replace(alone=True) if group in solitary else needs
        needs = needs._replace(devices=widths[test.chain]) if test.chain else needs
        groups.setdefault((group, "" if group else test.id, test.round, needs), []).append(test)
    return [
        Job(tuple(members), needs, sum(seconds[test.id] for test in members))
        for (*_, needs), members in groups.items()
    ]


def in_order(
    suite: Suite, tests: Collection[Test], available: int, seconds: Mapping[str, float]
) -> list[list[Job]]:
    """Runs of jobs with equal needs, for a lone worker that keeps the tests' order.

    Such a worker is always alone, and keeps groups together unless each is to have a process.
    """
    suite = replace(suite, group="test", alone=False)
    apart = suite.isolate != "none"
    plain = [
        replace(test, group="", chain=test.chain if apart else "", alone=False, session=False)
        for test in tests
    ]
    runs = itertools.groupby(plain, lambda t: (needs_of(suite, available, t), group_of(suite, t)))
    return [pack(suite, list(run), available, seconds) for _, run in runs]


def too_few(needs: Needs, available: int) -> str:
    """Why a job cannot run."""
    hint = "; set share_devices to let ranks share one" if needs.ranks == needs.devices else ""
    return f"it needs {needs.devices} devices, and this run can use {available}{hint}"
