"""A test or a suite that passes its limit is ended from outside."""

import signal
import time

import pytest

from support.faults import write
from support.suites import run


def test_silence_ends_a_quiet_test_and_spares_a_talking_one(project):
    write(
        project,
        "test_a.py",
        "def test_quiet(): time.sleep(600)",
        "def test_talking():\n    for _ in range(50): print('.'); time.sleep(0.1)",
    )
    result = project.pytest("--workers", "2", "--silence", "3")
    assert result.outcomes == {"test_quiet": "errored", "test_talking": "passed"}
    assert "printed nothing for 3s" in result.case("test_quiet").message


def test_the_suites_limit_ends_the_run_and_accounts_for_every_test(project):
    write(
        project,
        "test_a.py",
        "def test_1(): pass",
        "def test_2(): hold_the_gil()",
        "def test_3(): pass",
    )
    result = project.pytest("--workers", "1", "--suite-timeout", "8", "--retries", "1")
    assert result.code == 1
    assert result.outcomes == {"test_1": "passed", "test_2": "errored", "test_3": "errored"}
    assert "in hold_the_gil" in result.case("test_2").text
    assert result.found("missing") == ["test_3"]


BUILD = """
import os, time
def build():
    open("lock", "x").close()
    try:
        while not os.path.exists("hung"): open("hung", "w").close(); time.sleep(600)
    except KeyboardInterrupt:
        time.sleep(1)
        open("interrupted", "w").close()
        raise
    finally:
        os.remove("lock")
"""


@pytest.mark.parametrize("limit", ["--timeout", "--silence"])
def test_a_test_may_unwind_at_its_deadline_and_its_stack_is_logged(project, limit):
    project.write("test_a.py", BUILD + "def test_1(): build()\ndef test_2(): build()")
    result = project.pytest("--workers", "1", limit, "2")
    assert result.outcomes == {"test_1": "errored", "test_2": "passed"}
    assert "2s" in result.case("test_1").message
    assert "in build" in result.case("test_1").text
    assert (project.path / "interrupted").exists()


def test_a_python_command_may_unwind_at_its_deadline_and_its_stack_is_logged(project):
    project.write("train.py", BUILD + "build()")
    case = run(project, 'command = ["python", "train.py"]', "--timeout", "2").case("s")
    assert (case.outcome, "timed out after 2s" in case.message) == ("errored", True)
    assert "in build" in case.text
    assert [(project.path / name).exists() for name in ("interrupted", "lock")] == [True, False]


def test_a_test_that_swallows_the_interrupt_has_still_timed_out(project):
    write(
        project,
        "test_a.py",
        "def test_1():\n try: time.sleep(600)\n except KeyboardInterrupt: pass",
        "def test_2(): pass",
    )
    result = project.pytest("--workers", "1", "--timeout", "2")
    assert result.outcomes == {"test_1": "errored", "test_2": "passed"}


@pytest.mark.parametrize("limit", ["--timeout", "--silence"])
def test_a_test_that_ended_while_rigrun_was_stopped_has_not_timed_out(project, limit):
    first = "def test_1(): time.sleep(0.3); ran(1); until('go')"
    write(project, "test_a.py", first, "def test_2(): time.sleep(0.3)", "def test_3(): pass")
    running = project.start("rigrun", "pytest", "--out", "out", "--workers", "1", limit, "3")
    project.wait_for("ran")
    running.process.send_signal(signal.SIGSTOP)
    project.write("go")
    time.sleep(3.2)
    running.process.send_signal(signal.SIGCONT)
    result = running.finish()
    assert (result.code, result.counts["passed"]) == (0, 3), result
