"""The keys of rigrun.toml, and of the bundled suites. docs/configuration.md describes each."""

import re
from typing import Annotated, Literal

from rigrun.config.decode import FORMAT, INTERNAL
from rigrun.config.devices import DeviceKind, DeviceTable
from rigrun.config.environments import Torch
from rigrun.config.pipelines import Pipeline
from rigrun.config.slurm import Slurm
from rigrun.config.values import (
    Argv,
    Caching,
    Count,
    DeviceCount,
    Duration,
    Forking,
    Grouping,
    Isolation,
    Positive,
    Record,
)

RUNNERS = ("pytest", "ctest", "gtest", "command")


class CTest(Record, frozen=True):
    """A suite's `ctest` table."""

    dir: str
    tests: tuple[str, ...] | None = None
    alone: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class GTest(Record, frozen=True):
    """A suite's `gtest` table."""

    binaries: Argv
    args: tuple[str, ...] = ()


class Suite(Record, frozen=True):
    """A `[suites.NAME]` table: tests that one runner runs, what they need, and their limits."""

    name: Annotated[str, INTERNAL] = ""
    bundled: Annotated[bool, INTERNAL] = False
    root: Annotated[str, INTERNAL] = "."
    """The folder of the file that defines it."""
    axes: Annotated[dict[str, str], INTERNAL] = {}
    """One combination of its `matrix`, once that has been chosen."""
    description: str = ""
    tags: tuple[str, ...] = ()

    # What to run.
    pytest: tuple[str, ...] | None = None
    ctest: CTest | None = None
    gtest: GTest | None = None
    command: Argv | None = None
    cwd: str = "."
    env: dict[str, str | int] = {}
    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()

    # What it needs.
    torch: bool = False
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    lock: str | Literal[False] | None = None
    device: DeviceKind | None = None
    device_count: DeviceCount | None = None
    ranks: Positive | None = None
    nodes: Positive = 1
    share_devices: bool = False
    inherit_mask: bool = True
    health: Argv | None = None

    # How to run it.
    workers: Positive | None = None
    workers_per_device: Positive | None = None
    threads: Positive | None = None
    alone: bool = False
    group: Grouping = "test"
    isolate: Isolation = "none"
    fork: Forking = "auto"
    caches: Caching | None = None
    retries: Count = 0
    timeout: Duration | None = None
    silence: Duration | None = None
    suite_timeout: Duration | None = None
    wait: Duration = Duration("30m")

    # How to judge it.
    min_tests: Count = 0
    allow_empty: bool = False
    max_skipped: Count | None = None
    known: str | None = None
    baseline: str | None = None
    junit: str | None = None
    expect: str | None = None
    files: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if sum(getattr(self, runner) is not None for runner in RUNNERS) != 1:
            raise ValueError(f"set exactly one of {', '.join(RUNNERS)}")
        if self.command is None and (self.junit or self.expect or self.files):
            raise ValueError("junit, expect and files belong to a command suite")
        if self.ranks and self.runner in ("ctest", "gtest"):
            raise ValueError("ranks belongs to a pytest or command suite; use device_count")
        if self.nodes > 1 and self.runner in ("ctest", "gtest"):
            raise ValueError("nodes belongs to a pytest or command suite; use --shards")
        if self.ranks and self.ranks % self.nodes:
            raise ValueError(f"{self.ranks} ranks cannot be spread evenly over {self.nodes} nodes")
        try:
            re.compile(self.expect or "")
        except re.error as error:
            raise ValueError(f"expect is not a regular expression: {error}") from None

    @property
    def runner(self) -> str:
        return next(runner for runner in RUNNERS if getattr(self, runner) is not None)


class Config(Record, frozen=True):
    """The project's configuration, laid over the bundled suites and pipelines."""

    root: Annotated[str, INTERNAL] = "."
    format: int = FORMAT
    secrets: tuple[str, ...] = ()
    torch: Torch = Torch()
    slurm: Slurm = Slurm()
    devices: dict[str, DeviceTable] = {}
    suites: dict[str, Suite] = {}
    pipelines: dict[str, Pipeline] = {}
