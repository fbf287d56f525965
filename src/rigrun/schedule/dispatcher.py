"""Account for every test: hand each out, take back what did not start, and give one verdict.

Like the scheduler, this knows no processes, so any schedule of deaths can be played against it.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.decisions import log
from rigrun.config.schema import Suite
from rigrun.model.case import Case, Fault, Test
from rigrun.model.events import Began, Emit, Event, Note
from rigrun.model.problem import Problem
from rigrun.schedule.jobs import Job, Needs, group_of, in_order, pack
from rigrun.schedule.scheduler import Capacity, Scheduler, Worker

_STARTS = 3
"""When this many workers in a row end without running a test, their jobs are given up."""
_BATCH_SECONDS = 0.1


@dataclass
class _Failure:
    """A failed attempt at a test that is being retried."""

    case: Case
    parts: Sequence[Case]
    after_others: bool


class Dispatcher:
    """Decides what becomes of each test of a cell, and emits its case.

    The supervisor calls `next_worker` until it gives None, and has a runner play each worker.
    The runner takes tests from its `Assignment` and reports on them. The dispatcher then either
    emits the case, or queues the test for another attempt. When a worker ends, for whatever
    reason, the tests that it had not begun go back to the scheduler.
    """

    def __init__(
        self,
        suite: Suite,
        tests: Sequence[Test],
        capacity: Capacity,
        seconds: Mapping[str, float],
        emit: Emit,
        *,
        on_cpu: bool,
        serial: bool = False,
        maxfail: int = 0,
        excused: Callable[[Case], bool] = lambda _: False,
    ) -> None:
        """With `serial`, the tests run in their order, and `capacity` must be one worker."""
        self.suite = replace(suite, group="test") if serial else suite
        self.scheduler = Scheduler(capacity)
        self.seconds = seconds
        self.emit = emit
        self.unanswered = len(tests)
        self.stopped = False
        self._maxfail = maxfail
        self._excused = excused
        self._failed = 0
        self._failures: dict[str, list[_Failure]] = defaultdict(list)
        self._crowded_out: dict[str, Case] = {}
        self._false_starts: Counter[Needs] = Counter()
        self._last_failure = ""

        known = suite, tests, 0 if on_cpu else capacity.devices, seconds
        self._later: deque[list[Job]] = deque()
        """Each of these goes to the scheduler when it has nothing else left."""
        for jobs in in_order(*known) if serial else [pack(*known)]:
            for job in jobs:
                if job.needs.devices > capacity.devices:
                    self._give_up([job], too_few(job.needs, capacity.devices))
            self._later.append([job for job in jobs if job.needs.devices <= capacity.devices])
        self._add_next()

    def _add_next(self) -> None:
        jobs = self._later.popleft()
        self.scheduler.closed -= {job.needs for job in jobs}
        self.scheduler.add(jobs)

    def next_worker(self) -> "Assignment | None":
        """The assignment for a worker that should start now, if one should."""
        if self.stopped:
            return None
        while not (worker := self.scheduler.place()) and self._later and not self.scheduler.workers:
            self._add_next()
        return Assignment(self, worker) if worker else None

    def stop(self, why: Event) -> None:
        """Hand out nothing more. The journal counts what has no verdict as never started."""
        if not self.stopped and self.unanswered:
            self.emit(why)
        self.stopped = True

    def settle(
        self, assignment: "Assignment", test: Test, case: Case, parts: Sequence[Case]
    ) -> Case | None:
        """Take one attempt's result: queue another attempt, or give the verdict and return it."""
        needs, failures = assignment.worker.needs, self._failures.get(test.id, [])
        after_others = assignment.reported > 1
        # A fixture that earlier tests used may be what they left it, which no retry would show.
        inherited = after_others and case.phase == "shared-teardown"
        if case.bad and not (self.stopped or inherited):
            if assignment.crowded and case.shortage == "device-memory":
                self._crowded_out[test.id] = case
                self._again(test, needs._replace(alone=True))
                return None
            if len(failures) < self.suite.retries:
                self._failures[test.id].append(_Failure(case, parts, after_others))
                self._again(test, needs._replace(fresh=True, session=False))
                return None
        if crowded_out := self._crowded_out.get(test.id):
            case = crowded_out if case.outcome == "skipped" else case
            self.emit(Note(f"{test.id} ran out of memory on a shared device, and ran again alone"))
        if failures:
            case = _after([failure.case for failure in failures], case)
            # It failed behind other tests, and passed as soon as it had a worker to itself.
            dependent = len(failures) == 1 and failures[0].after_others and not case.bad
            case = replace(case, order_dependent=dependent)
            failed = [part for failure in failures for part in failure.parts if part.bad]
            parts = [_after([old for old in failed if old.id == part.id], part) for part in parts]
            if parts and not any(part.earlier or part.bad for part in parts):
                parts.append(case)  # What was flaky is the command, and none of its tests.
        self._answer(parts or [case])
        return case

    def _again(self, test: Test, needs: Needs) -> None:
        log.info("%s failed, and is to run again with %s", test.id, needs)
        self.scheduler.closed.discard(needs)
        self.scheduler.add([Job((test,), needs, self.seconds[test.id])])

    def _answer(self, cases: Sequence[Case]) -> None:
        self.unanswered -= 1
        for case in cases:
            self.emit(case)
            self._failed += case.bad and case.fault != "not-run" and not self._excused(case)
        if 0 < self._maxfail <= self._failed:
            self.stop(Note(f"stopped after {text.plural(self._failed, 'failure')}, as asked"))

    def remove(self, assignment: "Assignment", failure: str) -> None:
        """A worker has ended. `failure` says why, if it could not start."""
        needs = assignment.worker.needs
        self.scheduler.release(assignment.worker)
        if not assignment.reported and (failure or assignment.worker.has_worked):
            self._false_starts[needs] += 1
            self._last_failure = failure or "it ended before its first test"
        elif assignment.reported and self._false_starts[needs] < _STARTS:
            self._false_starts[needs] = 0
        if self._false_starts[needs] >= _STARTS:
            # Workers that did start carry on. Once the last has ended, the rest is given up.
            self.scheduler.closed.add(needs)
            if all(worker.needs != needs for worker in self.scheduler.workers):
                self._abandon(self.scheduler.drop(needs))

    def _abandon(self, jobs: Sequence[Job]) -> None:
        if jobs and not self.stopped:
            self.emit(
                Problem(f"{_STARTS} workers could not start: {self._last_failure}", "machine")
            )
            self._give_up(jobs, "no worker could start")

    def _give_up(self, jobs: Sequence[Job], why: str) -> None:
        for job in jobs:
            for test in job.tests:
                self._answer([test.not_run(why)])


