"""Follow one plain pytest session in the foreground, with all its ranks.

`rigrun.agent.foreground` is its other half, inside pytest.
"""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import msgspec

from rigrun.base import console, text
from rigrun.base.deadlines import NEVER, Deadline
from rigrun.debug import sockets
from rigrun.debug.messages import (
    Between,
    Collected,
    Halted,
    Result,
    Resumed,
    Stopped,
    Uncollected,
    decode,
)
from rigrun.debug.terminal import Terminal
from rigrun.debug.terminal_queue import TerminalQueue
from rigrun.model.case import SEVERITY, Case, Test
from rigrun.process.mailbox import Process, sleep_until
from rigrun.process.ports import Port
from rigrun.process.site import AGENT
from rigrun.runners.base import Collection
from rigrun.runners.context import Context
from rigrun.schedule.scheduler import Worker

_POLL_SECONDS = 0.05
# How long the other ranks get once one has left a test early. They are usually waiting for it in a
# collective. A skip is less sure, so it gets longer.
_AFTER_FAILURE = 5
_AFTER_SKIP = 15
_FAILED = SEVERITY.index("failed")

ORDINARY_STATUSES = (0, 1, 5)
"""pytest's, for tests that passed, tests that failed, and no tests."""


class Session:
    """Starts pytest on each of a worker's ranks, answers them, and emits a case for each test.

    Ranks begin each test together. Once a test has left them out of step, they run no other.
    """

    def __init__(
        self,
        context: Context,
        terminal: Terminal,
        worker: Worker,
        choose: Callable[[Collection], Sequence[Test]],
    ) -> None:
        self.chosen: dict[str, Test] | None = None
        """What `choose` made of rank 0's collection. None if there was none."""
        self.begun: set[str] = set()
        self.halted = False
        self.saw_failure = False
        """Whether a test, or a file's collection, failed."""
        self.unexplained: list[Process] = []
        """The processes whose exit status no case accounts for."""
        self._context, self._terminal = context, terminal
        self._worker, self._choose = worker, choose
        self._processes: list[Process] = []
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._inbox: deque[tuple[int, bytes]] = deque()
        self._arrived = asyncio.Event()
        self._queue = TerminalQueue()
        self._collected: list[int] = []
        """The ranks that wait for the selection."""
        self._between: dict[int, str] = {}
        """The ranks that wait for the others, with their next tests."""
        self._ports = ExitStack()
        self._in_step = True
        self._blameless: set[int] = set()
        """The ranks whose end is explained."""
        self._test: Test | None = None
        self._results: dict[int, Result] = {}
        self._finished: set[int] = set()
        self._limit = self._grace = NEVER

    async def run(self, *, only_rank_0_prints: bool) -> None:
        context, cell = self._context, self._context.cell
        address, envs = cell.out / "pytest", context.envs(self._worker)
        args = cell.expand([*(cell.suite.pytest or ()), *cell.flags.args], program=False)
        program = [cell.interpreter.path, "-u", str(AGENT), "foreground", str(address)]
        async with sockets.listening(address, self._serve):
            for rank, env in enumerate(envs):
                argv = [*program, str(rank), str(len(envs)), *args]
                hidden = rank and only_rank_0_prints
                argv = self._terminal.attach(argv, rank, "log" if hidden else "terminal")
                self._processes.append(context.spawn(argv, env, "pytest"))
            with self._ports:
                await self._follow()
        self._conclude()
        self.unexplained = [p for n, p in enumerate(self._processes) if n not in self._blameless]

    async def _serve(
        self, rank: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._writers[rank] = writer
        while (line := await reader.readline()).endswith(b"\n"):
            self._inbox.append((rank, line))
            self._arrived.set()

    def _reply(self, rank: int, **fields: object) -> None:
        if not self._writers[rank].is_closing():
            self._writers[rank].write(json.dumps(fields).encode() + b"\n")

    async def _follow(self) -> None:
        while True:
            # Read before the wait, so that a process's last messages are handled before its end.
            ended = {rank for rank, process in enumerate(self._processes) if process.exit}
            if not self._inbox:
                await sleep_until(self._arrived, _POLL_SECONDS)
            if self._inbox:
                await self._handle(*self._inbox.popleft())
                ended = set()
            for process in self._processes:
                if process.mailbox.pending:
                    await process.mailbox.poll(0)  # Raises if the agent is lost.
            for rank in ended:
                self._queue.leave(rank)
            self._hand_out_terminal()
            if len(ended) == len(self._processes):
                return
            self._send_selection(ended)
            self._start_next_test(ended)
            await self._keep_time(ended)

    async def _handle(self, rank: int, line: bytes) -> None:
        match message := decode(line):
            case Collected(tests, uncollected, root):
                cases = list(map(_case_of, uncollected))
                self.saw_failure |= any(case.bad for case in cases)
                self._collected.append(rank)
                if not rank:
                    self.chosen = {t.id: t for t in self._choose(Collection(tests, cases, root))}
            case Between(test):
                self._between[rank] = test
                self._finished.add(rank)
                self._queue.leave(rank)
            case Result():
                self._record(rank, message)
            case Halted():
                self.halted = True
                if message.quit:
                    self._record(rank, Result("errored", "the session was quit"))
                    self._blameless.add(rank)
                    await self._kill_stragglers(spare=rank)
            case Stopped():
                self._queue.ask(rank)
                self._limit, self._terminal.interrupted_at = NEVER, None
            case Resumed():
                self._queue.resume(rank, time.monotonic())

    def _record(self, rank: int, result: Result) -> None:
        """A rank's first failure stands. Until then, its worst outcome does."""
        self.saw_failure |= result.bad
        known = self._results.get(rank)
        if not known or (not known.bad and _severity(result) > _severity(known)):
            self._results[rank] = result

    def _hand_out_terminal(self) -> None:
        before = self._queue.last
        if (rank := self._queue.grant(time.monotonic())) is not None:
            if rank != before and len(self._processes) > 1:
                console.say(f"\nrank {rank} has the terminal", "bold")
            self._reply(rank)
        self._terminal.prompting = self._queue.holder

    def _send_selection(self, ended: set[int]) -> None:
        if self.chosen is not None or 0 in ended:
            while self._collected:
                self._reply(self._collected.pop(), tests=list(self.chosen or ()))

    def _start_next_test(self, ended: set[int]) -> None:
        if not self._between or len(ended | self._between.keys()) < len(self._processes):
            return
        self._conclude()
        waiting, self._between = self._between, {}
        wanted, port = set(waiting.values()), 0
        self._in_step &= len(wanted) == 1 and not ended
        if go := self._in_step and not self.halted and "" not in wanted:
            (name,) = wanted
            self._test = (self.chosen or {}).get(name) or Test(name, "", name)
            self._limit = Deadline.after(self._context.cell.flags.timeout)
            self.begun.add(name)
            port = self._fresh_port() if self._worker.needs.ranks else 0
        for rank in waiting:
            self._reply(rank, go=go, port=port)

    def _fresh_port(self) -> int:
        port = Port()
        self._ports.close()
        self._ports.callback(port.release)
        return port.number

    async def _keep_time(self, ended: set[int]) -> None:
        if self._limit.passed:
            late, halted = Result("errored", self._limit.why), self.halted
            for rank in self._stragglers():
                self._record(rank, late)
            self._limit = NEVER
            await self._kill_stragglers(unwind=True)
            self._inbox.clear()  # What they sent as they unwound does not count.
            self.halted = halted
        if self._queue.busy:
            self._grace = NEVER
            return
        self._grace = self._grace.or_sooner(self._grace_now(ended))
        if self._grace.passed:
            for rank in self._stragglers():
                console.say(f"\nrank {rank} {self._grace.why}", "yellow")
                self._record(rank, Result("errored", self._grace.why))
            await self._kill_stragglers()
            self._grace = NEVER

    def _grace_now(self, ended: set[int]) -> Deadline:
        """The limit for ranks whose peers are no longer with them."""
        if len(self._processes) == 1:
            return NEVER
        exits = (self._processes[rank].exit for rank in ended - self._blameless)
        died = any(end and (self._test or end.status not in ORDINARY_STATUSES) for end in exits)
        if died or any(result.bad for result in self._results.values()):
            return Deadline.after(_AFTER_FAILURE, "was stopped {} after another rank failed")
        if 0 < self._skips() < len(self._processes):
            return Deadline.after(_AFTER_SKIP, "was still running {} after another rank skipped")
        return NEVER

    def _skips(self) -> int:
        return sum(result.outcome == "skipped" for result in self._results.values())

    def _stragglers(self) -> list[int]:
        living = (rank for rank, process in enumerate(self._processes) if not process.exit)
        return [rank for rank in living if rank not in self._between]

    async def _kill_stragglers(self, *, spare: int | None = None, unwind: bool = False) -> None:
        ranks = [rank for rank in self._stragglers() if rank != spare]
        self._blameless.update(ranks)
        self._finished.update(ranks)
        mailboxes = (self._processes[rank].mailbox for rank in ranks)
        await asyncio.gather(*(self._context.agents.kill(m, unwind=unwind) for m in mailboxes))

    def _conclude(self) -> None:
        """Emit the running test's case. A crash speaks for it, or else its first failure."""
        if test := self._test:
            several, results = len(self._processes) > 1, list(self._results.items())
            for rank, process in enumerate(self._processes):
                if rank not in self._finished | self._blameless:
                    self._blameless.add(rank)
                    results.insert(0, (rank, Result("errored", f"pytest {process.fate}")))
            results = results or [(0, Result("errored", "pytest reported no outcome"))]
            rank, worst = max(results, key=lambda pair: min(_severity(pair[1]), _FAILED))
            label = f"rank {rank}: " if several and worst.bad else ""
            case = test.case(worst.outcome, label + text.head(worst.message, 2000))
            self._context.emit(msgspec.structs.replace(case, xfail=worst.xfail))
            self._in_step &= not (several and (worst.bad or 0 < self._skips() < len(results)))
        self._test, self._results, self._finished = None, {}, set()
        self._limit = self._grace = NEVER


def _severity(result: Result) -> int:
    return SEVERITY.index(result.outcome)


def _case_of(file: Uncollected) -> Case:
    test = Test(file.id, "", file.id, file.id.partition("::")[0])
    return test.case(file.outcome, file.message, phase="collection")
