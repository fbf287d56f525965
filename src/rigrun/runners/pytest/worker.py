"""Follow one pytest worker, with all its ranks, from its first request to its exit."""

from rigrun.process import logs
from rigrun.process.connection import Deadline, Mailbox, Overdue, Process
from rigrun.process.messages import Exit, Leaving, Message, Result, Start, Want
from rigrun.process.ports import Port
from rigrun.runners.attempt import Attempt
from rigrun.runners.base import CannotStart
from rigrun.runners.context import Rig
from rigrun.schedule.dispatcher import Feed

_LARGEST_BATCH = 64
_QUICK_SECONDS = 0.01
_LONGEST_EXIT = 300


class Shift:
    def __init__(self, rig: Rig, feed: Feed, crew: Mailbox) -> None:
        self.peak_mib = 0
        self.cut_short = False
        """A fault has been pinned on a test. The worker is done, and how it ends is no news."""
        self._rig = rig
        self._feed = feed
        self._crew = crew
        self._living = set(crew.processes)
        self._attempt: Attempt | None = None
        self._grace: Deadline | None = None
        self._batch = 1
        self._dismissed = False
        self._offsets = dict.fromkeys(crew.processes, 0)
        # Ranks move in lockstep: all get the same answer, and none starts until all are idle.
        self._idle: set[Process] = set()
        self._next: list[str] | None = None
        self._port: Port | None = None

    async def work(self) -> None:
        try:
            while self._living:
                silence = self._rig.cell.suite.silence if self._attempt else None
                try:
                    process, message = await self._crew.receive(self._deadline(), silence)
                except Overdue as overdue:
                    await self._kill(stacks=True)
                    self._overdue(str(overdue))
                else:
                    await self._handle(process, message)
        finally:
            if self._port:
                self._port.release()

    def _deadline(self) -> Deadline:
        if self._attempt:
            return self._attempt.deadline.or_sooner(self._grace)
        return self._rig.overhead_deadline("hung", most=10 if self.cut_short else _LONGEST_EXIT)

    async def _handle(self, process: Process, message: Message) -> None:
        attempt = self._attempt
        match message:
            case Want(idle):
                self._answer(process, idle)
            case Start(test, offset):
                if not attempt:
                    running = self._feed.begin(test)
                    attempt = Attempt(running, self._crew, self._rig.test_deadline(running))
                    attempt.offsets.update(self._offsets)
                    self._attempt = attempt
                attempt.offsets[process] = offset
            case Result() if attempt:
                attempt.add(process, message)
                self.cut_short |= message.spent
                if message.output:
                    self._offsets[process] = message.output[1]
                await self._review(attempt)
            case Leaving(peak_mib):
                self.peak_mib = max(self.peak_mib, peak_mib)
            case Exit(status):
                self._living.discard(process)
                result = attempt and attempt.results.get(process)
                if attempt and not (result and result.final and not status):
                    attempt.died(process)
                    await self._review(attempt)
                elif not attempt and (status or not (self._dismissed or self.cut_short)):
                    await self._kill()
                    self._blame_the_worker(process, process.fate)

    def _answer(self, process: Process, idle: bool) -> None:
        link = self._rig.link
        if not self._feed.slot.needs.ranks:
            link.send(process, tests=self._take(self._batch))
        elif not idle:
            self._next = self._take(1) if self._next is None else self._next
            link.send(process, tests=self._next, port=0)
        else:
            self._idle.add(process)
            if len(self._idle) == len(self._crew.processes):
                previous, self._port = self._port, Port()
                if previous:
                    previous.release()
                self._idle, self._next, tests = set(), None, self._take(1)
                for rank in self._crew.processes:
                    link.send(rank, tests=tests, port=self._port.number)

    def _take(self, most: int) -> list[str]:
        tests = [] if self.cut_short else self._feed.take(most)
        self._dismissed = not tests
        return [test.id for test in tests]

    async def _review(self, attempt: Attempt) -> None:
        if not attempt.complete:
            # A failure shortens the grace that a skip gave, and the last rank's skip lifts it.
            grace = attempt.grace()
            self._grace = grace and grace.or_sooner(self._grace)
            return
        self._conclude(attempt)
        if self.cut_short and len(self._crew.processes) > 1:
            await self._kill()

    def _conclude(self, attempt: Attempt) -> None:
        case = self._rig.place(attempt.case(), self._feed.slot, self._crew, attempt.began)
        out_of_step = len(self._crew.processes) > 1 and (case.bad or attempt.split)
        full = case.out_of_memory and bool(self._rig.devices)  # Its traceback holds the memory.
        self.cut_short |= bool(case.fault) or out_of_step or full
        self._attempt = self._grace = None
        self._batch = min(2 * self._batch, _LARGEST_BATCH) if case.seconds < _QUICK_SECONDS else 1
        self._feed.report(case)
        if self.cut_short:
            self._feed.give_back()

    def _overdue(self, why: str) -> None:
        if self._attempt:
            self._attempt.stopped(why)
            self._conclude(self._attempt)
        else:
            self._blame_the_worker(self._crew.processes[0], why)

    def _blame_the_worker(self, process: Process, what: str) -> None:
        """Something went wrong while no test was running."""
        if not (self._feed.reported or self._dismissed):
            raise CannotStart(f"the worker {what} before its first test", logs.excerpt(process.log))
        if not self.cut_short:
            when = "at exit, after its last test" if self._dismissed else "between two tests"
            message = f"the worker {what} {when}"
            self._rig.emit(self._rig.aftermath(process, message, self._offsets[process]))

    async def _kill(self, *, stacks: bool = False) -> None:
        await self._rig.link.kill(self._crew, stacks=stacks)
        self._living.clear()
