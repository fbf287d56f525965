"""A process that an agent has started for us, and the messages that come from it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rigrun.base import commands, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError
from rigrun.process.messages import Exit, Message

SILENT = "timed out: printed nothing for {}"

_LONGEST_REPRIEVE = 60
"""How far a deadline may be put off while the agent or the supervisor is held up."""


class Overdue(Exception):
    """A time limit passed. Its text says which, as in "timed out after 5s"."""


@dataclass(eq=False)
class Process:
    """The supervisor's record of one process. Its `number` is its name on the agent's pipe."""

    number: int
    log: Path
    node: int
    is_heard: Callable[[], bool]
    """False while, or just after, its agent or the supervisor was not running."""
    mailbox: "Mailbox" = field(init=False)
    exit: Exit | None = None
    garbled: str = ""
    """Why one of its messages could not be read. It is killed then, and not believed any more."""

    def __post_init__(self) -> None:
        self.mailbox = Mailbox([self])

    @property
    def fate(self) -> str:
        """How it ended, as in "was killed by SIGSEGV"."""
        assert self.exit is not None
        if self.garbled:
            return f"sent a message that rigrun cannot read ({self.garbled})"
        said = self.exit.error or commands.describe(self.exit.status)
        return f"{said}: the kernel ended it, out of memory" if self.exit.out_of_memory else said

    def written(self) -> int:
        try:
            return self.log.stat().st_size
        except OSError:
            return 0


async def sleep_until(woken: asyncio.Event, seconds: float) -> None:
    """Sleep until `woken` is next set, for `seconds` at most.

    Before Python 3.12, `asyncio.wait_for` drops a cancellation that comes just as its wait ends.
    """
    woken.clear()
    timer = asyncio.get_running_loop().call_later(seconds, woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()


class Mailbox:
    """The messages of one process, or of the ranks of one worker, in the order they came."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self.processes = processes
        self._queue: deque[tuple[Process, Message] | MachineError] = deque()
        self._arrived = asyncio.Event()
        for process in processes:
            if earlier := getattr(process, "mailbox", None):
                self._queue += earlier._queue
            process.mailbox = self

    def release(self, process: Process) -> None:
        """Give one of the processes a mailbox of its own again."""
        self.processes = [other for other in self.processes if other is not process]
        queued, self._queue = self._queue, deque()
        own = Mailbox([process])
        for entry in queued:
            is_its = not isinstance(entry, MachineError) and entry[0] is process
            (own if is_its else self).deliver(entry)

    @property
    def pending(self) -> bool:
        return bool(self._queue)

    @property
    def is_heard(self) -> bool:
        """Whether a lack of messages is the processes' own doing."""
        return all(process.is_heard() for process in self.processes)

    def written(self) -> dict[Process, int]:
        """Where each one's log ends now."""
        return {process: process.written() for process in self.processes}

    def deliver(self, entry: tuple[Process, Message] | MachineError) -> None:
        self._queue.append(entry)
        self._arrived.set()

    async def poll(self, seconds: float) -> tuple[Process, Message] | None:
        """The next message, if one comes in time. Raises if the agent is lost."""
        if not self._queue:
            await sleep_until(self._arrived, seconds)
        entry = self._queue.popleft() if self._queue else None
        if isinstance(entry, MachineError):
            raise entry
        return entry

    async def receive(
        self,
        deadline: Deadline,
        silence: float | None = None,
        silent: str = SILENT,
    ) -> tuple[Process, Message]:
        """The next message. `Overdue` at the deadline, or after `silence` seconds of no output."""
        heard, written, reprieve = time.monotonic(), -1, None
        longest_wait = silence / 8 if silence else 60  # Output is seen only by looking at the logs.
        while True:
            due = deadline
            if silence and not self._queue:
                before, written = written, sum(self.written().values())
                if written != before:
                    heard = time.monotonic()
                due = due.or_sooner(
                    Deadline(heard + silence, silent.format(text.duration(silence)))
                )
            if due.passed and not self._queue:
                # A test is not to blame for time in which nobody could answer it.
                reprieve = reprieve or Deadline.after(_LONGEST_REPRIEVE)
                if self.is_heard or reprieve.passed:
                    raise Overdue(due.why)
            if entry := await self.poll(min(max(due.left, 0.01), longest_wait)):
                return entry
