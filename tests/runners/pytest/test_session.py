"""The run's one pytest session, where no reference can be compared: faults, lists and reruns."""

import json
import os

import pytest

from support.faults import write
from support.suites import entry

LISTENER = """
    from collections import Counter
    HEARD = Counter()
    def pytest_runtest_logreport(report):
        if report.when == "call": HEARD[report.nodeid.partition("::")[2], report.outcome] += 1
    def pytest_deselected(items): HEARD[items[0].name, "deselected"] += 1
    def pytest_terminal_summary():
        with open("heard", "w") as file:
            for what, times in sorted(HEARD.items()): print(*what, times, file=file)
"""


@pytest.mark.parametrize("fork", ["auto", "never"])
def test_plugins_hear_each_verdict_once_whatever_dies(project, fork):
    """Under `never`, the lone worker is the session, and each fault takes that with it."""
    project.write("conftest.py", LISTENER)
    project.write("exclude.txt", "test_listed")
    write(
        project,
        "test_a.py",
        "def test_1(): pass",
        "def test_2_crashes(): segfault()",
        "def test_3_flaky(): ran('try'); assert len(open('ran').readlines()) > 1",
        "def test_4_exits(): pytest.exit('bye')",
        "def test_5(): pass",
        "def test_listed(): pass",
    )
    flags = "--workers", "1", "--retries", "1", "--fork", fork, "--exclude", "exclude.txt"
    result = project.pytest(*flags)
    assert result.counts == {"total": 5, "passed": 3, "failed": 0, "errored": 2, "skipped": 0}
    assert project.lines("heard") == [
        *("test_1 passed 1", "test_2_crashes failed 1", "test_3_flaky passed 1"),
        *("test_4_exits failed 1", "test_5 passed 1", "test_listed deselected 1"),
    ], result
    assert "2 failed, 3 passed" in result.summary["cells"][0]["printed"][-1]


def test_a_session_that_is_killed_costs_no_result(project):
    project.write("conftest.py", LISTENER)
    write(
        project,
        "test_a.py",
        "session = int(os.readlink('/proc/self'))",
        "def test_1(): pass",
        "def test_2(): os.kill(session, signal.SIGKILL)",
        "def test_3(): pass",
    )
    assert project.pytest("--workers", "1").code == 0
    assert project.lines("heard") == [f"test_{n} passed 1" for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("conftest", "args", "says"),
    [
        ("def pytest_sessionfinish(session): session.exitstatus = 1", [], "status 1"),
        ("def pytest_runtest_logreport(): raise RuntimeError('no server')", [], "no server"),
        ("def pytest_runtest_setup(): import pytest; pytest.exit('no licence')", [], "no licence"),
        ("def pytest_runtest_call(item): item.session.testsfailed += 1", [], "failed the session"),
        ("", ["-p", "pytest_cov", "--cov=.", "--cov-fail-under=100"], "FAIL Required"),
    ],
)
def test_a_known_failure_does_not_hide_what_else_fails_the_session(project, conftest, args, says):
    project.write("conftest.py", conftest)
    project.write(
        "test_a.py",
        "def test_known():\n    assert not __name__\n    print('never')\ndef test_ok(): pass",
    )
    project.write("known.toml", entry("test_a.py::test_known"))
    result = project.pytest("--known", "known.toml", "--", *args)
    assert (result.code, says in result.output) == (1, True), result
    assert result.summary["problems"]


@pytest.mark.parametrize(
    "body",
    [
        "cycle = [open(__file__)]; cycle.append(cycle)",
        "request.config.pluginmanager.register(Late())",
    ],
)
def test_what_a_test_leaves_to_fail_the_end_of_the_session_fails_a_fork(project, body):
    write(
        project,
        "test_a.py",
        "class Late:\n    def pytest_sessionfinish(self, session): session.exitstatus = 1",
        f"def test_one(request): {body}",
    )
    assert project.run("pytest", "-Werror").code == 1
    result = project.pytest("--", "-Werror")
    assert (result.code, result.outcomes["test_one"]) == (1, "passed"), result


def test_last_failed_and_stepwise_share_their_cache_with_pytest(project):
    lines = [f"def test_{n}(): assert '{n}' not in os.environ['BROKEN']" for n in range(6)]
    write(project, "test_a.py", *lines)

    def run(broken, *args):
        return project.pytest("--workers", "2", "--", *args, env={"BROKEN": broken})

    project.run("pytest", env={"BROKEN": "0"})
    assert run("13").found("new") == ["test_1", "test_3"]
    assert run("3", "--lf").outcomes == {"test_1": "passed", "test_3": "failed"}
    assert json.loads(project.read(".pytest_cache/v/cache/lastfailed")) == {
        "test_a.py::test_3": True
    }
    assert run("24", "--sw").found("new") == ["test_2"]
    assert run("", "--sw").outcomes == {f"test_{n}": "passed" for n in range(2, 6)}


