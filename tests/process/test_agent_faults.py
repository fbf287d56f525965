"""The agent, or the process that collected the tests, is killed or stopped."""

import pytest

from support import standins
from support.faults import write
from support.kit import configure, start

# A worker's parent is the agent. The daemon holds a lock on the file `port` while it lives.
KILL_THE_AGENT = """
def test_before(): pass
def test_kills():
    subprocess.run("setsid env -i flock port sh -c 'touch up; sleep 30' &", shell=True)
    until("up")
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)
"""
# Read without `os.getpid`, which would keep workers from being forks of the collecting process.
COLLECTOR = "collector = int(os.readlink('/proc/self'))"


def test_a_killed_agent_leaves_a_red_run_no_process_and_no_lease(project):
    standins.nvidia(project, 1)
    write(project, "test_a.py", KILL_THE_AGENT)
    result = project.start("rigrun", "pytest", "--out", "out", "--workers", "1").finish(60)
    assert result.code in (1, 3), result
    assert result.outcomes == {"test_before": "passed", "test_kills": "errored"}
    assert project.run("flock", "--nonblock", "port", "true").code == 0
    assert "leased by" not in project.run("rigrun", "devices.list").output


def test_an_agent_killed_in_a_container_leaves_nothing_running_there(project, docker):
    standins.nvidia(project, 1)
    write(project, "test_a.py", KILL_THE_AGENT)
    teardown = 'teardown = [{ run = "flock --nonblock port touch free" }]'
    top = "[suites.own]\npytest = []\nworkers = 1\ndevice = 'cpu'"
    configure(project, f'suites = ["own"]\ndevices = 1\n{teardown}' + docker.table(), top)
    result = start(project).finish(90)
    assert result.code in (1, 3), result
    assert result.outcomes == {"test_before": "passed", "test_kills": "errored"}
    assert ((project.path / "free").exists(), docker.names()) == (True, [])
    assert "leased by" not in project.run("rigrun", "devices.list").output


@pytest.mark.parametrize(
    ("victim", "name"),
    [("os.getppid()", "SIGSTOP"), ("collector", "SIGSTOP"), ("collector", "SIGKILL")],
    ids=["agent stopped", "collector stopped", "collector killed"],
)
def test_the_other_tests_still_run_after_a_fault_in_a_helper(project, victim, name):
    write(
        project,
        "test_a.py",
        COLLECTOR,
        f"def test_1(): ran({victim} != os.getpid()); os.kill({victim}, signal.{name})",
        "def test_2(): segfault()",
        "def test_3(): pass",
        "def test_4(): pass",
    )
    flags = ("--out", "out", "--workers", "1", "--timeout", "3")
    result = project.start("rigrun", "pytest", *flags).finish(60)
    assert (result.code, project.lines("ran")) == (1, ["True"]), result
    outcomes = [result.outcomes[f"test_{n}"] for n in (2, 3, 4)]
    assert (outcomes, project.processes()) == (["errored", "passed", "passed"], [])
