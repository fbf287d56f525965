"""Run one command through an agent, and show its output as it comes."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rigrun.base import cancel, console, text
from rigrun.pipeline.clock import Clock
from rigrun.process import connection as link
from rigrun.process.connection import Deadline, Overdue
from rigrun.process.site import Site

_POLL_SECONDS = 0.1
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str] = field(default_factory=dict)
    """Reaches the command through a pipe, so unlike `argv` it may hold a secret."""
    show: Callable[[str], None] = console.quote


@dataclass(frozen=True)
class Ending:
    status: int
    complaint: str
    """Empty if the command succeeded."""


def run(
    command: Command, site: Site, python: str, log: Path, clock: Clock, deadline: Deadline | None
) -> Ending:
    """Nothing that the command started outlives this. A signal is left for the caller to raise."""
    with cancel.deferred():
        return asyncio.run(_run(command, site, python, log, clock, deadline))


async def _run(
    command: Command, site: Site, python: str, log: Path, clock: Clock, deadline: Deadline | None
) -> Ending:
    leases = site.lease.descriptors if site.lease else ()
    echo, stopped = _Echo(log, command.show), ""
    async with link.connect(site, python, site.lease.env if site.lease else {}, leases) as agent:
        process = agent.spawn(command.argv, command.env, command.cwd, log)
        while not process.exit and not (stopped := clock.overdue(deadline)):
            with suppress(Overdue):
                await process.mailbox.receive(Deadline(time.monotonic() + _POLL_SECONDS, ""))
            echo.show()
        echo.show(to_the_end=not stopped)
    if agent.strays:
        console.say(f"killed what it left running: {text.sample(agent.strays, 20, '; ')}")
    if stopped or not process.exit:
        return Ending(124, stopped)
    return Ending(process.exit.status, process.fate if process.exit.status else "")


class _Echo:
    """Prints whole lines only, since half of a secret would not be masked."""

    def __init__(self, log: Path, show: Callable[[str], None]) -> None:
        self._log, self._show, self._offset = log, show, log.stat().st_size

    def show(self, *, to_the_end: bool = False) -> None:
        with suppress(OSError), self._log.open("rb") as file:
            file.seek(self._offset)
            while data := file.read(_CHUNK):
                whole = data[: data.rfind(b"\n") + 1]
                data = whole or (data if to_the_end or len(data) == _CHUNK else b"")
                self._offset += len(data)
                if data:
                    self._show(data.decode(errors="replace").removesuffix("\n"))
                if not to_the_end:
                    return
                file.seek(self._offset)
