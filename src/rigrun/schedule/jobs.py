"""What tests need, and how they are packed into jobs."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from rigrun.config.schema import Suite
from rigrun.model.case import Test


class Needs(NamedTuple):
    """Jobs with equal needs can follow one another in the same worker."""

    devices: int = 1
    ranks: int = 0
    """Zero for a test that is not distributed."""
    alone: bool = False
    fresh: bool = False
    """The worker must have run nothing else, and runs nothing after."""


class Job(NamedTuple):
    """Tests that one worker runs in order."""

    tests: tuple[Test, ...]
    needs: Needs
    seconds: float


def needs_of(suite: Suite, available: int, test: Test | None = None) -> Needs:
    """What a test, or else the suite as a whole, needs. No devices `available` means the CPU."""
    ranks = (test and test.ranks) or suite.ranks or (suite.nodes if suite.nodes > 1 else 0)
    here = -(-ranks // suite.nodes)  # Devices are counted for one node.
    devices = (test and test.devices) or suite.device_count
    devices = available if devices == "all" else devices
    devices = max(devices, min(here, available) if suite.share_devices else here)
    return Needs(
        devices=devices if available else 1,
        ranks=ranks,
        alone=suite.alone or bool(test and test.alone),
        fresh=suite.isolate != "none",
    )


def group_of(suite: Suite, test: Test) -> str:
    """The name that a test shares with those it must stay with, or "" if there are none."""
    if suite.isolate == "test":
        return ""
    return test.file if "file" in (suite.group, suite.isolate) else test.group


def pack(
    suite: Suite, tests: Collection[Test], available: int, seconds: Mapping[str, float]
) -> list[Job]:
    """A group runs alone if one of its tests must. Other needs that differ divide it."""
    groups: dict[tuple[str, str, Needs], list[Test]] = {}
    solitary = {group_of(suite, test) for test in tests if test.alone} - {""}
    for test in tests:
        group, needs = group_of(suite, test), needs_of(suite, available, test)
        needs = needs._replace(alone=True) if group in solitary else needs
        groups.setdefault((group, "" if group else test.id, needs), []).append(test)
    return [
        Job(tuple(members), needs, sum(seconds[test.id] for test in members))
        for (_, _, needs), members in groups.items()
    ]
