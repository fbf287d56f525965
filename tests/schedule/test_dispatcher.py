"""The scheduler and the dispatcher, played against made-up workers."""

import heapq
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from rigrun.config.schema import Suite
from rigrun.model import case as model
from rigrun.model.events import Attempted
from rigrun.schedule.assignment import assign
from rigrun.schedule.dispatcher import Dispatcher
from rigrun.schedule.scheduler import Capacity, Scheduler


def check_capacity(scheduler):
    devices, share, workers = scheduler.capacity
    assert len(scheduler.workers) <= workers
    for device in range(devices):
        here = [worker for worker in scheduler.workers if device in worker.devices]
        assert len(here) <= (1 if any(worker.needs.alone for worker in here) else share)


@pytest.mark.parametrize(
    "seeds", [range(start, start + 250) for start in range(0, 1000, 250)], ids=str
)
def test_under_any_schedule_of_deaths_each_test_gets_exactly_one_verdict(seeds):
    for seed in seeds:
        play(random.Random(seed), f"seed {seed}")


def play(chance, label):
    pick = chance.choice
    suite = Suite(
        pytest=(),
        retries=pick([0, 0, 2]),
        repeat=pick([1, 1, 1, 3]),
        group=pick(["test", "file"]),
        isolate=pick(["none", "none", "file", "test"]),
    )
    tests = [
        model.Test(
            *(f"t{n}", "", f"t{n}", f"f{n // 9}"),
            devices=pick([0, 0, 0, 2, 5]),
            ranks=pick([0, 0, 0, 2]),
            alone=chance.random() < 0.1,
            group=pick(["", "", "", "g"]),
        )
        for n in range(chance.randint(1, 60))
    ]
    events = []
    capacity = Capacity(chance.randint(1, 4), chance.randint(1, 3), chance.randint(1, 8))
    seconds = {test.id: pick([0.001, 0.001, 3]) for test in tests}
    dispatcher = Dispatcher(suite, tests, Scheduler(capacity), seconds, events.append, on_cpu=False)
    mortality, workers, begun = pick([0, 0.05, 0.3, 0.9]), {}, Counter()

    for _ in range(100_000):
        for assignment in assign(dispatcher):
            workers[id(assignment)] = assignment, []
        check_capacity(dispatcher.scheduler)
        if not workers:
            break
        assignment, queue = pick(list(workers.values()))
        if chance.random() < mortality:  # at start, between tests, in a test, or holding a batch
            assignment.close("died")
            del workers[id(assignment)]
        elif assignment.running and chance.random() < 0.7:
            outcome, shortage = pick([("passed", ""), ("failed", ""), ("failed", "device-memory")])
            assignment.report(replace(assignment.running.case(outcome), shortage=shortage))
        elif queue and not assignment.running:
            begun[assignment.begin(queue.pop(0).id).id] += 1
        else:  # A worker may ask again at any time, even while its test is torn down.
            queue[:] = assignment.take(pick([1, 4, 64]))
            if not (queue or assignment.running):
                assignment.close()
                del workers[id(assignment)]

    cases = [event for event in events if isinstance(event, model.Case)]
    assert not workers, label
    assert sorted(case.id for case in cases) == sorted(test.id for test in tests), label
    assert all(begun[case.id] for case in cases if not case.missing), label
    retries = suite.retries if suite.repeat == 1 else 0
    assert max(begun.values(), default=0) <= suite.repeat * (retries + 2), label  # one for memory
    if suite.repeat > 1:
        passed = [case for case in cases if case.outcome == "passed"]
        assert all((case.rate.failed, case.rate.runs) == (0, 3) for case in passed), label
        runs = Counter(event.case.id for event in events if isinstance(event, Attempted))
        assert all(runs[case.id] + 1 == begun[case.id] for case in passed), label


def makespan(work, capacity):
    """When the last of `work`'s (devices, seconds) jobs ends, with their durations known."""
    tests = [
        model.Test(str(n), "", str(n), f"f{n % 8}", devices=w) for n, (w, _) in enumerate(work)
    ]
    seconds = {str(n): length for n, (_, length) in enumerate(work)}
    dispatcher = Dispatcher(
        Suite(pytest=()), tests, Scheduler(capacity), seconds, lambda _: None, on_cpu=False
    )
    clock, now = [], 0
    while True:
        for assignment in assign(dispatcher):
            heapq.heappush(clock, (now, assignment.worker.number, assignment))
        if not clock:
            return now
        now, number, assignment = heapq.heappop(clock)
        if assignment.running:
            assignment.report(
                replace(assignment.running.case("passed"), seconds=seconds[assignment.running.id])
            )
        if taken := assignment.take():
            heapq.heappush(
                clock, (now + seconds[assignment.begin(taken[0].id).id], number, assignment)
            )
        else:
            assignment.close()


@pytest.mark.parametrize("widths", [(1,), (1, 2, 4, 8), (1, 1, 1, 1, 2, 4)])
def test_schedules_stay_near_the_lower_bound(widths):
    ratios = []
    for seed in range(40):
        chance = random.Random(seed)
        work = [(chance.choice(widths), min(20, chance.paretovariate(1.2))) for _ in range(80)]
        bound = max(sum(w * s for w, s in work) / 8, *(s for _, s in work))
        ratios.append(makespan(work, Capacity(8, 1, 8)) / bound)
    assert max(ratios) <= 1.15, sorted(ratios)
