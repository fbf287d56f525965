"""`--overlap`: the suites of one command share the machine."""

import itertools
import json
import signal

import pytest

from support import standins
from support.faults import write
from support.harness import wait_for

SUITES = "".join(
    f"[suites.{name}]\npytest = []\nenv = {{ OWN = '{name}', OTHER = '{other}' }}\n"
    for name, other in ("ab", "ba")
)
PIPELINE = "[pipelines.both]\nsuites = ['a', 'b']\noverlap = true\n"
COMMANDS = {
    "run": ["rigrun", "run", "a,b", "--overlap", "--out", "out"],
    "nox": ["nox", "--no-venv", "-s", "a", "b", "--", "--overlap", "--out", "out"],
    "pipeline": ["rigrun", "ci.both", "--out", "out"],
}


@pytest.fixture(autouse=True)
def _suites(project):
    project.write("rigrun.toml", SUITES + PIPELINE)
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")


@pytest.mark.parametrize(("command", "devices"), [("run", 1), ("nox", 0), ("pipeline", 2)])
def test_suites_run_at_once_and_alone_is_still_alone(project, command, devices):
    if devices:
        standins.nvidia(project, devices)
    write(
        project,
        "test_a.py",
        "import json",
        "@pytest.fixture(autouse=True)",
        "def span(request):",
        "    began = time.time(); yield",
        "    mask = os.getenv('CUDA_VISIBLE_DEVICES')",
        "    ran(json.dumps([request.node.name, mask, began, time.time()]))",
        "def test_meet():",
        "    open(os.environ['OWN'], 'w'); until(os.environ['OTHER'])",
        "    time.sleep(os.environ['OWN'] == 'b')",
        "def test_one_fails(): assert os.environ['OWN'] == 'a'",
        "@pytest.mark.alone\ndef test_alone(): time.sleep(0.3)",
    )
    result = project.run(*COMMANDS[command], "--timeout", "60")
    assert (result.code, result.counts["passed"], result.counts["failed"]) == (1, 5, 1), result
    cells = [(cell["header"]["suite"], cell["verdict"]) for cell in result.summary["cells"]]
    assert cells == [("a", "passed"), ("b", "failed")]
    assert "b> FAILED test_a.py::test_one_fails" in result.output
    assert "waiting" not in result.output
    for one, other in itertools.combinations(map(json.loads, project.lines("ran")), 2):
        together = one[1] == other[1] and one[2] < other[3] and other[2] < one[3]
        assert not (together and "test_alone" in (one[0], other[0]))


def test_a_cancellation_stops_every_suite_and_keeps_their_results(project):
    write(project, "test_a.py", "def test_1(): pass", "def test_2(): ran(1); time.sleep(600)")
    running = project.start(*COMMANDS["run"], "--workers", "1")
    wait_for(lambda: len(project.lines("ran")) == 2)
    running.process.send_signal(signal.SIGTERM)
    result = running.finish(30)
    assert (result.code, result.counts["passed"], result.counts["errored"]) == (143, 2, 2), result
