"""The supervisor's end of the pipe to an agent: start processes, hear from them, end them."""

import asyncio
import itertools
import json
import os
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rigrun.agent.scrub import scrub
from rigrun.base import commands, secrets, text
from rigrun.base.errors import MachineError
from rigrun.process import messages
from rigrun.process.messages import Exit, Message
from rigrun.process.site import AGENT, Site

_CLOSING_SECONDS = 4


class Overdue(Exception):
    """A time limit passed. The text says which, and reads on from a test's name."""


@dataclass(frozen=True)
class Deadline:
    at: float
    why: str

    @classmethod
    def after(cls, seconds: float, why: str = "timed out after {}") -> "Deadline":
        return cls(time.monotonic() + seconds, why.format(text.duration(seconds)))

    def or_sooner(self, other: "Deadline | None") -> "Deadline":
        return other if other and other.at < self.at else self


@dataclass(eq=False)
class Process:
    number: int
    log: Path
    mailbox: "Mailbox" = field(init=False)
    exit: Exit | None = None

    def __post_init__(self) -> None:
        self.mailbox = Mailbox([self])

    @property
    def fate(self) -> str:
        assert self.exit is not None
        return self.exit.error or commands.describe(self.exit.status)

    def written(self) -> int:
        try:
            return self.log.stat().st_size
        except OSError:
            return 0


