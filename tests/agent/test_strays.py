"""Processes that tests leave behind."""

import subprocess

import pytest

from support.faults import write


def test_children_left_behind_are_killed_and_named_and_bystanders_are_not(project):
    write(
        project,
        "test_a.py",
        "def test_daemon(): subprocess.run('setsid env -i sleep 701 &', shell=True)",
        "def test_child(): subprocess.Popen(['sleep', '702'], start_new_session=True)",
    )
    with subprocess.Popen(["sleep", "701"]) as bystander:
        result = project.pytest()
        assert bystander.poll() is None
        bystander.kill()
    assert result.code == 0
    assert "sleep 701" in result.output
    assert "(sleep 702) from test_a.py::test_child" in result.output


def test_a_crashed_workers_children_go_before_the_next_test(project):
    write(
        project,
        "test_a.py",
        "def test_1(): ran(subprocess.Popen(['setsid', 'sleep', '600']).pid); segfault()",
        "def test_2(): assert not os.path.exists(f'/proc/{int(open(\"ran\").read())}/cwd')",
    )
    assert project.pytest("--workers", "1").outcomes == {"test_1": "errored", "test_2": "passed"}


@pytest.mark.parametrize("isolate", ["file", "test"])
@pytest.mark.parametrize("daemon", ["sleep 30 &", "setsid env -i sleep 30 &"])
def test_an_isolated_workers_daemons_are_gone_before_the_next_one(project, isolate, daemon):
    source = f"""
        import fcntl, subprocess
        def test_serve():
            with open("port", "w") as port:
                fcntl.flock(port, fcntl.LOCK_EX | fcntl.LOCK_NB)
                subprocess.run("{daemon}", shell=True, pass_fds=[port.fileno()])
    """
    for name in "abc":
        project.write(f"test_{name}.py", source)
    result = project.pytest("--workers", "1", "--isolate", isolate)
    assert (result.code, result.counts["passed"]) == (0, 3), result
