"""The keys of rigrun.toml, and of the bundled suites. docs/configuration.md describes each."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from rigrun.base.errors import UsageError, unknown
from rigrun.config.decode import FORMAT, INTERNAL
from rigrun.config.devices import DeviceKind, DeviceTable
from rigrun.config.environments import Torch
from rigrun.config.history import Address, store_of
from rigrun.config.matrix import Axes, Matrix, labelled
from rigrun.config.pipelines import Pipeline
from rigrun.config.placeholders import OF_A_CELL, OF_A_PIPELINE, PLACEHOLDER
from rigrun.config.slurm import Slurm
from rigrun.config.values import (
    Abi,
    Argv,
    Caching,
    Count,
    DeviceCount,
    Duration,
    Env,
    Forking,
    Grouping,
    Isolation,
    Positive,
    Record,
    check_variables,
    must_be,
)

RUNNERS = ("pytest", "ctest", "gtest", "command")

_NEEDS_TORCH = must_be(
    "true or false; to choose a version, use --torch, or `build` in [torch]",
    lambda value: isinstance(value, bool),
)
_LOCK_FILE = must_be(
    'the path of a lock file, such as "uv.lock", or false',
    lambda value: isinstance(value, str) or value is False,
)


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
    axes: Annotated[Axes, INTERNAL] = {}
    """One combination of its `matrix`, once that has been chosen."""
    varied: Annotated[dict[str, tuple[str, ...]], INTERNAL] = {}
    """What that combination has put into `requires`, `extras`, `groups` and `lock`, by key."""
    description: str = ""
    tags: tuple[str, ...] = ()

    # What to run.
    pytest: tuple[str, ...] | None = None
    ctest: CTest | None = None
    gtest: GTest | None = None
    command: Argv | None = None
    cwd: str = "."
    env: Env = {}
    matrix: Matrix = Matrix({})
    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()

    # What it needs.
    torch: Annotated[bool, _NEEDS_TORCH] = False
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    lock: Annotated[str | Literal[False] | None, _LOCK_FILE] = None
    device: DeviceKind | None = None
    device_count: DeviceCount | None = None
    ranks: Positive | None = None
    nodes: Positive = 1
    share_devices: bool = False
    inherit_mask: bool = True
    health: Argv | None = None
    build: Argv | str | None = None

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
    repeat: Positive = 1
    timeout: Duration | None = None
    silence: Duration | None = None
    suite_timeout: Duration | None = None
    wait: Duration = Duration("30m")
    history: Address = None
    history_read_only: bool = False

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
        if self.command == ():
            raise ValueError("its command is empty")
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
        check_variables(self.env)
        store_of(self.history)
        if self.matrix.axes and not self.axes:
            self._check_placeholders()

    def _check_placeholders(self) -> None:
        """With a misspelt placeholder, every cell would run the same tests under another name."""
        used = set(PLACEHOLDER.findall(repr(msgspec.structs.astuple(self))))
        undefined = used - {*self.matrix.axes, *OF_A_CELL, *OF_A_PIPELINE}
        for axis in self.matrix.axes.keys() - {"torch", *used}:
            if near := difflib.get_close_matches(axis, undefined, n=1, cutoff=0.75):
                raise ValueError(unknown("placeholder", f"{{{near[0]}}}", [f"{{{axis}}}"]))

    @classmethod
    def plain(cls) -> "Suite":
        """What plain pytest would run here."""
        return cls(name="pytest", pytest=(), cwd=str(Path.cwd()))

    @property
    def label(self) -> str:
        """Its name, and its combination if it has one."""
        return labelled(self.name, self.axes)

    @property
    def torch_axis(self) -> str | None:
        """The build of torch that its combination asks for."""
        return self.matrix.value("torch", self.axes["torch"]) if "torch" in self.axes else None

    @property
    def implied_abi(self) -> Abi | None:
        """The ABI of its managed environment if no flag names one. None if it chooses its torch."""
        return None if self.lock or "torch" in self.matrix.axes else 1

    @property
    def runner(self) -> str:
        return next(runner for runner in RUNNERS if getattr(self, runner) is not None)


def changed(suite: Suite, **keys: Any) -> Suite:
    """The suite with other values for these keys, checked again."""
    try:
        return Suite(**msgspec.structs.asdict(suite) | keys)
    except ValueError as error:
        raise UsageError(f"suite {suite.name}: {error}") from None


Defaults = msgspec.defstruct(
    "Defaults",
    [(field.name, field.type, None) for field in msgspec.structs.fields(Suite)],
    bases=(Record,),
    frozen=True,
)
"""The `[defaults]` table: a suite's keys, each checked by itself."""


class Config(Record, frozen=True):
    """The project's configuration, laid over the bundled suites and pipelines."""

    root: Annotated[str, INTERNAL] = "."
    format: int = FORMAT
    secrets: tuple[str, ...] = ()
    torch: Torch = Torch()
    slurm: Slurm = Slurm()
    devices: dict[str, DeviceTable] = {}
    defaults: Defaults | None = None  # type: ignore[valid-type]
    suites: dict[str, Suite] = {}
    pipelines: dict[str, Pipeline] = {}
    mistakes: Annotated[dict[str, str], INTERNAL] = {}
    """What is wrong with each pipeline that could not be read. It stops nothing else."""

    @property
    def own_suites(self) -> list[Suite]:
        return [suite for suite in self.suites.values() if not suite.bundled]

    def pipeline(self, name: str) -> Pipeline:
        if name not in self.pipelines:
            raise UsageError(self.mistakes.get(name) or unknown("pipeline", name, self.pipelines))
        return self.pipelines[name]
