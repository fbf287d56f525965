"""`--repeat`: so many runs of each test, one case for each, and its failure rate."""

import json
import shutil
import signal
from collections import Counter

from support.harness import need, wait_for

COUNTING = """
import fcntl, os, pytest
def count(name):
    "How often this has happened, in any process."
    with open("ran", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(name + "\\n")
        file.seek(0)
        return file.read().split().count(name)
"""


def rates(result):
    found = result.summary["rates"]
    return {each["test"].rpartition("::")[2]: (each["failed"], each["runs"]) for each in found}


def test_each_test_runs_so_often_and_any_failure_fails_it(project):
    project.write(
        "test_a.py",
        COUNTING
        + """
def test_steady(): count("steady")
def test_third(): assert (n := count("third")) % 3, f"run {n}"
def test_crashes_once(): count("crash") == 2 and os.abort()
def test_known(): assert count("known") > 1
def test_known_but_crashes():
    n = count("worse")
    assert n > 1
    n == 4 and os.abort()
def test_skips(): count("skips"), pytest.skip()
@pytest.mark.xfail(strict=True)
def test_passes_once(): assert count("xfail") == 4
order = []
@pytest.mark.together("g")
def test_first(): count("first"), order.append(1)
@pytest.mark.together("g")
def test_second(): count("second"); assert order.pop() and not order
@pytest.mark.ranks(2)
def test_ranks(): assert count("rank" + os.environ["RANK"]) != 2 or os.environ["RANK"] == "0"
""",
    )
    project.write("known.toml", '[[known]]\ntest = "*::test_known*"\nreason = "so it is"')
    flags = "--repeat", 6, "--workers", 2, "--retries", 2, "--known", "known.toml"
    result = project.pytest(*flags, "--", "--junitxml", "own.xml")
    assert set(Counter(project.lines("ran")).values()) == {6}, result
    assert (result.code, result.counts["total"], result.found("known")) == (1, 10, ["test_known"])
    assert rates(result) == {
        **dict.fromkeys(["test_steady", "test_first", "test_second"], (0, 6)),
        **dict.fromkeys(["test_crashes_once", "test_known", "test_ranks"], (1, 6)),
        "test_passes_once": (1, 6),
        **dict.fromkeys(["test_third", "test_known_but_crashes"], (2, 6)),
    }
    assert "AssertionError: run " in result.case("test_third").text
    said = "failed 2 of 6 runs (33%; 95% interval 10% to 70%)"
    assert f"new: test_a.py::test_third: {said}: AssertionError" in result.output
    assert "--only=test_a.py::test_third --repeat 6" in result.output
    assert "= 6 failed, 3 passed, 1 skipped in " in result.output  # pytest's plugins hear one each.
    assert all(said in project.read(name) for name in ("out/junit.xml", "out/report.html"))
    again = project.rigrun("report.gate", "own.xml", out="gated")
    assert [*rates(again).values()] == [*rates(result).values()], again


def test_a_run_inherits_nothing_from_the_one_before_in_its_worker(project):
    project.write(
        "test_a.py",
        COUNTING
        + '''
import unittest
@pytest.fixture(scope="module")
def shared(): count("module")
@pytest.fixture
def own(shared):
    yield []
    count("teardown")
class TestPlain:
    def test_plain(self, own, request, record_property, tmp_path):
        node = request.node
        assert not (own or vars(self) or node.user_properties or [*tmp_path.iterdir()])
        assert "mine" not in node.stash and not node.get_closest_marker("filterwarnings")
        own.append(1), record_property("a", 1), (tmp_path / "a").touch()
        self.used = node.stash["mine"] = True
        request.applymarker(pytest.mark.filterwarnings("error"))
class TestUnit(unittest.TestCase):
    def test_unit(self):
        assert not hasattr(self, "used")
        self.used = count("unit")
def documented():
    """
    >>> _ = count("doctest")
    """
''',
    )
    for only in ("TestPlain::test_plain", "TestUnit::test_unit", "test_a.documented"):
        flags = "--only", f"test_a.py::{only}", "--repeat", 4, "--workers", 1
        result = project.pytest(*flags, "--", "--doctest-modules")
        assert (result.code, [*rates(result).values()]) == (0, [(0, 4)]), result
    assert Counter(project.lines("ran")) == {"module": 1, "teardown": 4, "unit": 4, "doctest": 4}
    assert "repeated: 1 test failed 0 of 4 runs (0%; 95% interval 0% to 49%)" in result.output


def test_runs_of_one_test_spread_over_workers_and_too_few_are_no_pass(project):
    source = """
import time
def test_waits(): count("began") > 3 and time.sleep(600)
def test_fails(): assert count("fails") != 3
"""
    project.write("test_a.py", COUNTING + source)
    flags = "--out", "out", "--workers", 2, "--only", "test_a.py::test_waits"
    running = project.start("rigrun", "pytest", *flags, "--repeat", 9)
    wait_for(lambda: len(project.lines("ran")) == 5)  # Two runs of it are in progress.
    running.process.send_signal(signal.SIGTERM)
    result = running.finish()
    assert (result.code, result.found("missing")) == (143, ["test_waits"]), result
    other = project.run("rigrun", "pytest", *flags, "--resume", "--repeat", 3)
    assert (other.code, "has changed" in other.output) == (2, True), other

    result = project.pytest("--repeat", 9, "--workers", 1, "--", "-x", "-k", "fails")
    assert (result.code, rates(result)) == (1, {"test_fails": (1, 3)}), result
    assert "= 1 failed, 1 deselected in " in result.output
    assert project.pytest("--repeat", 0).code == 2


def test_each_case_of_a_commands_report_has_its_own_rate(project):
    project.write(
        "go.py",
        COUNTING
        + """
failure = "<failure message='no'/>" * (count("go") == 2)
cases = f"<testcase name='a'/><testcase name='b'>{failure}</testcase>"
open("r.xml", "w").write(f"<testsuite>{cases}</testsuite>")
exit(bool(failure))
""",
    )
    command = json.dumps(["python", "go.py"])
    project.write("rigrun.toml", f'[suites.go]\ncommand = {command}\njunit = "r.xml"\nrepeat = 3')
    result = project.rigrun("run", "go")
    assert (result.code, rates(result)) == (1, {"a": (0, 3), "b": (1, 3)}), result


def test_each_round_of_ctest_has_its_fixtures(project):
    need(shutil.which("ctest"), "ctest")
    project.write(
        "build/CTestTestfile.cmake",
        """
        add_test(up sh -c "echo up >> ../ran")
        add_test(use sh -c "echo use >> ../ran; test `grep -c use ../ran` != 2")
        add_test(down sh -c "echo down >> ../ran")
        set_tests_properties(up PROPERTIES FIXTURES_SETUP f)
        set_tests_properties(use PROPERTIES FIXTURES_REQUIRED f)
        set_tests_properties(down PROPERTIES FIXTURES_CLEANUP f)
        """,
    )
    project.write("rigrun.toml", '[suites.c]\nctest = { dir = "build" }')
    result = project.rigrun("run", "c", "--repeat", 3)
    assert rates(result) == {"up": (0, 3), "use": (1, 3), "down": (0, 3)}, result
    result = project.rigrun("run", "c", "--repeat", 2, "--only", "use")
    assert (result.code, project.lines("ran")) == (0, ["up", "use", "down"] * 5), result
