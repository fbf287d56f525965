"""What happens in a run. The journal stores these, and every report is made from them."""

import re
from typing import Literal, get_args

import msgspec

from rigrun.config.decode import FORMAT

Outcome = Literal["passed", "skipped", "failed", "errored"]
Fault = Literal["", "crash", "timeout", "cancelled", "not-run"]

SEVERITY: tuple[Outcome, ...] = get_args(Outcome)
UNCOLLECTED = "collection failure"
"""How the message starts, in pytest's JUnit files and in ours."""

_OUT_OF_MEMORY = re.compile(
    r"OutOfMemory|out of (\w+ )?memory|OUT_OF_\w*MEMORY|_ALLOC_FAILED", re.I
)


class _Event(msgspec.Struct, frozen=True, tag_field="event", tag=str.lower, omit_defaults=True): ...


class Header(_Event, frozen=True, omit_defaults=False):
    """Opens a journal. What could not be found out, or another tool's report lacks, is empty."""

    cell: str
    format: int = FORMAT
    run: str = ""
    """Unique, so that a report which is found twice is counted once."""
    suite: str = ""
    device: str = ""
    automatic: bool = False
    model: str = ""
    devices: tuple[str, ...] = ()
    """Those that the run could choose from."""
    device_count: int = 0
    """How many of them one job sees."""
    python: str = ""
    interpreter: str = ""
    torch: str = ""
    abi: int | None = None
    shard: tuple[int, int] | None = None
    min_tests: int = 0
    max_skipped: int | None = None
    runner: str = ""
    command: tuple[str, ...] = ()
    """Runs this cell again, from `cwd`."""
    cwd: str = ""
    host: str = ""
    started: float = 0


class Selected(_Event, frozen=True):
    """The tests that must each get a verdict."""

    tests: list[tuple[str, str, str]] = []
    """Each one's id, classname and name."""
    excluded: int = 0
    digest: str = ""
    """Of the division into shards."""
    partial: bool = False
    """Whether only one test, or the last failures, were asked for."""
    root: str = ""
    """The folder that the tests' files are relative to."""
    junit: str = ""
    """Where the suite's own `--junitxml` wants a report."""
    elsewhere: int = 0
    """How many tests went to other shards."""


class Began(_Event, frozen=True):
    """For live progress. Not stored."""

    worker: int
    test: str


class Case(_Event, frozen=True, gc=False):
    """One test's verdict."""

    id: str
    classname: str
    name: str
    outcome: Outcome
    seconds: float = 0
    message: str = ""
    detail: str = ""
    output: str = ""
    fault: Fault = ""
    file: str = ""
    line: int = 0
    earlier: tuple[str, ...] = ()
    """How each attempt before this one failed."""
    order_dependent: bool = False
    properties: dict[str, str] | None = None
    parent: str = ""
    """The command whose report held this case."""
    worker: int | None = None
    devices: tuple[str, ...] = ()
    start: float = 0
    logs: tuple[str, ...] = ()
    """Relative to the cell's folder, one for each rank."""

    @property
    def bad(self) -> bool:
        return self.outcome in ("failed", "errored")

    @property
    def missing(self) -> bool:
        """It was selected, but did not get to show whether it passes."""
        return self.fault in ("not-run", "cancelled")

    @property
    def uncollected(self) -> bool:
        """It stands for a file or a folder whose tests could not even be listed."""
        return self.outcome == "errored" and self.message.startswith(UNCOLLECTED)

    @property
    def flaky(self) -> bool:
        return bool(self.earlier) and self.outcome == "passed"

    @property
    def out_of_memory(self) -> bool:
        return self.bad and bool(_OUT_OF_MEMORY.search(self.message))

    @property
    def key(self) -> str:
        """The name that it has in any JUnit file."""
        return self.name if self.classname in ("", self.name) else f"{self.classname}.{self.name}"


class Note(_Event, frozen=True):
    """Something that the reader should know, and that fails nothing."""

    text: str
    minor: bool = False
    """Shown as it happens, but not again beside the verdict."""


class Problem(_Event, frozen=True):
    """Something other than a test's result that keeps a run from passing."""

    text: str
    exit_code: int = 1


class Wrote(_Event, frozen=True):
    """A file that the next run into this folder may delete."""

    path: str


class Ended(_Event, frozen=True):
    seconds: float


Event = Header | Selected | Began | Case | Note | Problem | Wrote | Ended


class Run(msgspec.Struct):
    """All that one journal, or one JUnit file, holds."""

    header: Header
    selected: Selected = msgspec.field(default_factory=Selected)
    cases: list[Case] = []
    notes: list[Note] = []
    problems: list[Problem] = []
    seconds: float = 0
    folder: str = ""
    """Where its logs are."""
    # What the gate made of it. Its JUnit file keeps these for a later gate that lacks the files.
    excused: dict[str, str] = {}
    """The reason for each known failure, by `Case.key`."""
    regressions: list[str] = []
