"""What the supervisor asks of a runner."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from rigrun.base import text
from rigrun.model.case import Case, Test
from rigrun.process import logs
from rigrun.runners.context import Context
from rigrun.schedule.assignment import Assignment
from rigrun.schedule.scheduler import Worker


@dataclass(frozen=True)
class Collection:
    """What a runner found to run."""

    tests: list[Test] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    """Verdicts that collection itself has reached, such as a file that cannot be imported."""
    root: str = ""
    """The folder that the tests' ids are relative to."""
    # What the suite's own options ask for.
    maxfail: int = 0
    workers: int = 0
    junit: str = ""
    serial: bool = False
    """The tests must run one at a time, in this order."""
    jax: bool = False
    """Collection has imported JAX."""
    deselected: int = 0
    one_round_at_a_time: bool = False
    """Under `repeat`, no test may start until the round before its own has ended."""


class CannotStart(Exception):
    """A process ended before it was of any use."""

    def __init__(self, what: str, log: Path | None = None, status: int | None = None) -> None:
        self.what, self.status = what, status
        self.output = logs.excerpt(log) if log else ""
        self.logs = (logs.relative(log),) if log else ()
        killed = status is not None and status < 0  # Then its output ends in a dump of stacks.
        last_words = "" if killed else text.first_line(text.last_lines(self.output, 1), 300)
        super().__init__(f"{what}: {last_words}" if last_words else what)


class Runner(Protocol):
    """Knows one test tool. It is made from a `Context`, once for each cell."""

    async def collect(self, workers: Sequence[Worker]) -> Collection:
        """Find the tests. `workers` are the workers that will probably be asked for first."""

    async def work(self, assignment: Assignment) -> None:
        """Be one worker: run what the assignment gives until nothing is left, or until a fault."""

    async def finish(self) -> None:
        """End whatever the workers shared."""


async def ask(context: Context, worker: Worker, argv: Sequence[str]) -> str:
    """The output of a command that lists tests."""
    process = context.spawn(argv, context.envs(worker)[0], "list")
    overdue = await context.wait(process, context.within_limit(context.overhead_deadline("hung")))
    assert process.exit is not None
    if overdue or process.exit.status:
        what = process.exit.error or f"{argv[0]} {overdue or process.fate}"
        raise CannotStart(what, process.log, process.exit.status)
    return process.log.read_text(encoding="utf-8", errors="replace")
