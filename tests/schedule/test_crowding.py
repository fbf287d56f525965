"""What running side by side does to a test is undone, and nothing else is."""

import itertools
import json
from collections import Counter

import pytest

from rigrun.config.schema import Suite
from rigrun.model import case as model
from rigrun.schedule import ramp
from rigrun.schedule.assignment import assign
from rigrun.schedule.demands import Memory
from rigrun.schedule.dispatcher import Background, Dispatcher
from rigrun.schedule.scheduler import Capacity, Scheduler
from rigrun.schedule.seats import Seats
from rigrun.schedule.throttle import Throttle
from support import standins
from support.faults import write
from support.harness import wait_for

# Of two tests at once, the second to come finds the card taken.
CONTEST = (
    "import fcntl, subprocess, sys",
    "@pytest.mark.parametrize('n', range(2))",
    "def test_big(n):",
    "    ran(n)",
    "    with open('card', 'w') as card:",
    "        try: fcntl.flock(card, fcntl.LOCK_EX | fcntl.LOCK_NB)",
    "        except OSError: open('lost', 'w'); lose()",
    "        while not os.path.exists('lost'): time.sleep(0.02)",
)
LOSSES = {
    "jax": "raise RuntimeError('RESOURCE_EXHAUSTED: Failed to allocate 2GiB')",
    "vllm": "raise ValueError('Free memory on device (7/79 GiB) is less than desired')",
    "skip": "pytest.skip('not enough GPU memory')",
    "abort": "print('terminate called: CUDA error: out of memory'); os.abort()",
    "child": "subprocess.run([sys.executable, '-c', 'exit(\"CUDA out of memory\")'], check=True)",
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lack_of_memory_in_any_form_gets_a_second_run_and_then_none(project, loss):
    standins.nvidia(project, 1)
    write(project, "test_a.py", f"def lose(): {LOSSES[loss]}", *CONTEST)
    for attempts in (3, 2):
        result = project.pytest("--workers", "2", "--timeout", "60")
        assert (result.counts["passed"], len(project.lines("ran"))) == (2, attempts), result
        assert ("ran again alone" in result.output) == (attempts == 3)
        project.write("ran")


@pytest.mark.parametrize("devices", [0, 2])
def test_a_fixed_port_is_had_in_turn_whatever_the_devices(project, devices):
    if devices:
        standins.nvidia(project, devices)
    write(
        project,
        "test_a.py",
        "import socket",
        "@pytest.fixture(scope='module')",
        "def server():",
        "    with socket.socket(socket.AF_UNIX) as listener:",
        "        try: listener.bind('\\0' + os.getcwd()[-90:])",
        "        except OSError: open('lost', 'w'); raise",
        "        yield",
        "@pytest.mark.parametrize('n', range(4))",
        "def test_request(server, n):",
        "    while not os.path.exists('lost'): time.sleep(0.02)",
    )
    result = project.pytest("--workers", "2", "--timeout", "60")
    assert (result.code, result.counts["passed"]) == (0, 4), result
    assert "found an address in use beside other tests" in result.output


@pytest.mark.parametrize(("held", "code"), [(80_000, 0), (20_000, 1)])
def test_a_test_that_fails_once_is_red_unless_memory_was_seen_nearly_full(project, held, code):
    standins.measured_nvidia(project)
    write(
        project,
        "test_a.py",
        "def test_neighbour():",
        f"    print({held}, file=open(f'held/{{os.getpid()}}', 'w'))",
        "    while not os.path.exists('failed'): time.sleep(0.02)",
        "    os.remove(f'held/{os.getpid()}')",
        "def test_out_of_memory():  # Neither its name nor its source is evidence: out of memory.",
        "    if os.path.exists('failed'): return",
        "    while not os.path.exists('go'): time.sleep(0.02)",
        "    open('failed', 'w')",
        "    assert 1 + 1 == 3",
    )
    running = project.start("rigrun", "pytest", "--out", "out", "--workers", "2")
    wait_for(lambda: len(project.lines("asked")) >= 3)
    project.write("go")
    result = running.finish()
    assert (result.code, result.found("flaky")) == (code, []), result


def test_history_packs_each_test_by_what_its_whole_process_tree_took(project):
    standins.measured_nvidia(project)
    project.write(
        "hold.py",
        """
        import os, time
        print(30_000, file=open(f"held/{os.getpid()}", "w"))
        # A tool that has been asked three times has seen this process, and rigrun has heard of it.
        seen = lambda: open("asked").read().split().count(str(os.getpid()))
        while seen() < 3: time.sleep(0.02)
        os.remove(f"held/{os.getpid()}")
        """,
    )
    write(
        project,
        "test_a.py",
        "import subprocess, sys",
        "@pytest.fixture(autouse=True)",
        "def span(request):",
        "    began = time.time(); yield",
        "    ran([int('big' in request.node.name), began, time.time()])",
        "@pytest.mark.parametrize('n', range(4))",
        "def test_big(n): subprocess.run([sys.executable, 'hold.py'], check=True)",
        "@pytest.mark.parametrize('n', range(4))",
        "def test_small(n): time.sleep(0.3)",
    )
    most = []
    for _ in range(2):
        project.write("ran")
        assert project.pytest("--workers", "8", "--timeout", "60").code == 0
        spans = [json.loads(line) for line in project.lines("ran")]
        at_once = [[big for big, a, b in spans if a <= moment < b] for _, moment, _ in spans]
        most.append((max(map(sum, at_once)), max(map(len, at_once))))
    assert most[0][0] > 2, most
    assert most[1][0] == 2 < most[1][1], most


def test_tests_that_take_much_host_memory_are_not_put_side_by_side():
    tests = [model.Test(name, "", name) for name in ("big1", "big2", "small1", "small2")]
    known = {name: model.Demand(host_mib=5000) for name in ("big1", "big2")}
    dispatcher = Dispatcher(
        Suite(pytest=()),
        tests,
        Scheduler(Capacity(1, 4, 4), Seats(host_mib=8000)),
        {test.id: 1 for test in tests},
        lambda _: None,
        on_cpu=True,
        background=Background(known, Memory(0, 2000)),
    )
    first = [each.take()[0].id for each in list(assign(dispatcher))]
    assert first == ["big1", "small1", "small2"]


def on_one_device(sizes, mib=80_000, workers=4, seconds=()):
    """A dispatcher for tests that have taken these amounts of device memory."""
    tests = [model.Test(str(n), "", str(n)) for n in range(len(sizes))]
    known = {str(n): model.Demand(device_mib=size) for n, size in enumerate(sizes) if size}
    scheduler = Scheduler(Capacity(1, workers, workers), Seats(device_mib={"card": mib}))
    scheduler.use(["card"])
    scheduler.booking = Memory(1000)
    return Dispatcher(
        Suite(pytest=()),
        tests,
        scheduler,
        {test.id: 1 for test in tests} | dict(seconds),
        lambda _: None,
        on_cpu=False,
        background=Background(known, Memory(mib // 16)),
    )


def test_workers_go_on_from_one_size_of_test_to_the_next_and_never_overfill_the_device():
    sizes = [30_000, 24_000, 19_000, 15_000, 12_000, 9_000, 0, 0, 0, 0] * 4
    dispatcher = on_one_device(sizes)
    workers, started, ran = [], 0, []
    while dispatcher.unanswered:
        new = list(assign(dispatcher))
        workers, started = workers + new, started + len(new)
        worker = workers.pop(0)
        taken = worker.take()  # A worker asks for its next test before its last has ended.
        if worker.running:
            ran.append(worker.report(worker.running.case("passed")).id)
        if taken:
            worker.begin(taken[0].id)
            workers.append(worker)
        else:
            worker.close()
        assert sum(sizes[int(each.running.id)] for each in workers if each.running) <= 80_000
    assert (started, sorted(map(int, ran))) == (4, list(range(40)))


@pytest.mark.parametrize(
    ("sizes", "seconds", "expected"),
    [
        ([25_000] * 8 + [0] * 80, {}, {25_000: 2, 0: 14}),
        ([25_000] * 8 + [3_900] * 3 + [0] * 80, {}, {25_000: 2, 3_900: 3, 0: 11}),
        ([25_000] * 80, {}, {25_000: 3}),
        ([25_000] * 3 + [0] * 80, dict.fromkeys("012", 60), {25_000: 3, 0: 2}),
    ],
    ids=["large and small", "middling too", "no small ones", "large ones that are long"],
)
def test_large_tests_leave_memory_for_small_ones_unless_they_cannot_wait(sizes, seconds, expected):
    dispatcher = on_one_device(sizes, mib=85_000, workers=16, seconds=seconds)
    firsts = [worker.take()[0] for worker in assign(dispatcher)]
    assert Counter(sizes[int(test.id)] for test in firsts) == expected


@pytest.mark.parametrize(("seconds", "place"), [(1, 20), (60, 0)])
def test_a_worker_finishes_the_small_tests_first_unless_a_larger_one_cannot_wait(seconds, place):
    sizes = [60_000] + [9_000] * 2 + [0] * 20
    dispatcher = on_one_device(sizes, mib=70_000, workers=2, seconds={"0": 99, "2": seconds})
    large, small = assign(dispatcher)

    def run_one(worker):
        taken = worker.take()
        return taken and worker.report(worker.begin(taken[0].id).case("passed")).id

    assert run_one(large) == "0"
    large.close()
    ran = iter(lambda: run_one(small), [])
    assert [sizes[int(test)] for test in ran].index(9_000) == place


def test_memory_stays_booked_until_the_next_test_begins():
    dispatcher = on_one_device([60_000, 0, 0], mib=66_000)
    (large,) = assign(dispatcher)
    large.begin(large.take()[0].id)
    (small,) = large.take()
    assert dispatcher.next_worker() is None
    large.report(large.running.case("passed"))
    large.begin(small.id)
    assert dispatcher.next_worker() is not None


@pytest.mark.parametrize(
    ("start", "tests", "timed", "expected"),
    [
        (ramp.USUAL, 20, None, [1, 7, 16]),
        (ramp.USUAL, 800, 0.07, [1, 7, 16]),
        (ramp.USUAL, 100, 0.05, [1, 4, 16]),
        (ramp.WITH_JAX, 15, None, [1, 1, 1]),
        (ramp.WITH_JAX, 15, 1, [1, 2, 2]),
        (ramp.WITH_JAX, 3000, 1, [1, 7, 16]),
    ],
)
def test_workers_join_a_device_in_turn_while_the_work_is_worth_it(start, tests, timed, expected):
    now, workers, counts = 0, 0, []
    pace = ramp.Ramp(start, lambda: now)
    if timed:
        pace.observe(timed)
    # The tests never end, so by the last moment an estimate of two seconds has proved wrong.
    for moment in (0, 1, 5):
        now = moment
        while workers < 16 and pace.wants_another(workers, tests):
            workers += 1
        counts.append(workers)
    assert counts == expected


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, ["false", "true"]),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, ["true", "true"]),
        (
            {"XLA_CLIENT_MEM_FRACTION": ".3", "TF_FORCE_GPU_ALLOW_GROWTH": "false"},
            ["None", "false"],
        ),
    ],
)
def test_frameworks_are_told_to_leave_room_unless_the_user_has_decided(project, env, expected):
    standins.nvidia(project, 1)
    names = "XLA_PYTHON_CLIENT_PREALLOCATE", "TF_FORCE_GPU_ALLOW_GROWTH"
    write(project, "test_a.py", f"def test_a(): [ran(os.getenv(name)) for name in {names}]")
    assert (project.pytest(env=env).code, project.lines("ran")) == (0, expected)


