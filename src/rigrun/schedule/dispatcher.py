"""Account for every test: hand each out, take back what did not start, and give one verdict.

Like the scheduler, this knows no processes, so its tests can end any worker at any moment.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.decisions import log
from rigrun.config.schema import Suite
from rigrun.model.case import Case, Demand, Shortage, Test
from rigrun.model.events import Attempted, Emit, Event, Note, Observed
from rigrun.model.problem import Problem
from rigrun.model.span import Span
from rigrun.schedule import demands, groups, rounds
from rigrun.schedule.demands import Memory
from rigrun.schedule.jobs import Job, Needs, in_order, pack, too_few
from rigrun.schedule.retries import Retries
from rigrun.schedule.scheduler import Scheduler, Worker
from rigrun.schedule.seats import Seat
from rigrun.schedule.second_runs import SecondRuns

_STARTS = 3
"""When this many workers in a row end without running a test, their jobs are given up."""


class Circumstances(NamedTuple):
    """How an attempt at a test ran, which decides whether it counts."""

    needs: Needs
    seat: Seat
    used: Memory
    pressure: Shortage
    """The memory that was seen nearly full meanwhile."""
    after_others: bool
    """Whether its worker had run other tests before."""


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

    The supervisor makes an `Assignment` for each `next_worker`, and has a runner be that worker.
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
        self._retries = Retries(suite.retries)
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

    def next_worker(self) -> Worker | None:
        """A worker that should start now, if one should."""
        if self.stopped:
            return None
        scheduler = self.scheduler
        while self._later and not (scheduler.workers or scheduler.waiting_needs()):
            self._add_next()
        return scheduler.place()

    def stop(self, why: Event) -> None:
        """Hand out nothing more. The journal counts what has no verdict as never started."""
        if not self.stopped and self.unanswered:
            self.emit(why)
        self.stopped = True

    def settle(
        self, test: Test, case: Case, parts: Sequence[Case], how: Circumstances
    ) -> Case | None:
        """Take one attempt's result: queue another attempt, or give the verdict and return it."""
        case = replace(case, round=test.round) if test.round else case
        cases = self._judge(test, case, parts, how) if self._is_open(test) else ()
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
        self, test: Test, case: Case, parts: Sequence[Case], how: Circumstances
    ) -> Sequence[Case]:
        """The cases that the test has in this round. None yet, if it is to run again."""
        if how.after_others and self.scheduler.ramp:
            self.scheduler.ramp.observe(case.seconds)
        # Earlier tests may have broken a shared fixture. A retry without them would hide that.
        inherited = how.after_others and case.phase == "shared-teardown"
        if case.outcome != "passed" and not (self.stopped or inherited):
            if self._put_off(test, case, how):
                return ()
            if self._retries.grant(test.id, case, parts, after_others=how.after_others):
                self._queue([test], how.needs._replace(fresh=True, session=False))
                return ()
        case = self._second_runs.conclude(case, how.needs, how.used, self._most_devices([test]))
        return self._retries.conclude(test.id, case, parts)

    def _put_off(self, test: Test, case: Case, how: Circumstances) -> bool:
        """Arrange a second run, if crowding or hidden devices may be to blame."""
        group = self._groups.get((test.id, test.round))
        most = self._most_devices(group.tests if group else [test])
        again = self._second_runs.wanted(case, how.needs, how.seat, how.pressure, most)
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

    def remove(self, worker: Worker, failure: Problem, *, has_reported: bool) -> None:
        """A worker has ended. If it could not start, `failure` has a text that says why."""
        shape = worker.needs.shape
        self.scheduler.release(worker)
        if not has_reported and (failure.text or worker.has_worked):
            self._false_starts[shape] += 1
            self._last_failure = failure.saying(failure.text or "it ended before its first test")
        elif has_reported and self._false_starts[shape] < _STARTS:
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
