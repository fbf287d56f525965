"""What the agent and its pytest processes say. `rigrun.agent` writes these as plain JSON."""

import msgspec

from rigrun.model.events import Outcome
from rigrun.schedule.jobs import Test


class _Message(msgspec.Struct, frozen=True, tag_field="kind", tag=str.lower): ...


class Exit(_Message, frozen=True):
    status: int
    strays: tuple[str, ...] = ()
    """The processes that it left behind, and that were killed."""
    error: str = ""
    """Why it never started."""


class Alive(_Message, frozen=True):
    """Collection is making progress."""


class Collecting(_Message, frozen=True):
    """The file that is being collected, or none between files."""

    path: str = ""
    test: Test | None = None


class Collected(_Message, frozen=True):
    objection: str
    """Why the process must not be forked, if so."""
    reads: tuple[str, ...]
    sizes: dict[str, int] = {}
    """How many tests each file has."""


class Page(_Message, frozen=True):
    tests: list[Test]


class Want(_Message, frozen=True):
    idle: bool
    """False while a test is still being torn down."""


class Start(_Message, frozen=True):
    test: str
    offset: int


class Result(_Message, frozen=True):
    test: str
    outcome: Outcome
    message: str = ""
    detail: str = ""
    seconds: float = 0
    failed_at: float = 0
    reruns: int = 0
    properties: dict[str, str] = {}
    file: str = ""
    line: int = 0
    output: tuple[int, int] | None = None
    """Where the test's output starts and ends in the log."""
    final: bool = True
    """False for early word of a failure or a skip, before teardown."""
    spent: bool = False
    """The process can run no more tests."""


class Uncollected(msgspec.Struct, frozen=True):
    test: Test
    result: Result


class Listed(_Message, frozen=True):
    """Ends the pages, with the suite's own pytest options that the supervisor must honour."""

    uncollected: list[Uncollected]
    root: str
    maxfail: int = 0
    workers: int = 0
    dist: str = "no"
    junit: str = ""
    coverage: bool = False


class Leaving(_Message, frozen=True):
    peak_mib: int


Message = Exit | Alive | Collecting | Collected | Page | Listed | Want | Start | Result | Leaving

decode = msgspec.json.Decoder(Message).decode
