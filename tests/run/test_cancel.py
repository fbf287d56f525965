"""A run that is cancelled or killed keeps its results and leaves nothing behind."""

import base64
import os
import random
import signal
import subprocess
import time

import pytest

from support.faults import write
from support.harness import wait_for
from support.kit import configure, start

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
    project.starts_anew = True  # How each door meets a signal depends on how it starts.
    running = project.start(*FRONT_DOORS[door])
    wait_for(lambda: project.lines("ran") and "PASSED" in running.output)
    return running


@pytest.mark.parametrize(
    ("door", "number"),
    # nox has its own answer to SIGINT, and Invoke would die of SIGTERM.
    [
        ("rigrun", signal.SIGINT),
        ("invoke", signal.SIGTERM),
        ("nox", signal.SIGINT),
        ("nox", signal.SIGTERM),
    ],
)
def test_cancelling_keeps_the_results_and_leaves_nothing(project, door, number):
    running = start_a_stuck_run(project, door)
    running.process.send_signal(number)
    time.sleep(0.05)  # Two signals at once could reach two threads in either order.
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


CI_KILLS_AFTER = 10


def test_a_cancel_masks_a_gigabyte_of_log_before_the_ci_service_kills_it(project, podman):
    lines = base64.encodebytes(random.Random(0).randbytes(57 * 25)).decode().splitlines()
    write(
        project,
        "test_a.py",
        "def test_flood():",
        " for n in range(1024):",
        "  os.write(1, b'step 1234: loss 0.5678, lr 3e-4\\n' * (1 << 15))",
        "  if n % 256 == 255: print(os.environ['SSH_PRIVATE_KEY'], flush=True)",
        " ran(1); time.sleep(600)",
    )
    table = podman.table('pass_env = ["SSH_PRIVATE_KEY"]')
    configure(project, f'suites = ["own"]{table}', top="[suites.own]\npytest = []")
    running = start(project, env={"SSH_PRIVATE_KEY": "\n".join(lines)})
    try:
        project.wait_for("ran")
        running.process.send_signal(signal.SIGINT)
        result = running.finish(CI_KILLS_AFTER)
        assert (result.code, result.summary["verdict"], podman.names()) == (130, "cancelled", [])
        # A busy machine cuts out what it had no time to mask, says so, and keeps the log's end.
        log = next(result.out.glob("*/logs/worker-0.log"))
        with log.open("rb") as file:
            size = file.seek(-2 << 20, os.SEEK_END)
            end = file.read()
        assert size > 1000 << 20 or b"cancelled before they were masked" in end
        assert b"*" * len(lines[0]) in end
        assert project.run("grep", "-rlF", "\n".join(lines), "out").output == ""
    finally:
        running.process.kill()
        running.process.wait()
        for log in project.out.rglob("*.log"):
            log.unlink()


@pytest.mark.parametrize("command", ["run own", "ci.job"])
def test_a_cancel_ends_the_run_although_nobody_reads_its_output(project, command):
    write(project, "test_a.py", "def test_long(): ran(1); time.sleep(600)")
    configure(project, 'suites = ["own"]', top="[suites.own]\npytest = []")
    os.mkfifo(pipe := project.path / "pipe")
    with pipe.open("r+b", buffering=0) as filler, pipe.open("wb") as output:
        argv = ("rigrun", *command.split(), "--out", "out")
        running = project.start(*argv, stdout=output, stderr=subprocess.STDOUT)
        project.wait_for("ran")
        os.set_blocking(filler.fileno(), False)
        while filler.write(b"."):  # until the pipe is full
            pass
        running.process.terminate()
        result = running.finish(CI_KILLS_AFTER)
    assert (result.code, result.summary["verdict"]) == (143, "cancelled")
    assert result.outcomes == {"test_long": "errored"}
