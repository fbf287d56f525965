"""Account for every test: hand each out, take back what did not start, and give one verdict.

Like the scheduler, this knows no processes, so any schedule of deaths can be played against it.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.decisions import log
from rigrun.config.schema import Suite
from rigrun.model.case import Case, Demand, Fault, Shortage, Test, as_earlier
from rigrun.model.events import Attempted, Began, Emit, Event, Note, Observed
from rigrun.model.problem import Problem
from rigrun.model.span import Span
from rigrun.schedule import demands, groups, rounds
from rigrun.schedule.demands import Memory
from rigrun.schedule.jobs import Job, Needs, group_of, in_order, pack
from rigrun.schedule.scheduler import Scheduler, Worker
from rigrun.schedule.second_runs import SecondRuns

_STARTS = 3
"""When this many workers in a row end without running a test, their jobs are given up."""
_BATCH_SECONDS = 0.1


@dataclass
class _Failure:
    """A failed attempt at a test that is being retried."""

    case: Case
    parts: Sequence[Case]
    after_others: bool


@dataclass(frozen=True)
class Background:
    """What is known before the first test, from the machine and from earlier runs."""

    demands: Mapping[str, Demand] = field(default_factory=dict)
    allowance: Memory = field(default_factory=Memory)
    """A worker's share of the memory. Tests that have taken more are booked for by themselves."""
    usable: int = 0
    """How many devices a test that skips may be given. Zero, if the user has decided."""
    answered: Collection[str] = ()
    """The tests that have a verdict from before the run was interrupted."""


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
        scheduler: Scheduler,
        seconds: Mapping[str, float],
        emit: Emit,
        *,
        on_cpu: bool,
        serial: bool = False,
        one_round_at_a_time: bool = False,
        maxfail: int = 0,
        excused: Callable[[Case], bool] = lambda _: False,
        background: Background | None = None,
    ) -> None:
        """With `serial`, the tests run in their order, and there must be room for one worker."""
        capacity, background = scheduler.capacity, background or Background()
        if suite.repeat > 1 and suite.retries:
            emit(Note("no test is retried under repeat, since that would hide its failure rate"))
            suite = replace(suite, retries=0)
        self.suite = replace(suite, group="test") if serial else suite
        self.scheduler = scheduler
        self.seconds = seconds
        self.emit = emit
        self._open = {test.id for test in tests}.difference(background.answered)
        """The tests without a verdict. Others may still run, for the sake of later ones."""
        self.repeats_all = serial and bool(background.answered)
        """Tests with a verdict run again, since any test or hook may depend on them."""
        self.stopped = False
        self._maxfail = maxfail
        self._excused = excused
        self._failed: set[str] = set()
        """The cases that count towards `maxfail`."""
        self._tallies: dict[str, rounds.Tally] = {}
        self._failures: dict[str, list[_Failure]] = defaultdict(list)
        self._second_runs = SecondRuns(background.demands)
        self._usable = background.usable
        self._false_starts: Counter[Needs] = Counter()
        self._last_failure = Problem("")

        runs = rounds.of(tests, suite.repeat, by_file=not (serial or one_round_at_a_time))
        known = suite, runs, 0 if on_cpu else capacity.devices, seconds
        self._later: deque[list[Job]] = deque()
        """Each of these goes to the scheduler when it has nothing else left."""
        self._groups: dict[tuple[str, int], groups.Group] = {}
        if serial:
            batches = in_order(*known)
        else:
            learnt = background.demands, background.allowance
            jobs = (job for job in pack(*known) if any(t.id in self._open for t in job.tests))
            batches = [[demands.meet(job, *learnt, self._most_devices(job.tests)) for job in jobs]]
            self._groups = groups.by_test(batches[0])
            if one_round_at_a_time and batches[0]:
                by_round = groupby(batches[0], lambda job: job.tests[0].round)
                batches = [list(batch) for _, batch in by_round]
        most = max(capacity.devices, self._usable)
        for batch in batches:
            for job in batch:
                if job.needs.devices > most:
                    self._give_up([job], too_few(job.needs, most))
            self._later.append([job for job in batch if job.needs.devices <= most])
        self._add_next()

    @property
    def unanswered(self) -> int:
        return len(self._open)

    def _most_devices(self, tests: Sequence[Test]) -> int:
        """Zero if one of the tests says how many devices it wants."""
        return 0 if any(test.devices or test.ranks for test in tests) else self._usable

    def _add_next(self) -> None:
        jobs = self._later.popleft()
        self.scheduler.closed -= {job.needs.shape for job in jobs}
        self.scheduler.add(jobs)

    def next_worker(self) -> "Assignment | None":
        """The assignment for a worker that should start now, if one should."""
        if self.stopped:
            return None
        scheduler = self.scheduler
        while self._later and not (scheduler.workers or scheduler.waiting_needs()):
            self._add_next()
        worker = scheduler.place()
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
        case = replace(case, round=test.round) if test.round else case
        cases = self._judge(assignment, test, case, parts) if self._is_open(test) else ()
        if not cases:
            self.emit(Attempted(case))
        elif cases[-1].parent:  # The cases from a command's report do not say when it ran.
            self.emit(Span("tests", test.id, case.start, case.seconds, case.worker, case.devices))
        verdicts = self._answer(test, cases) if cases else ()
        group = self._groups.get((test.id, test.round))
        if group and (again := group.next_pass(test.id)):
            self._queue(*again)
        return verdicts[-1] if verdicts else None

    def _is_open(self, test: Test) -> bool:
        tally = self._tallies.get(test.id)
        return test.id in self._open and not (tally and test.round in tally.done)

    def _judge(
        self, assignment: "Assignment", test: Test, case: Case, parts: Sequence[Case]
    ) -> Sequence[Case]:
        """The cases that the test has in this round. None yet, if it is to run again."""
        needs, failures = assignment.needs, self._failures.get(test.id, [])
        after_others = assignment.reported > 1
        if after_others and self.scheduler.ramp:
            self.scheduler.ramp.observe(case.seconds)
        # A fixture that earlier tests used may be what they left it, which no retry would show.
        inherited = after_others and case.phase == "shared-teardown"
        if case.outcome != "passed" and not (self.stopped or inherited):
            if self._put_off(assignment, test, case):
                return ()
            if case.bad and len(failures) < self.suite.retries:
                self._failures[test.id].append(_Failure(case, parts, after_others))
                self._queue([test], needs._replace(fresh=True, session=False))
                return ()
        case = self._second_runs.conclude(case, needs, assignment.used, self._most_devices([test]))
        if failures:
            case = _after([failure.case for failure in failures], case)
            # It failed behind other tests, and passed as soon as it had a worker to itself.
            dependent = len(failures) == 1 and failures[0].after_others and not case.bad
            case = replace(case, order_dependent=dependent)
            failed = [part for failure in failures for part in failure.parts if part.bad]
            parts = [_after([old for old in failed if old.id == part.id], part) for part in parts]
            if parts and not any(part.earlier or part.bad for part in parts):
                parts.append(case)  # What was flaky is the command, and none of its tests.
        return parts or [case]

    def _put_off(self, assignment: "Assignment", test: Test, case: Case) -> bool:
        """Arrange a second run, if crowding or hidden devices may be to blame."""
        needs, seat = assignment.needs, assignment.worker.seat
        group = self._groups.get((test.id, test.round))
        most = self._most_devices(group.tests if group else [test])
        again = self._second_runs.wanted(case, needs, seat, assignment.pressure, most)
        if group and group.needs and not again and case.outcome == "skipped":
            again = group.needs  # It may have skipped for want of a test that was put off.
            self._second_runs.put_off(case)
        if again and group and test.id in group.out:
            group.want(test.id, again)
        elif again:
            self._queue([test], again)
        return bool(again)

    def _queue(self, tests: Sequence[Test], needs: Needs) -> None:
        log.info("%s is to run again with %s", tests[-1].id, needs)
        self.scheduler.closed.discard(needs.shape)
        self.scheduler.add([Job(tuple(tests), needs, sum(self.seconds[t.id] for t in tests))])

    def make_do_with(self, devices: int, *, usable: int) -> None:
        """No more than `devices` are free, and no more than `usable` ever will be."""
        for needs in self.scheduler.waiting_needs():
            if needs.devices > devices and (needs.unsure or needs.devices > usable):
                for job in self.scheduler.drop(needs.shape):
                    if needs.unsure:
                        self._queue(job.tests, job.needs._replace(devices=devices))
                    else:
                        self._give_up([job], too_few(needs, usable))

    def give_up_wider_than(self, devices: int, why: Problem) -> None:
        """A skip must not stand for a test that has said that it wants more devices."""
        self.emit(why)
        for needs in self.scheduler.waiting_needs():
            if needs.devices > devices and not needs.unsure:
                for test in (t for job in self.scheduler.drop(needs.shape) for t in job.tests):
                    self._answer(test, [test.not_run(f"it needs {needs.devices} devices")])

    def devices_wanted(self) -> int:
        """How many devices the workers and the jobs that are left could use at once."""
        scheduler = self.scheduler
        later = [job.needs for batch in self._later for job in batch]
        waiting = [] if self.stopped else scheduler.waiting_needs()
        everyone = [*waiting, *later, *(worker.needs for worker in scheduler.workers)]
        jobs = len(scheduler.workers) + len(later) + sum(map(scheduler.waiting, waiting))
        return min(jobs, scheduler.capacity.workers) * max((n.devices for n in everyone), default=0)

    def close(self) -> None:
        """Tell what the run has taught, whether or not it is complete."""
        for worker in list(self.scheduler.workers):  # Each was cancelled before it could start.
            self.scheduler.release(worker)
        for case in (case for tally in self._tallies.values() for case in tally.cases()):
            self.emit(case)
        second_runs = self._second_runs
        for note in second_runs.notes():
            self.emit(Note(note))
        device_mib, host_mib = (mib or None for mib in second_runs.usual)
        self.emit(Observed(device_mib=device_mib, host_mib=host_mib, demands=second_runs.demands))

    def _answer(self, test: Test, cases: Sequence[Case]) -> Sequence[Case]:
        """Take a test's cases of one round. After its last, emit and return its verdicts."""
        if not self._is_open(test):
            return ()
        verdicts = cases if self.suite.repeat == 1 else self._tally(test, cases)
        for verdict in verdicts:
            self._open.discard(test.id)
            self.emit(verdict)
        failures = (case for case in cases if case.bad and case.fault != "not-run")
        self._failed.update(case.id for case in failures if not self._excused(case))
        if 0 < self._maxfail <= len(self._failed):
            self.stop(Note(f"stopped after {text.plural(len(self._failed), 'failure')}, as asked"))
        return verdicts

    def _tally(self, test: Test, cases: Sequence[Case]) -> list[Case]:
        if test.id not in self._tallies:
            self._tallies[test.id] = rounds.Tally(test, self.suite.repeat, self._excused)
        tally = self._tallies[test.id]
        for other in tally.add(test.round, cases):
            if not (other.missing or other.parent):
                self.emit(Attempted(other))
        return list(self._tallies.pop(test.id).cases()) if tally.complete else []

    def remove(self, assignment: "Assignment", failure: Problem) -> None:
        """A worker has ended. If it could not start, `failure` has a text that says why."""
        shape = assignment.worker.needs.shape
        self.scheduler.release(assignment.worker)
        if not assignment.reported and (failure.text or assignment.worker.has_worked):
            self._false_starts[shape] += 1
            self._last_failure = failure.saying(failure.text or "it ended before its first test")
        elif assignment.reported and self._false_starts[shape] < _STARTS:
            self._false_starts[shape] = 0
        if self._false_starts[shape] >= _STARTS:
            # Workers that did start carry on. Once the last has ended, the rest is given up.
            self.scheduler.closed.add(shape)
            self._abandon(self.scheduler.drop(shape))

    def _abandon(self, jobs: Sequence[Job]) -> None:
        if jobs and not self.stopped:
            why = f"{_STARTS} workers could not start: {self._last_failure.text}"
            tried = all(self._second_runs.has_tried(job.tests[-1]) for job in jobs)
            harmless = tried and jobs[0].needs.unsure
            self.emit(Note(why) if harmless else self._last_failure.saying(why))
            self._give_up(jobs, "no worker could start")

    def _give_up(self, jobs: Sequence[Job], why: str) -> None:
        """Where a second run cannot take place, the first stands."""
        for job in jobs:
            for test in job.tests:
                self._answer(test, [self._second_runs.withdraw(test) or test.not_run(why)])


