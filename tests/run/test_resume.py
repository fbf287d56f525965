"""`--resume`: one verdict for each test, over all attempts."""

import json
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from support.faults import write
from support.harness import wait_for

SUITES = """
[suites.a]
pytest = ["test_a.py"]
[suites.b]
pytest = ["test_b.py", "test_broken.py"]
group = "file"
[pipelines.both]
suites = ["a", "b"]
overlap = true
"""
COMMANDS = [["run", "a"], ["run", "a,b"], ["ci.both"]]


def recorded(project):
    """Each cell's verdicts, as its journal has them now."""
    found = Counter()
    for path in project.out.rglob("journal.jsonl"):
        for line in path.read_text().splitlines():
            with suppress(ValueError):
                if (event := json.loads(line))["event"] == "case":
                    found[event["name"]] += 1
    return found


def kill(project, running, chance):
    """As a preemption does it: everything, in no order. Or else rigrun alone."""
    with suppress(psutil.Error):
        top = psutil.Process(running.process.pid)
        victims = [top, *(top.children(recursive=True) if chance.random() < 0.5 else ())]
        chance.shuffle(victims)
        for victim in victims:
            with suppress(psutil.Error):
                victim.kill()
    running.process.wait()
    psutil.wait_procs(project.processes(), timeout=5)


@pytest.mark.parametrize("seed", range(3))
def test_kills_at_random_moments_leave_each_test_exactly_one_verdict(project, seed):
    chance = random.Random(seed)
    project.write("rigrun.toml", SUITES)
    project.write("test_broken.py", "import absent")
    write(
        project,
        "test_a.py",
        "@pytest.mark.parametrize('n', range(30))",
        "def test_a(n):",
        "    ran(f'test_a[{n}]'); time.sleep(0.08); n % 7 or pytest.skip(); assert n % 5",
    )
    write(
        project,
        "test_b.py",
        "state = []",
        "@pytest.mark.parametrize('n', range(8))",
        "def test_b(n): time.sleep(0.05); state.append(n); assert len(state) == n + 1",
    )
    command = COMMANDS[seed % 3]
    argv = ["rigrun", *command, "--out", "out", "--workers", "2", "--resume"]
    expected = {
        f"test_a[{n}]": "skipped" if not n % 7 else "passed" if n % 5 else "failed"
        for n in range(30)
    }
    if command != ["run", "a"]:
        expected |= {f"test_b[{n}]": "passed" for n in range(8)} | {"test_broken": "errored"}

    for attempt in range(4):
        starts = len(project.lines("ran")) + chance.randint(1, 9)
        running = project.start(*argv)
        if attempt == seed % 4:  # at any moment of start-up
            time.sleep(chance.uniform(0, 1))
        else:
            wait_for(lambda: len(project.lines("ran")) >= starts or running.process.poll())  # noqa: B023
            time.sleep(chance.uniform(0, 0.1))
        kill(project, running, chance)
    result = project.run(*argv)
    assert (result.code, result.outcomes) == (1, expected), result
    assert recorded(project) == dict.fromkeys(expected, 1)
    # A kill costs no more than the tests that were running, or whose results were on their way.
    assert 30 <= len(project.lines("ran")) <= 30 + 4 * 4
    assert project.run("rigrun", "report.gate", "out").code == 1

    project.write("ran")
    again = project.run(*argv)
    assert (again.code, again.outcomes, project.lines("ran")) == (1, expected, [])


def interrupt(project, *args, number=signal.SIGKILL):
    write(
        project,
        "test_a.py",
        "def test_1(): ran(1)",
        "def test_2(): ran(2); until('go')",
        "if os.path.exists('more'):\n    def test_3(): pass",
    )
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@t", "-C", project.path]
    for step in (["init", "-q"], ["add", "test_a.py"], ["commit", "-qm", "first"]):
        subprocess.run([*git, *step], check=True)
    running = project.start("rigrun", "pytest", "--out", "out", "--workers", "1", *args)
    wait_for(lambda: recorded(project) and "2" in project.lines("ran"))
    running.process.send_signal(number)
    running.finish()
    psutil.wait_procs(project.processes(), timeout=5)
    project.write("go")
    return git


def test_a_cancelled_run_goes_on_and_plugins_hear_of_every_test(project):
    log = ["--", "-p", "pytest_reportlog.plugin", "--report-log=log"]
    interrupt(project, *log, number=signal.SIGTERM)
    result = project.pytest("--resume", "--workers", "2", *log)
    assert (result.code, result.counts["passed"], project.lines("ran")) == (0, 2, ["1", "2", "2"])
    calls = [e for e in map(json.loads, project.lines("log")) if e.get("when") == "call"]
    assert [(e["nodeid"][-6:], e["outcome"]) for e in calls] == [
        *(("test_1", "passed"), ("test_2", "passed"))
    ]


def test_any_change_is_refused_and_loses_nothing(project):
    git = interrupt(project)
    source, extra = project.read("test_a.py"), project.bin.parent / "extra"
    (extra / "numpy-9.dist-info").mkdir(parents=True)

    def refused(why, *args, **options):
        result = project.pytest("--resume", *args, **options)
        assert (result.code, why in result.output) == (2, True), result
        assert project.run("rigrun", "report.gate", "out").code == 1

    refused("the selection has changed", "--", "-k", "test_2")
    refused("the environment", env={"PYTHONPATH": str(extra)})
    project.write("more")
    refused("the selection has changed: test_a.py::test_3")
    (project.path / "more").unlink()
    project.write("test_a.py", source + "\n# edited")
    refused("the commit")
    subprocess.run([*git, "commit", "-qam", "second"], check=True)
    refused("the commit")
    subprocess.run([*git, "reset", "-q", "--hard", "HEAD~"], check=True)
    result = project.pytest("--resume")
    assert (result.code, result.counts["passed"], project.lines("ran")) == (0, 2, ["1", "2", "2"])