@pytest.mark.parametrize(("each", "settles_at"), [(100, 2), (20, 8), (5, 16)])
def test_the_share_settles_at_the_fewest_workers_that_keep_the_device_busy(each, settles_at):
    throttle, shares = Throttle(16), []
    for second in range(120):
        throttle.observe(
            second, min(100, throttle.share * (each if throttle.share > 4 else each / 2))
        )
        shares.append(throttle.share)
    assert set(shares[40:]) == {settles_at}
    assert len(list(itertools.groupby(shares))) <= 4


def test_workers_above_the_share_are_dismissed_and_their_tests_still_run():
    tests = [model.Test(str(n), "", str(n)) for n in range(12)]
    scheduler, seconds = Scheduler(Capacity(1, 4, 4)), {test.id: 1 for test in tests}
    dispatcher = Dispatcher(Suite(pytest=()), tests, scheduler, seconds, [].append, on_cpu=False)
    workers, sizes = list(assign(dispatcher)), []
    while workers:
        sizes.append(len(workers))
        for worker in list(workers):
            if taken := worker.take():
                worker.report(worker.begin(taken[0].id).case("passed"))
            else:
                worker.close()
                workers.remove(worker)
        scheduler.share = 2
        workers += assign(dispatcher)
    assert (sizes, dispatcher.unanswered) == ([4, 4, 2, 2, 2, 2], 0)
