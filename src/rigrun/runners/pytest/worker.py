"""Follow one pytest worker, with all its ranks, from its first request to its exit."""

import asyncio
import math
from pathlib import Path

from rigrun.base.deadlines import Deadline
from rigrun.base.decisions import log
from rigrun.process.mailbox import Mailbox, Overdue, Process
from rigrun.process.messages import Exit, Leaving, Message, Result, SharedTeardown, Start, Want
from rigrun.process.ports import Port
from rigrun.runners import hang
from rigrun.runners.attempt import Attempt
from rigrun.runners.base import CannotStart
from rigrun.runners.context import Context
from rigrun.runners.pytest.session import Session
from rigrun.schedule.assignment import Assignment
from rigrun.schedule.demands import Memory

_LARGEST_BATCH = 64
_QUICK_SECONDS = 0.01
_LONGEST_EXIT = 300
_LONGEST_EXIT_AFTER_A_FAULT = 10


class PytestWorker:
    """The supervisor's side of one worker: answers its requests, and turns its results into cases.

    A worker stops early in one of two ways. After a fault, which has been pinned on a test, how it
    ends is ignored. When it is retired to free memory, it must still end well.
    """

    def __init__(
        self,
        context: Context,
        assignment: Assignment,
        ranks: Mailbox,
        session: Session,
        *,
        in_session: bool,
    ) -> None:
        """With `in_session`, rank 0 is the session's process, which does not end with its tests."""
        self.session_left: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.tuning_seconds = 0.0
        self.faulted = False
        self.leaked = False
        self.retired = False
        self._session = session
        self._in_session = ranks.processes[0] if in_session else None
        self._context = context
        self._assignment = assignment
        self._ranks = ranks
        self._living = set(ranks.processes)
        self._left: set[Process] = set()
        """Those that have run their last test. Their peers may still be in it."""
        self._attempt: Attempt | None = None
        self._grace: Deadline | None = None
        self._batch = 1
        self._dismissed = False
        self._offsets = dict.fromkeys(ranks.processes, 0)
        # Ranks move in lockstep: all get the same answer, and none starts until all are idle.
        self._idle: set[Process] = set()
        self._next: list[str] | None = None
        self._port: Port | None = None

    async def follow(self) -> None:
        try:
            while self._living:
                try:
                    process, message = await self._receive()
                except Overdue as overdue:
                    await self._overdue(str(overdue))
                else:
                    await self._handle(process, message)
                    self._release_the_session()
        finally:
            if self._port:
                self._port.release()

    async def _receive(self) -> tuple[Process, Message]:
        if attempt := self._attempt:
            deadline = attempt.deadline.or_sooner(self._grace or attempt.deadline)
            return await self._ranks.receive(deadline, self._context.cell.suite.silence)
        # Between tests and at exit, output counts as progress.
        longest = _LONGEST_EXIT_AFTER_A_FAULT if self.faulted else _LONGEST_EXIT
        hung = "hung for {}"
        deadline = Deadline.after(longest, hung)
        return await self._ranks.receive(deadline, self._context.overhead_seconds, hung)

    async def _handle(self, process: Process, message: Message) -> None:
        attempt = self._attempt
        match message:
            case Want(idle):
                self._answer(process, idle)
            case Start(test, offset):
                if not attempt:
                    running = self._assignment.begin(test)
                    attempt = Attempt(running, self._ranks, self._context.test_deadline(running))
                    attempt.offsets.update(self._offsets)
                    self._attempt = attempt
                attempt.offsets[process] = offset
            case SharedTeardown(running) if attempt:
                attempt.in_shared_teardown[process] += 1 if running else -1
            case Result() if attempt:
                attempt.add(process, message)
                self.faulted |= message.spent
                self.leaked |= message.leaks
                if message.stop:
                    self._session.stop(message.stop)
                if message.output:
                    self._offsets[process] = message.output[1]
                await self._review(attempt)
            case Leaving(tuning_seconds):
                self.tuning_seconds += tuning_seconds
                self._left.add(process)
            case Exit(status):
                self._living.discard(process)
                if status:
                    self._down(process.fate)
                result = attempt and attempt.results.get(process)
                if attempt and not (result and result.final and not status):
                    attempt.died(process)
                    await self._review(attempt)
                elif not attempt and (status or not (self._dismissed or self.faulted)):
                    await self._kill()
                    self._blame_the_worker(process, process.fate)

    def _release_the_session(self) -> None:
        """Stop following its process once that has left, and its last test has a verdict."""
        process = self._in_session
        if process and process in self._left and process in self._living and not self._attempt:
            self._living.discard(process)
            self._ranks.release(process)
            self.session_left.set_result(None)

    def _answer(self, process: Process, idle: bool) -> None:
        agents = self._context.agents
        if not self._assignment.worker.needs.ranks:
            agents.send(process, tests=self._take(self._batch))
        elif not idle:
            self._next = self._take(1) if self._next is None else self._next
            agents.send(process, tests=self._next, port=0)
        else:
            self._idle.add(process)
            if len(self._idle) == len(self._ranks.processes):
                previous, self._port = self._port, Port()
                if previous:
                    previous.release()
                self._idle, self._next, tests = set(), None, self._take(1)
                for rank in self._ranks.processes:
                    agents.send(rank, tests=tests, port=self._port.number)

    def _take(self, most: int) -> list[str]:
        # Tests that must share a worker keep it, however much it has grown.
        if self.leaked and not (self.retired or self._assignment.within_group):
            self._retire("its tests left too much host memory in use")
            self._context.note("a worker was replaced, because its tests leak host memory")
        tests = [] if self.faulted or self.retired else self._assignment.take(most)
        self._dismissed = not tests
        return [test.id for test in tests]

    def _retire(self, why: str) -> None:
        log.info("worker %d is replaced: %s", self._assignment.worker.number, why)
        self.retired = True
        self._assignment.give_back()

    async def _review(self, attempt: Attempt) -> None:
        if not attempt.complete:
            # A failure shortens the grace that a skip gave, and the last rank's skip lifts it.
            grace = attempt.grace()
            self._grace = grace and grace.or_sooner(self._grace or grace)
            return
        self._conclude(attempt)
        if self.faulted and len(self._ranks.processes) > 1:
            await self._kill()

    def _conclude(self, attempt: Attempt) -> None:
        worker = self._assignment.worker
        case = self._context.place(attempt.case(), worker, self._ranks, attempt.began)
        out_of_step = len(self._ranks.processes) > 1 and (case.bad or attempt.split)
        self.faulted |= bool(case.fault) or out_of_step
        self._attempt = self._grace = None
        self._batch = min(2 * self._batch, _LARGEST_BATCH) if case.seconds < _QUICK_SECONDS else 1
        self._note_use(attempt)
        result = attempt.decisive()
        if result and result.stop and not (result.events or result.phase):
            case = attempt.test.not_run(result.stop)
            self._assignment.report(case)
        else:
            self._session.hear(case, result, self._assignment.report(case))
        if self.faulted:
            self._retire(f"it cannot go on after {case.id}")
        elif case.bad and case.shortage:  # The exception's traceback still holds the memory.
            self._retire(f"{case.id} met a shortage: {case.shortage}")

    def _note_use(self, attempt: Attempt) -> None:
        assignment, results = self._assignment, attempt.results.values()
        per_device = math.ceil(len(results) / assignment.worker.needs.devices)
        device_mib = per_device * max(result.device_mib for result in results)
        assignment.note_use(Memory(device_mib, sum(result.host_mib for result in results)))
        if self.leaked:  # A leak fills whatever it is allowed, and says nothing of needs.
            assignment.used = assignment.used._replace(host_mib=0)

    def _down(self, why: str) -> None:
        """Tell the session's plugins that the worker has failed, as xdist does."""
        worker = self._assignment.worker.number
        self._session.feed("down", worker=worker, output="", error=f"the worker {why}")

    async def _overdue(self, why: str) -> None:
        ends, folder = self._ranks.written(), Path(self._context.cell.suite.cwd)
        stuck = {process: end for process, end in ends.items() if process in self._living}
        await self._kill(unwind=True)
        self._down(why)
        if self._attempt:
            self._attempt.stopped(why, ends, folder)
            self._conclude(self._attempt)
        elif len(ranks := list(self._offsets)) > 1:
            found = hang.explain(hang.locate_ranks(ranks, stuck, folder), why)
            self._blame_the_worker(ranks[min(found.absent, default=0)], why, f": {found.message}")
        else:
            self._blame_the_worker(ranks[0], why)

    def _blame_the_worker(self, process: Process, what: str, more: str = "") -> None:
        """Something went wrong while no test was running."""
        if not (self._assignment.reported or self._dismissed):
            raise CannotStart(f"the worker {what} before its first test", process.log)
        if not self.faulted:
            when = "at exit, after its last test" if self._dismissed else "between two tests"
            error = self._context.exit_error(
                process, f"the worker {what} {when}{more}", self._offsets[process]
            )
            self._context.emit(error)

    async def _kill(self, *, unwind: bool = False) -> None:
        for process, message in await self._context.agents.kill(self._ranks, unwind=unwind):
            if self._attempt and isinstance(message, Result) and message.phase == "shared-teardown":
                self._attempt.in_shared_teardown[process] += 1
        self._living.clear()
