"""One worker's dealings with the dispatcher: it takes tests, begins each, and reports on it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from rigrun.model.case import Case, Fault, Shortage, Test
from rigrun.model.events import Began
from rigrun.model.problem import Problem
from rigrun.model.span import Span
from rigrun.schedule.demands import Memory
from rigrun.schedule.dispatcher import Circumstances, Dispatcher
from rigrun.schedule.jobs import Needs, group_of, pack
from rigrun.schedule.scheduler import Worker

_BATCH_SECONDS = 0.1


@dataclass
class Assignment:
    """The tests that one worker has been given: the runner's side of the dispatcher."""

    dispatcher: Dispatcher
    worker: Worker
    devices: tuple[str, ...] = ()
    """The labels of the worker's devices."""
    running: Test | None = None
    needs: Needs = field(default_factory=Needs)
    """Those of the running test. `worker.needs` changes as soon as the next is asked for."""
    began: float = 0
    """When the running test began, by `time.monotonic`."""
    used: Memory = field(default_factory=Memory)
    pressure: Shortage = ""
    """The memory that has been seen nearly full during the running test."""
    reported: int = 0
    _pressure_now: Shortage = ""
    _held: dict[str, Test] = field(default_factory=dict)
    """Tests that the worker has been given and has not begun."""
    _starting_since: float | None = field(default_factory=time.time)
    """None once it has begun a test."""

    def note_pressure(self, pressure: Shortage) -> None:
        """Take note of which memory is nearly full now, if any."""
        self._pressure_now, self.pressure = pressure, self.pressure or pressure

    def note_use(self, used: Memory) -> None:
        """Take note of memory that the running test holds, or has held."""
        self.used = Memory(*map(max, self.used, used))

    @property
    def within_group(self) -> bool:
        """Whether its next test must run in the same worker as its last."""
        first = next(iter(self._held.values()), None)
        return bool(first and (self.worker.needs.fresh or group_of(self.dispatcher.suite, first)))

    def take(self, most: int = 1) -> list[Test]:
        """The worker's next tests, in place of any that it has not begun. Empty when done."""
        dispatcher, scheduler = self.dispatcher, self.dispatcher.scheduler
        if dispatcher.stopped:
            return []
        if not self.within_group:
            self.give_back()
            # Batches shrink towards the end, so that no worker sits on the last tests.
            fair = scheduler.waiting(self.worker.needs) // (4 * scheduler.capacity.workers)
            seconds = 0.0
            while job := scheduler.take(self.worker, nearby=bool(self._held)):
                grouped = group_of(dispatcher.suite, job.tests[0])
                first = next(iter(self._held.values()), None)
                if first and (grouped or job.tests[0].round != first.round):
                    scheduler.put_back(self.worker, [job])
                    break
                self._held.update((test.id, test) for test in job.tests)
                seconds += job.seconds
                if grouped or len(self._held) >= min(most, fair) or seconds > _BATCH_SECONDS:
                    break
        return list(islice(self._held.values(), most))

    def give_back(self) -> None:
        """Let other workers have the tests that this one has not begun."""
        if self._held:
            dispatcher, needs = self.dispatcher, self.worker.needs
            jobs = pack(dispatcher.suite, self._held.values(), 0, dispatcher.seconds)
            dispatcher.scheduler.put_back(self.worker, [job._replace(needs=needs) for job in jobs])
            self._held = {}

    def begin(self, test: str) -> Test:
        self.running, self.needs = self._held.pop(test), self.worker.needs
        self.dispatcher.scheduler.book_exactly(self.worker)
        self.began, self.used, self.pressure = time.monotonic(), Memory(), self._pressure_now
        self._end_start_up()
        self.dispatcher.emit(Began(self.worker.number, test))
        return self.running

    def _end_start_up(self) -> None:
        if self._starting_since:
            span = Span("worker", worker=self.worker.number, devices=self.devices)
            self.dispatcher.emit(span.between(self._starting_since, time.time()))
        self._starting_since = None

    def report(self, case: Case, parts: Sequence[Case] = ()) -> Case | None:
        """The result of the running test. A command's own report gives `parts` in its place.

        Returns the test's verdict, or None if it is to run again.
        """
        assert self.running is not None
        test, self.running = self.running, None
        how = Circumstances(
            self.needs, self.worker.seat, self.used, self.pressure, self.reported > 0
        )
        self.reported += 1
        return self.dispatcher.settle(test, case, parts, how)

    def close(self, failure: str = "", output: str = "", logs: tuple[str, ...] = ()) -> None:
        """The worker is gone. Whatever became of it, its tests are accounted for."""
        if self.running:
            fault: Fault = "cancelled" if self.dispatcher.stopped else "crash"
            case = self.running.case("errored", failure or "its worker ended", fault=fault)
            seconds = time.monotonic() - self.began
            case = replace(case, start=round(time.time() - seconds, 3), seconds=round(seconds, 6))
            self.report(replace(case, worker=self.worker.number, devices=self.devices))
        self.give_back()
        why = Problem(failure, "machine").showing(output, logs)
        self.dispatcher.remove(self.worker, why, has_reported=self.reported > 0)
        self._end_start_up()


def assign(dispatcher: Dispatcher) -> Iterator[Assignment]:
    """One for each worker that should start now."""
    while worker := dispatcher.next_worker():
        yield Assignment(dispatcher, worker)
