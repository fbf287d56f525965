"""Start, address and end processes through agents: one here, and one on each other node."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from rigrun.agent.channel import WORKER
from rigrun.agent.process_tree import Mark
from rigrun.base import deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.decisions import log
from rigrun.base.errors import MachineError
from rigrun.process.connection import AgentLost, Connection
from rigrun.process.mailbox import Mailbox, Overdue, Process
from rigrun.process.messages import Message, RunMessage
from rigrun.process.site import OnNode, Site

T = TypeVar("T")

_POLL_SECONDS = 0.05


class Agents:
    """Starts, messages and kills the processes of one cell or command, on whichever node.

    Node 0 is `site`, and the others follow in order. Each has an agent and a `Connection`, so
    ranks on other nodes are handed tests, timed and blamed exactly as local ones are.
    """

    def __init__(self, site: Site, python: str, others: Sequence[OnNode] = ()) -> None:
        self._names = ["this node", *(other.name for other in others)]
        self._connections = [Connection(s, python, n) for n, s in enumerate((site, *others))]
        self._workers: dict[str, dict[str, Process]] = defaultdict(dict)
        """The latest process of each worker's number and rank."""

    @asynccontextmanager
    async def running(
        self, env: Mapping[str, str | None], leases: Sequence[int]
    ) -> AsyncIterator[None]:
        """Every process gets `env`. When the block ends, nothing that was started is left."""
        lost = ""
        try:
            async with AsyncExitStack() as stack:
                for node, connection in enumerate(self._connections):
                    await stack.enter_async_context(connection.open(env, () if node else leases))
                try:
                    yield
                except AgentLost:
                    gone = zip(self._names, self._connections, strict=True)
                    lost = ", ".join(name for name, each in gone if each.hung_up.is_set())
                    raise
                finally:
                    for connection in self._connections:  # They clean up side by side.
                        connection.hang_up()
        except MachineError as error:
            if lost and len(self._connections) > 1:
                raise MachineError(f"on {lost}, {error}") from None
            raise

    @property
    def strays(self) -> str:
        """The processes that were left running, and that the agents killed, in words."""
        found = [str(stray) for connection in self._connections for stray in connection.strays]
        return text.sample(found, 20, "; ")

    @property
    def kills(self) -> int:
        """How many processes the kernel killed meanwhile for lack of memory."""
        return sum(each.swept.kills for each in self._connections if each.swept)

    def spawn(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        output: Path,
        *,
        collector: bool = False,
        isolated: bool = False,
    ) -> Process:
        """Start a process on the node of its GROUP_RANK.

        A `collector` gets a channel for messages. What an `isolated` process leaves ends with it.
        """
        connection = self._connections[int(env.get("GROUP_RANK", 0)) % len(self._connections)]
        process = connection.track(output)
        if not collector:
            self._note_worker(process, env)
        log.info("%s starts: %s", output.stem, text.head(" ".join(argv), 1000))
        connection.command(
            "spawn",
            number=process.number,
            argv=argv,
            env=connection.site.for_process(env),
            cwd=cwd,
            log=str(output),
            collector=collector,
            isolated=isolated,
        )
        return process

    def make_worker(
        self,
        collector: Process,
        env: Mapping[str, str],
        output: Path,
        order: Mapping[str, object],
        *,
        fork: bool,
        isolated: bool = False,
        collects: bool = False,
    ) -> Process:
        """Have a collector fork a worker, or else become one itself.

        A fork that `collects` is no worker yet: it is made before collection has ended.
        """
        connection = self._connections[collector.node]
        env = connection.site.for_process(env)
        order = {**order, "env": env, "log": str(output)}
        details = {"number": collector.number, "isolated": isolated, "order": order}
        log.info("%s %s %s", collector.log.stem, "forks" if fork else "becomes", output.stem)
        if not fork:
            collector.log = output
            self._note_worker(collector, env)
            connection.command("convert", **details)
            return collector
        worker = connection.track(output)
        if not collects:
            self._note_worker(worker, env)
        connection.command("fork", fork=worker.number, collector=collects, **details)
        return worker

    def _note_worker(self, process: Process, env: Mapping[str, str]) -> None:
        self._workers[env.get(WORKER, "")][env.get("RANK", "0")] = process

    def marks_of(self, worker: int) -> list[Mark]:
        """The marks of a worker's processes on this node, which their descendants bear too."""
        processes = self._workers[str(worker)].values()
        return [self._connections[0].mark_of(each) for each in processes if not each.node]

    def send(self, process: Process, **message: object) -> None:
        self._connections[process.node].command("send", number=process.number, message=message)

    def finish(self, collector: Process, *, last: bool, output: Path | None = None) -> None:
        """Have a collector run its closing hooks. With `output`, they print to that log."""
        collector.log = output or collector.log
        order = {"last": last, "log": str(output or "")}
        self._connections[collector.node].command("finish", number=collector.number, order=order)

    def feed(self, **entry: object) -> None:
        """Give the pytest session, which is on this node, something to read when it has time."""
        self._connections[0].feed(entry)

    def on_run_message(self, listener: Callable[[RunMessage], None]) -> None:
        """Messages that concern the whole run go to `listener`, and not to a mailbox."""
        for connection in self._connections:
            connection.on_run_message = listener

    async def kill(
        self, mailbox: Mailbox, *, unwind: bool = False
    ) -> list[tuple[Process, Message]]:
        """End a mailbox's processes and all theirs, and return their last messages.

        With `unwind`, they are interrupted first, so that they log their stacks and clean up.
        """
        living = [process for process in mailbox.processes if not process.exit]
        for node, connection in enumerate(self._connections):
            if numbers := [process.number for process in living if process.node == node]:
                connection.command("kill", numbers=numbers, unwind=unwind)
        patience, last = Deadline.after(60), []
        try:
            while not all(process.exit for process in living):
                last.append(await mailbox.receive(patience))
        except Overdue:
            raise MachineError("the agent has stopped answering") from None
        return last


def run_until_stopped(main: Callable[[], Awaitable[T]], *, overrun: float = 0) -> T:
    """Run a coroutine. When the work must stop, cancel it, let it clean up, and raise `Stopped`.

    A coroutine that heeds the time limit itself is given `overrun` seconds to do so.
    """

    async def guard() -> T | deadlines.Stopped:
        task = asyncio.ensure_future(main())
        while not (reason := deadlines.stopped(overrun)):
            if (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
                return task.result()
        log.info("stopping: %s", reason)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        return reason

    with deadlines.uninterrupted():
        result = asyncio.run(guard())
    if isinstance(result, deadlines.Stopped):
        raise result
    return result
