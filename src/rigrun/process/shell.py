"""Run one command through an agent, and show its output as it comes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rigrun.base import console, deadlines, secrets
from rigrun.base.deadlines import Deadline
from rigrun.process.agents import Agents, run_until_stopped
from rigrun.process.site import Site

SCRIPT = "RIGRUN_SCRIPT"
BASH: tuple[str, ...] = ("bash", "-eo", "pipefail", "-c", f'eval "${SCRIPT}"')
"""Runs the script in that variable, which keeps it off the process list."""

OWN_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL")
"""A shell changes these whatever its script does."""

_POLL_SECONDS = 0.1
_CHUNK = 1 << 20
_TIMED_OUT = 124
_UNWINDING_SECONDS = 10


@dataclass(frozen=True)
class Command:
    """What to run, where, and what to do with each piece of its output."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str] = field(default_factory=dict)
    """Reaches the command through a pipe, so unlike `argv` it may hold a secret."""
    show: Callable[[str], None] = console.quote


@dataclass(frozen=True)
class Ending:
    """How a command ended."""

    status: int
    complaint: str
    """Empty if the command succeeded."""


def run(command: Command, site: Site, python: str, log: Path, deadline: Deadline) -> Ending:
    """Nothing that the command started outlives this."""
    deadline = deadline.or_sooner(deadlines.limit())
    agents, echo = Agents(site, python), _Echo(log, command.show)

    async def follow() -> Ending:
        lease = site.lease
        async with agents.running(lease.env if lease else {}, lease.descriptors if lease else ()):
            process = agents.spawn(command.argv, command.env, command.cwd, log)
            while not (process.exit or deadline.passed):
                await process.mailbox.poll(_POLL_SECONDS)
                echo.show()
            if not process.exit:
                await agents.kill(process.mailbox, unwind=True)
                return Ending(_TIMED_OUT, deadline.why)
            return Ending(process.exit.status, process.fate if process.exit.status else "")

    try:
        ending = run_until_stopped(follow, overrun=_UNWINDING_SECONDS)
        while echo.show(ended=True) and not deadlines.stopped():
            pass
        return ending
    finally:
        if agents.strays:
            console.say(f"killed what it left running: {agents.strays}")


class _Echo:
    """Prints whole lines only, since half of a secret would not be masked."""

    def __init__(self, log: Path, show: Callable[[str], None]) -> None:
        self._log, self._show, self._offset = log, show, log.stat().st_size
        self._held = ""

    def show(self, *, ended: bool = False) -> bool:
        """Show the next piece, and say whether there was one."""
        data = b""
        with suppress(OSError), self._log.open("rb") as file:
            file.seek(self._offset)
            data = file.read(_CHUNK)
        endless = len(data) == _CHUNK and b"\n" not in data
        data = data[: data.rfind(b"\n") + 1] or (data if ended or endless else b"")
        self._offset += len(data)
        if not (data or (ended and self._held)):
            return False
        words, self._held = secrets.mask(self._held + data.decode(errors="replace")), ""
        if endless and (margin := secrets.longest()):  # Its end may be the start of a secret.
            words, self._held = words[:-margin], words[-margin:]
        self._show(words.removesuffix("\n"))
        return True