@pytest.mark.parametrize("file", ["conftest.py", "test_a.py"])
def test_a_worker_that_cannot_start_means_fewer_on_every_run(project, file):
    """The second run knows that workers cannot be forked, and starts them beside the session."""
    tests = "import time\n" + "".join(f"def test_{n}(): time.sleep(1)\n" for n in range(3))
    server = "import socket\nserver = socket.socket(socket.AF_UNIX)\n"
    server += f"server.bind('\\0{project.path}')\n"
    project.write("test_a.py", tests)
    project.write(file, server + tests * (file == "test_a.py"))
    for _ in range(2):
        result = project.pytest("--workers", "2")
        assert (result.code, result.counts["passed"]) == (0, 3), result
        assert "fewer workers ran" in result.summary["notes"][0], result


def test_workers_have_distinct_ids_without_n(project):
    write(
        project,
        "test_a.py",
        "@pytest.mark.parametrize('n', range(2))",
        "def test_meet(n, worker_id):",
        "    assert worker_id == os.environ['PYTEST_XDIST_WORKER']",
        "    open(worker_id, 'x'), until('gw0'), until('gw1')",
    )
    result = project.pytest("--workers", "2", "--timeout", "60", "--", "-p", "xdist.plugin")
    assert result.code == 0, result


def test_dependent_tests_stay_together_under_isolation(project):
    write(
        project,
        "test_a.py",
        "steps = []",
        "@pytest.mark.incremental",
        "class TestSteps:",
        "    def test_1(self): steps.append(1)",
        "    def test_2(self): assert steps == [1]",
    )
    assert project.pytest("--isolate", "test").code == 0


def test_a_plugin_whose_results_stay_in_a_worker_is_named(project):
    project.write(
        "site-packages/profiler.py",
        """
        SAMPLES = []
        def pytest_runtest_call(item): SAMPLES.append(item.name)
        def pytest_terminal_summary(terminalreporter): terminalreporter.line(f"profiled {SAMPLES}")
        """,
    )
    project.write("test_a.py", "def test_one(): pass")
    env, args = {"PYTHONPATH": "site-packages"}, ("--", "-p", "profiler")
    assert "profiler keeps results" in project.pytest(*args, env=env).summary["notes"][0]
    result = project.pytest("--workers", "1", "--fork", "never", *args, env=env)
    assert "profiled ['test_one']" in result.output
    assert "keeps results" not in result.output


@pytest.mark.parametrize(
    ("ini", "says"),
    [
        ("--trace", "use rigrun debug -- --trace"),
        ("-p xdist.plugin -n2 --dist each", "--dist each"),
    ],
)
def test_what_cannot_keep_its_meaning_is_refused(project, ini, says):
    project.write("pytest.ini", f"[pytest]\naddopts = {ini}")
    project.write("test_a.py", "def test_one(): assert 0")
    result = project.pytest()
    assert (result.code, says in result.output) == (2, True), result


def test_an_xfail_has_run_and_is_no_skip_even_when_gated_again(project):
    write(project, "test_a.py", "@pytest.mark.xfail(reason='bug 12')", "def test_one(): assert 0")
    assert project.pytest("--max-skipped", "0").code == 0
    assert project.run("rigrun", "report.gate", "out/junit.xml").code == 0


def test_nanobinds_report_of_what_was_not_collected_at_exit_stays_in_the_log(project):
    report = "nanobind: leaked 1 types!\n - leaked type 'a'\nSee https://example.com/refleaks.html"
    lines = f"def pytest_unconfigure(): print({report!r}); print('goodbye')"
    write(project, "conftest.py", lines)
    write(project, "test_a.py", "def test_a(): pass")
    result = project.pytest()
    assert ("goodbye" in result.output, "leaked" in result.output) == (True, False), result
    assert any("leaked" in log.read_text() for log in project.path.glob("**/logs/*.log"))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a spare needs a core of its own")
def test_a_spare_that_is_still_collecting_does_not_overwrite_the_sessions_files(project):
    project.write("conftest.py", LISTENER)
    project.write(
        "test_a.py",
        """
        import pathlib, time
        imports = pathlib.Path("imports")
        with imports.open("a") as file: file.write("x")
        if len(imports.read_text()) == 3: time.sleep(60)  # after the session's and the worker's
        def test_a():
            while len(imports.read_text()) < 3: time.sleep(0.05)
        """,
    )
    result = project.pytest(
        "--workers", "1", "--fork", "never", "--isolate", "test", "--timeout", "20"
    )
    assert (result.code, project.lines("heard")) == (0, ["test_a passed 1"]), result