def _after(failures: Sequence[Case], last: Case) -> Case:
    """The last attempt decides, unless it skipped: a test alone may lack what it depends on."""
    if failures and last.outcome == "skipped":
        *failures, last = failures
    earlier = (as_earlier(failure.message, failure.detail) for failure in failures)
    return replace(last, earlier=(*earlier, *last.earlier))


def too_few(needs: Needs, available: int) -> str:
    hint = "; set share_devices to let ranks share one" if needs.ranks == needs.devices else ""
    return f"it needs {needs.devices} devices, and this run can use {available}{hint}"


@dataclass
class Assignment:
    """The tests that one worker has been given: the runner's side of the dispatcher."""

    dispatcher: Dispatcher
    worker: Worker
    devices: tuple[str, ...] = ()
    """The labels of the worker's."""
    running: Test | None = None
    needs: Needs = field(default_factory=Needs)
    """The running test's. The worker's own change as soon as it asks for its next test."""
    began: float = 0
    """When the running test did, by `time.monotonic`."""
    used: Memory = field(default_factory=Memory)
    pressure: Shortage = ""
    """The memory that has been seen nearly full during the running test."""
    reported: int = 0
    _pressure_now: Shortage = ""
    _held: dict[str, Test] = field(default_factory=dict)
    """Tests that the worker has been given and has not begun."""
    _starting_since: float | None = field(default_factory=time.time)
    """None once it has begun a test."""

    def feel(self, pressure: Shortage) -> None:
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
        return [test for test, _ in zip(self._held.values(), range(most), strict=False)]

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
        self.reported += 1
        return self.dispatcher.settle(self, test, case, parts)

    def close(self, failure: str = "", output: str = "", logs: tuple[str, ...] = ()) -> None:
        """The worker is gone. Whatever became of it, its tests are accounted for."""
        if self.running:
            fault: Fault = "cancelled" if self.dispatcher.stopped else "crash"
            case = self.running.case("errored", failure or "its worker ended", fault=fault)
            seconds = time.monotonic() - self.began
            case = replace(case, start=round(time.time() - seconds, 3), seconds=round(seconds, 6))
            self.report(replace(case, worker=self.worker.number, devices=self.devices))
        self.give_back()
        self.dispatcher.remove(self, Problem(failure, "machine").showing(output, logs))
        self._end_start_up()
