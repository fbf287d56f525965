"""A test as it is collected, and a case: what became of it."""

import re
from typing import Literal, get_args

import msgspec

from rigrun.base import text
from rigrun.base.rates import Rate
from rigrun.model.event import BaseEvent

Outcome = Literal["passed", "skipped", "failed", "errored"]
SEVERITY: tuple[Outcome, ...] = get_args(Outcome)

Fault = Literal["", "crash", "timeout", "cancelled", "not-run"]
"""Why a test did not reach an end of its own."""

Phase = Literal["", "start-up", "collection", "teardown", "shared-teardown", "exit"]
"""Where an error lay, if not in a test's set-up or call.

`shared-teardown` is that of a fixture which outlives one test, such as a session's.
"""

Shortage = Literal["", "device-memory", "host-memory", "port"]
"""What a test lacked, of the things that other tests can take away."""


class Demand(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What running a test has shown it to need."""

    device_mib: int = 0
    """On the fullest of its devices, over all its processes."""
    host_mib: int = 0
    devices: int = 0
    unsure: bool = False
    """It skipped even with `devices`, so it may not need them."""
    alone: bool = False
    """It suffers from other tests on its devices."""
    apart: bool = False
    """It suffers from other tests anywhere on the machine."""
    runs: int = 0
    """For how many more runs `devices`, `alone` and `apart` hold."""


class Test(msgspec.Struct, frozen=True, gc=False):
    """One collected test. A zero means that it leaves the matter to its suite."""

    id: str
    classname: str
    name: str
    file: str = ""
    devices: int = 0
    ranks: int = 0
    alone: bool = False
    group: str = ""
    timeout: float = 0
    chain: str = ""
    """A group that nothing may divide, because its tests depend on one another."""
    session: bool = False
    """It must run in the process that closes the pytest session."""
    round: int = 0
    """Which of its runs under `repeat` this is, from zero."""

    def case(
        self, outcome: Outcome, message: str = "", *, fault: Fault = "", phase: Phase = ""
    ) -> "Case":
        names = self.id, self.classname, self.name
        return Case(*names, outcome, message=message, fault=fault, file=self.file, phase=phase)

    def not_run(self, why: str) -> "Case":
        return self.case("errored", f"not run: {why}", fault="not-run")


class Excuse(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The entry in a file of known failures that excused a case."""

    test: str
    """As the entry spells it."""
    reason: str
    link: str = ""
    fails_with: str = ""
    fails_at: tuple[str, ...] = ()


class Case(BaseEvent, frozen=True, gc=False):
    """One test's result."""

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
    """How each attempt before this one failed: a line of its message, and then any traceback."""
    order_dependent: bool = False
    properties: dict[str, str] | None = None
    parent: str = ""
    """The command whose report held this case."""
    worker: int | None = None
    devices: tuple[str, ...] = ()
    start: float = 0
    logs: tuple[str, ...] = ()
    """Relative to the cell's folder, one for each rank."""
    phase: Phase = ""
    shortage: Shortage = ""
    """What it lacked, by its own account, if it did not pass."""
    killed: bool = False
    """Its process was ended from outside, by SIGTERM or SIGKILL."""
    device_fault: bool = False
    """It left its device unusable for the process, as a kernel's illegal access does."""
    xfail: bool = False
    """It is skipped only in JUnit's terms: it failed, as was expected."""
    attributes: dict[str, str] | None = None
    """For its element in a JUnit file, from `record_xml_attribute`."""
    excuse: Excuse | None = None
    """Set in the gate's copy of a case, and stored for a later gate that lacks the known file."""
    round: int = 0
    rate: Rate | None = None
    """Under `repeat`, the case is that of one round, with the failure rate of all."""
    shard: int = 0
    """In a run that joins shards, the one that it comes from."""
    history: tuple[str, ...] = ()
    """What the shared history says of its failure. It is only shown."""

    @property
    def bad(self) -> bool:
        return self.outcome in ("failed", "errored")

    @property
    def missing(self) -> bool:
        """It was selected, but did not get to show whether it passes."""
        return self.fault in ("not-run", "cancelled")

    @property
    def uncollected(self) -> bool:
        """It stands for a file, a folder or a suite whose tests could not even be listed."""
        return self.bad and self.phase in ("start-up", "collection")

    @property
    def in_teardown(self) -> bool:
        return self.phase in ("teardown", "shared-teardown")

    @property
    def flaky(self) -> bool:
        return bool(self.earlier) and self.outcome == "passed"

    @property
    def key(self) -> str:
        """The name that it has in any JUnit file."""
        return self.name if self.classname in ("", self.name) else f"{self.classname}.{self.name}"


def as_earlier(message: str, detail: str) -> str:
    """A failed attempt, as `Case.earlier` holds it."""
    return f"{text.first_line(message) or 'failed'}\n{detail}".rstrip("\n")


def scopes(test: str) -> set[str]:
    """A test's id, and those of the folders, the file and the classes that hold it."""
    return {test, *(test[: end.start()] for end in re.finditer("/|::", test.partition("[")[0]))}