class Mailbox:
    """The messages of one process, or of the ranks of one worker, in the order they came."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self.processes = processes
        self._letters: deque[tuple[Process, Message] | MachineError] = deque()
        self._bell = asyncio.Event()
        for process in processes:
            if earlier := getattr(process, "mailbox", None):
                self._letters += earlier._letters
            process.mailbox = self

    @property
    def pending(self) -> bool:
        return bool(self._letters)

    def deliver(self, letter: tuple[Process, Message] | MachineError) -> None:
        self._letters.append(letter)
        self._bell.set()

    async def receive(
        self, deadline: Deadline, silence: float | None = None
    ) -> tuple[Process, Message]:
        """The next message. `Overdue` at the deadline, or after `silence` seconds of no output."""
        heard, written = time.monotonic(), -1
        while not self._letters:
            now = time.monotonic()
            if now >= deadline.at:
                raise Overdue(deadline.why)
            nap = deadline.at - now
            if silence:
                if written != (written := sum(process.written() for process in self.processes)):
                    heard = now
                elif now - heard >= silence:
                    raise Overdue(f"timed out: printed nothing for {text.duration(silence)}")
                nap = min(nap, silence / 8)
            self._bell.clear()
            alarm = asyncio.get_running_loop().call_later(nap, self._bell.set)
            try:
                await self._bell.wait()
            finally:
                alarm.cancel()
        letter = self._letters.popleft()
        if isinstance(letter, MachineError):
            raise letter
        return letter


class Link(asyncio.Protocol):
    def __init__(self) -> None:
        self.strays: list[str] = []
        """Processes that tests left behind, and that the agent killed."""
        self.logs: set[str] = set()
        self.pipe: asyncio.WriteTransport | None = None
        self.hung_up = asyncio.Event()
        self.swept = False
        self._processes: dict[int, Process] = {}
        self._numbers = itertools.count(1)
        self._partial = b""

    def spawn(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        log: Path,
        *,
        talks: bool = False,
    ) -> Process:
        process = self._track(log)
        details = {"argv": argv, "env": env, "cwd": cwd, "log": str(log), "talks": talks}
        self.command("spawn", number=process.number, **details)
        return process

    def fork(self, host: Process, env: Mapping[str, str], log: Path) -> Process:
        """Have a collected pytest process fork a worker."""
        process = self._track(log)
        message = {"kind": "fork", "number": process.number, "env": env, "log": str(log)}
        self.command("send", number=host.number, message=message, fork=process.number)
        return process

    def convert(self, host: Process, env: Mapping[str, str], log: Path) -> Process:
        """Have a collected pytest process become a worker itself."""
        host.log = log
        self.logs.add(str(log))
        self.send(host, kind="work", env=env, log=str(log))
        return host

    def send(self, process: Process, **message: object) -> None:
        self.command("send", number=process.number, message=message)

    async def kill(self, mailbox: Mailbox, *, stacks: bool = False) -> None:
        """End a mailbox's processes and all theirs. With `stacks`, Python logs those first."""
        if living := [process for process in mailbox.processes if not process.exit]:
            self.order_kill(living, stacks)
        patience = Deadline.after(60)
        try:
            while not all(process.exit for process in living):
                await mailbox.receive(patience)
        except Overdue:
            raise MachineError("the agent has stopped answering") from None

    def order_kill(self, processes: Sequence[Process], stacks: bool) -> None:
        self.command("kill", numbers=[process.number for process in processes], stacks=stacks)

    def hang_up(self) -> None:
        """The agent then ends all that it started."""
        if self.pipe and not self.pipe.is_closing():
            self.pipe.abort()

    def command(self, kind: str, **fields: object) -> None:
        assert self.pipe is not None
        if not self.pipe.is_closing():
            self.pipe.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")

    def _track(self, log: Path) -> Process:
        process = Process(next(self._numbers), log)
        self._processes[process.number] = process
        self.logs.add(str(log))
        if self.hung_up.is_set():
            self.connection_lost(None)
        return process

    def data_received(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            number, _, body = line.partition(b" ")
            if number.isdigit():  # Anything else is a banner from sitecustomize or an engine.
                self._route(int(number), body)

    def _route(self, number: int, body: bytes) -> None:
        process = self._processes.get(number)
        try:
            message: Message = messages.decode(body)
        except ValueError:
            if process:  # A test wrote to descriptors that it does not own.
                self.command("kill", numbers=[number], stacks=False)
            return
        if isinstance(message, Exit):
            self.strays += message.strays
            self.swept |= number == 0
            if process:
                process.exit = message
                del self._processes[number]
        if process:
            process.mailbox.deliver((process, message))

    def connection_lost(self, exc: Exception | None) -> None:
        self.hung_up.set()
        for process in self._processes.values():
            process.mailbox.deliver(AgentLost("the agent ended before the run did"))


class AgentLost(MachineError): ...


@asynccontextmanager
async def connect(
    site: Site, python: str, env: Mapping[str, str | None], leases: Iterable[int] = ()
) -> AsyncIterator[Link]:
    """Start an agent. When the block ends, nothing that the agent started is left."""
    loop, link, leases = asyncio.get_running_loop(), Link(), list(leases)
    with tempfile.TemporaryFile() as complaints:
        try:
            agent = subprocess.Popen(
                [*site.prefix, python, str(AGENT), "server"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=complaints,
                pass_fds=leases,
                start_new_session=True,  # A signal to our group must not stop it from cleaning up.
                env=site.client_env(),
            )
        except OSError as error:
            raise MachineError(f"cannot start the agent: {error}") from None
        reader, _ = await loop.connect_read_pipe(lambda: link, agent.stdout)
        link.pipe, _ = await loop.connect_write_pipe(asyncio.BaseProtocol, agent.stdin)
        # In a container, the engine's client holds the leases for the agent.
        inherited = [] if site.prefix else leases
        link.command(
            "configure", secrets=secrets.values(), leases=inherited, env={**site.env, **env}
        )
        try:
            yield link
        except AgentLost as lost:
            if not link.hung_up.is_set():
                raise  # It was another node's.
            said = os.pread(complaints.fileno(), 1 << 16, 0).decode(errors="replace")
            raise MachineError(f"{lost}: {text.last_lines(said, 8) or 'it was killed'}") from None
        finally:
            link.hang_up()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(link.hung_up.wait(), _CLOSING_SECONDS)
            reader.close()
            with suppress(subprocess.TimeoutExpired):
                commands.wait(agent, 1 if link.hung_up.is_set() else 0)
            if not link.swept:
                scrub(link.logs, secrets.values())
