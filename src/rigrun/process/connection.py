"""The supervisor's end of the pipe to one agent."""

import asyncio
import itertools
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from rigrun.agent import process_tree
from rigrun.agent.channel import complete_lines
from rigrun.base import commands, deadlines, secrets, text
from rigrun.base.decisions import log
from rigrun.base.errors import MachineError
from rigrun.process import messages
from rigrun.process.mailbox import Process
from rigrun.process.messages import Exit, Pulse, RunMessage, Stray, Swept
from rigrun.process.site import AGENT, Local, Site

_CLOSING_SECONDS = 4
_RESCUE_SECONDS = 10
_FEED_SECONDS = 0.05
_WATCH_SECONDS = 0.25
_STALL_SECONDS = 1.5
"""An agent sends a pulse three times in this long."""
_RECOVERY_SECONDS = 2
"""For this long after a stall, no test is timed out: its messages may be on the way."""
_LOST_SECONDS = 60


class AgentLost(MachineError):
    """The agent was killed, or its container or node went away."""


class Connection(asyncio.Protocol):
    """Sends commands to an agent, hands its processes' messages to their mailboxes, and watches it.

    An agent that goes silent is continued, in case it was stopped, and at last given up.
    The `client` is the process that is started here: the agent, or its `docker exec` or `srun`.
    """

    def __init__(self, site: Site, python: str, node: int) -> None:
        self.site = site
        self.strays: list[Stray] = []
        """Processes that tests left behind, and that the agent killed."""
        self.swept: Swept | None = None
        self.hung_up = asyncio.Event()
        self.on_run_message: Callable[[RunMessage], None] = lambda _: None
        self._python, self._node = python, node
        self._token = random.SystemRandom().getrandbits(process_tree.TOKEN_BITS)
        self._pipe: asyncio.WriteTransport | None = None
        self._processes: dict[int, Process] = {}
        self._numbers = itertools.count(1)
        self._partial = bytearray()
        self._fed: list[str] = []
        self._heard: float | None = None
        """When the agent's last pulse came."""
        self._watched = time.monotonic()
        """When `_watch` last ran."""
        self._stalled = 0.0
        """When the agent, or this process, was last found to have been held up."""
        self._woken = 0.0

    def track(self, log: Path) -> Process:
        """The record for a process that the next command starts."""
        process = Process(next(self._numbers), log, self._node, self._is_heard)
        self._processes[process.number] = process
        if self.hung_up.is_set():
            self.connection_lost(None)
        return process

    def mark_of(self, process: Process) -> process_tree.Mark:
        return process_tree.Mark(self._token, process.number)

    def feed(self, entry: Mapping[str, object]) -> None:
        """Entries go in batches, but always ahead of the next command."""
        if not self._fed:
            asyncio.get_running_loop().call_later(_FEED_SECONDS, self._send_fed)
        self._fed.append(json.dumps(entry) + "\n")

    def _send_fed(self) -> None:
        lines, self._fed = "".join(self._fed), []
        if lines:
            self._write("feed", lines=lines)

    def command(self, kind: str, **fields: object) -> None:
        self._send_fed()
        self._write(kind, **fields)

    def _write(self, kind: str, **fields: object) -> None:
        if self._pipe and not self._pipe.is_closing():
            self._pipe.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")

    def hang_up(self) -> None:
        """The agent then ends all that it started."""
        self.command("close")
        if self._pipe and not self._pipe.is_closing():
            self._pipe.abort()

    def data_received(self, data: bytes) -> None:
        for line in complete_lines(self._partial, data):
            number, _, body = line.partition(b" ")
            if number.isdigit():  # Anything else is a banner from sitecustomize or docker.
                self._route(int(number), body)

    def _route(self, number: int, body: bytearray) -> None:
        process = self._processes.get(number)
        try:
            message = messages.decode(body)
        except ValueError as error:
            if process and not process.garbled:
                process.garbled = str(error)
                self.command("kill", numbers=[number], unwind=False)
            return
        if isinstance(message, Pulse):
            self._heard = time.monotonic()
        elif isinstance(message, Swept):
            self.swept = message
            self.strays += message.strays
        elif process and isinstance(message, Exit):
            process.exit = message
            self.strays += message.strays
            del self._processes[number]
            log.info("%s %s", process.log.stem, process.fate)
            process.mailbox.deliver((process, message))
        elif isinstance(message, RunMessage):
            self.on_run_message(message)
        elif process and not process.garbled:
            process.mailbox.deliver((process, message))

    def connection_lost(self, exc: Exception | None) -> None:
        self.hung_up.set()
        for process in self._processes.values():
            process.mailbox.deliver(AgentLost("the agent ended before the run did"))

    def _is_heard(self) -> bool:
        now = time.monotonic()
        recent = now - min(self._watched, self._heard or now) < _STALL_SECONDS
        return recent and now - self._stalled > _RECOVERY_SECONDS

    async def _watch(self, client: "subprocess.Popen[bytes]") -> None:
        while not self.hung_up.is_set():
            await asyncio.sleep(_WATCH_SECONDS)
            now = time.monotonic()
            if now - self._watched > _STALL_SECONDS:  # It is this process that was held up.
                self._stalled, self._heard = now, self._heard and now
            self._watched, silence = now, now - (self._heard or now)
            if silence > _LOST_SECONDS:
                log.warning(
                    "the agent has been silent for %s, and is killed", text.duration(silence)
                )
                client.kill()
                self.connection_lost(None)
            elif silence > _STALL_SECONDS or not self._heard:
                self._wake(client, silence)

    def _wake(self, client: "subprocess.Popen[bytes]", silence: float) -> None:
        client.send_signal(signal.SIGCONT)
        if silence > _STALL_SECONDS:
            self._stalled = time.monotonic()
            if self._stalled - self._woken > _RESCUE_SECONDS:
                log.warning("the agent has gone silent, and is continued in case it was stopped")
                if not isinstance(self.site, Local):  # The client is not the agent itself there.
                    self._rescue("wake")
                self._woken = self._watched = time.monotonic()

    def _rescue(self, action: str) -> None:
        """Run `rigrun.agent.rescue` where the agent is."""
        try:
            with deadlines.cleaning_up(grace=2.5):
                argv = self._argv("rescue", action)
                commands.ask(argv, timeout=_RESCUE_SECONDS, env=self.site.client_env())
        except (MachineError, deadlines.OutOfTime) as error:  # Its container or node may be gone.
            log.warning("could not %s for the agent: %s", action, error)

    def _argv(self, *args: str) -> list[str]:
        return self.site.command(self._python, str(AGENT), *args, str(self._token))

    @asynccontextmanager
    async def open(
        self, env: Mapping[str, str | None], leases: Sequence[int] = ()
    ) -> AsyncIterator[None]:
        """Start the agent. When the block ends, nothing that the agent started is left."""
        loop = asyncio.get_running_loop()
        with tempfile.TemporaryFile() as complaints:
            client = self._start(complaints.fileno(), leases)
            reader, _ = await loop.connect_read_pipe(lambda: self, client.stdout)
            self._pipe, _ = await loop.connect_write_pipe(asyncio.BaseProtocol, client.stdin)
            # Elsewhere, it is the client that holds the leases for the agent.
            inherited = leases if isinstance(self.site, Local) else []
            env = {**self.site.env, **env}
            self.command("configure", secrets=secrets.values(), leases=inherited, env=env)
            watching = asyncio.ensure_future(self._watch(client))
            try:
                yield
            except AgentLost as lost:
                if not self.hung_up.is_set():
                    raise  # It was another node's.
                said = os.pread(complaints.fileno(), 1 << 20, 0).decode(errors="replace")
                why = text.last_lines(said, 8) or "it was killed"
                raise MachineError(f"{lost}: {why}") from None
            finally:
                try:
                    self.hang_up()
                    client.send_signal(signal.SIGCONT)
                    with suppress(asyncio.TimeoutError):
                        await asyncio.wait_for(self.hung_up.wait(), _CLOSING_SECONDS)
                finally:
                    watching.cancel()
                    reader.close()
                    self._finish(client)

    def _start(self, stderr: int, leases: Sequence[int]) -> "subprocess.Popen[bytes]":
        log.info("starting an agent: %s", " ".join(self._argv("server")))
        try:
            return subprocess.Popen(
                self._argv("server"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                pass_fds=leases,
                start_new_session=True,  # A signal to our group must not stop it from cleaning up.
                env=self.site.client_env(),
                # If we are killed while it is stopped, it must still go on to clean up.
                preexec_fn=partial(process_tree.signal_when_parent_dies, signal.SIGCONT),
            )
        except OSError as error:
            raise MachineError(f"cannot start the agent: {error}") from None

    def _finish(self, client: "subprocess.Popen[bytes]") -> None:
        with deadlines.cleaning_up():
            if not (self.swept and commands.wait(client, 1)):
                client.kill()
                commands.wait(client, 1)
            if not self.swept:
                log.warning("the agent did not clean up, so what it started is killed from outside")
                self._rescue("sweep")