def _after(failures: Sequence[Case], last: Case) -> Case:
    """The last attempt decides, unless it skipped: a test alone may lack what it depends on."""
    if failures and last.outcome == "skipped":
        *failures, last = failures
    earlier = (text.first_line(failure.message) for failure in failures)
    return replace(last, earlier=(*earlier, *last.earlier))


def too_few(needs: Needs, available: int) -> str:
    hint = "; set share_devices to let ranks share one" if needs.ranks == needs.devices else ""
    return f"it needs {needs.devices} devices, and this run can use {available}{hint}"


@dataclass
class Assignment:
    """The tests that one worker has been given: the runner's side of the dispatcher."""

    dispatcher: Dispatcher
    worker: Worker
    running: Test | None = None
    reported: int = 0
    _held: dict[str, Test] = field(default_factory=dict)
    """Tests that the worker has been given and has not begun."""

    @property
    def crowded(self) -> bool:
        """Whether other workers may be using its devices."""
        capacity = self.dispatcher.scheduler.capacity
        return not self.worker.needs.alone and min(capacity.share, capacity.workers) > 1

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
                if grouped and self._held:
                    scheduler.put_back(self.worker, [job])
                    break
                self._held.update((test.id, test) for test in job.tests)
                seconds += job.seconds
                if grouped or len(self._held) >= min(most, fair) or seconds > _BATCH_SECONDS:
                    break
        return [test for test, _ in zip(self._held.values(), range(most), strict=False)]

    def give_back(self) -> None:
        """Let other workers have the tests that this one has not begun."""
        if self._held:
            dispatcher, needs = self.dispatcher, self.worker.needs
            jobs = pack(dispatcher.suite, self._held.values(), 0, dispatcher.seconds)
            dispatcher.scheduler.put_back(self.worker, [job._replace(needs=needs) for job in jobs])
            self._held = {}

    def begin(self, test: str) -> Test:
        self.running = self._held.pop(test)
        self.dispatcher.emit(Began(self.worker.number, test))
        return self.running

    def report(self, case: Case, parts: Sequence[Case] = ()) -> Case | None:
        """The result of the running test. A command's own report gives `parts` in its place.

        Returns the test's verdict, or None if it is to run again.
        """
        assert self.running is not None
        test, self.running = self.running, None
        self.reported += 1
        return self.dispatcher.settle(self, test, case, parts)

    def close(self, failure: str = "") -> None:
        """The worker is gone. Whatever became of it, its tests are accounted for."""
        if self.running:
            fault: Fault = "cancelled" if self.dispatcher.stopped else "crash"
            self.report(self.running.case("errored", failure or "its worker ended", fault=fault))
        self.give_back()
        self.dispatcher.remove(self, failure)
