"""A run that is cancelled or killed keeps its results and leaves nothing behind."""

import signal

import pytest

from support.faults import write
from support.harness import wait_for

FRONT_DOORS = {
    "rigrun": ["rigrun", "run", "own", "--workers", "1", "--out", "out"],
    "invoke": ["invoke", "run", "own", "--workers", "1", "--out", "out"],
    "nox": ["nox", "--no-venv", "-s", "own", "--", "--workers", "1", "--out", "out"],
}


def start_a_stuck_run(project, door="rigrun"):
    project.write("rigrun.toml", "[suites.own]\npytest = []")
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    project.write("tasks.py", "import rigrun.tasks\nns = rigrun.tasks.collection()")
    stuck = "subprocess.Popen(['setsid', 'sleep', '600']); ran(2); hold_the_gil()"
    write(
        project, "test_a.py", "def test_1(): pass", f"def test_2(): {stuck}", "def test_3(): pass"
    )
    running = project.start(*FRONT_DOORS[door])
    wait_for(lambda: project.lines("ran") and "PASSED" in running.output)
    return running


@pytest.mark.parametrize("door", FRONT_DOORS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_cancelling_keeps_the_results_and_leaves_nothing(project, door, number):
    running = start_a_stuck_run(project, door)
    running.process.send_signal(number)
    running.process.send_signal(signal.SIGTERM)  # CI systems insist.
    result = running.finish(60)
    assert (result.code, result.summary["verdict"]) == (128 + number, "cancelled"), result
    assert result.outcomes == {"test_1": "passed", "test_2": "errored", "test_3": "errored"}
    assert project.processes() == []


def test_after_kill_9_the_children_die_and_the_journal_yields_a_report(project):
    project.write("test_a.py", "def test_old(): pass")
    assert project.pytest().code == 0
    running = start_a_stuck_run(project)
    running.process.kill()
    running.finish()
    wait_for(lambda: not project.processes())
    assert not (project.out / "summary.json").exists()
    result = project.rigrun("report.gate", "out", out="salvage")
    assert result.code == 1
    assert result.outcomes == {"test_1": "passed", "test_2": "errored", "test_3": "errored"}


def test_a_cancelled_test_still_has_its_fixtures_torn_down(project):
    write(
        project,
        "test_a.py",
        "@pytest.fixture(scope='session')\ndef server():\n    yield\n    ran('down')",
        "def test_long(server): ran('up'); time.sleep(600)",
    )
    running = project.start("rigrun", "pytest", "--out", "out")
    wait_for(lambda: project.lines("ran"))
    running.process.terminate()
    assert (running.finish().code, project.lines("ran")) == (143, ["up", "down"])
