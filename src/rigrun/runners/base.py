"""What the supervisor asks of a runner."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from rigrun.base import text
from rigrun.model.events import Case
from rigrun.process import logs
from rigrun.runners.context import Rig
from rigrun.schedule.dispatcher import Feed
from rigrun.schedule.jobs import Test
from rigrun.schedule.scheduler import Slot


@dataclass(frozen=True)
class Collection:
    tests: list[Test] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    """Verdicts that collection itself has reached, such as a file that cannot be imported."""
    root: str = ""
    """The folder that the tests' ids are relative to."""
    # What the suite's own options ask for.
    maxfail: int = 0
    workers: int = 0
    junit: str = ""


class CannotStart(Exception):
    """A process ended before it was of any use."""

    def __init__(self, what: str, output: str = "", status: int | None = None) -> None:
        super().__init__(f"{what}\n{text.last_lines(output, 12)}".strip())
        self.what, self.output, self.status = what, output, status


class Runner(Protocol):
    async def collect(self, slots: Sequence[Slot]) -> Collection:
        """Find the tests. `slots` are the workers that will probably be asked for first."""

    async def work(self, feed: Feed) -> None:
        """Be one worker: run what the feed gives until it is dry, or until a fault."""

    async def finish(self) -> None:
        """End whatever the workers shared."""


async def ask(rig: Rig, slot: Slot, argv: Sequence[str]) -> str:
    """The output of a command that lists tests."""
    process = rig.spawn(argv, rig.envs(slot)[0], "list")
    overdue = await rig.wait(process, rig.overhead_deadline("hung").or_sooner(rig.deadline))
    assert process.exit is not None
    if overdue or process.exit.status:
        what = process.exit.error or f"{argv[0]} {overdue or process.fate}"
        raise CannotStart(what, logs.excerpt(process.log), process.exit.status)
    return process.log.read_text(encoding="utf-8", errors="replace")
