"""The junit.xml that rigrun writes."""

from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from rigrun.model.case import Case, Excuse
from rigrun.model.events import Header
from rigrun.model.run import Run
from rigrun.results import junit_out
from support.faults import write
from support.harness import run_errors
from support.kit import configure, job


def test_any_bytes_make_valid_xml(project):
    write(
        project,
        "test_a.py",
        "def test_noise(record_property):",
        r"    os.write(1, bytes(range(256))); print('\x1b[31mred\x1b[0m \ud800 ]]>')",
        r"    record_property('odd', '\0\udfff'); raise ValueError('\x1b[1mbold\x1b[0m \udc80 \0')",
    )
    case = project.pytest().case("test_noise")
    assert "red ? ]]>" in case.text
    assert case.message.startswith("ValueError: bold ")
    assert "\ufffd[31m" not in case.text


TWO = """
import os, pytest
def test_runs(record_property): record_property("metric:loss", float(os.environ.get("LOSS", 1)))
def test_skips(): pytest.skip()
"""


def assert_red_in_junit_alone(project, result, says, total):
    junit = result.out / "junit.xml"
    assert result.code in (1, 3), result
    assert any(says in message for message in run_errors(junit))
    assert int(ElementTree.parse(junit).getroot().get("errors")) == len(run_errors(junit))
    assert (result.counts["total"], result.counts["errored"]) == (total, 0)
    again = project.rigrun("report.gate", junit, out="again")
    assert (again.code, again.counts, again.summary["new"]) == (result.code, result.counts, [])
    assert len(run_errors(again.out / "junit.xml")) == len(run_errors(junit))


@pytest.mark.parametrize(
    ("flags", "says", "total"),
    [
        ("--min-tests 2", "min_tests", 2),
        ("--max-skipped 0", "max_skipped", 2),
        ("--device xpu", "xpu", 0),
        ("-- -k nothing", "no tests ran", 0),
    ],
)
def test_a_red_run_without_a_red_test_has_an_error_case(project, flags, says, total):
    project.write("test_a.py", TWO)
    assert_red_in_junit_alone(project, project.pytest(*flags.split()), says, total)


def test_a_regression_has_an_error_case(project):
    project.write("test_a.py", TWO)
    project.pytest("--update-baseline")
    assert_red_in_junit_alone(project, project.pytest(env={"LOSS": "2"}), "loss", 2)


def test_a_failed_teardown_has_an_error_case(project):
    configure(project, 'suites = ["good"]\nteardown = [{ run = "exit 1" }]')
    assert_red_in_junit_alone(project, job(project), "teardown", 1)


def test_the_gates_own_minimum_has_an_error_case_and_a_green_run_has_none(project):
    project.write("test_a.py", TWO)
    assert run_errors(project.pytest().out / "junit.xml") == []
    result = project.rigrun("report.gate", "out", "--min-tests", "2", out="gated")
    assert_red_in_junit_alone(project, result, "min", 2)


def test_the_suites_own_junitxml_is_red_if_pytest_never_started(project):
    project.write("test_a.py", TWO)
    assert project.pytest("--", "--junitxml", "own.xml").code == 0
    assert project.pytest("--device", "xpu", "--", "--junitxml", "own.xml").code == 3
    assert "xpu" in run_errors(project.path / "own.xml")[0]


OWN = """
[suites]
own = { pytest = ["--junitxml=own.xml"] }
waits = { command = ["sh", "-c", "touch at; sleep 600"] }
"""


def test_the_suites_own_junitxml_is_red_if_a_later_suite_is_killed(project):
    project.write("test_a.py", TWO)
    project.write("rigrun.toml", OWN)
    running = project.start("rigrun", "run", "own,waits")
    project.wait_for("at")
    running.process.kill()
    running.finish()
    result = project.rigrun("report.gate", "own.xml")
    assert (result.code, result.counts["passed"], result.outcomes["waits"]) == (1, 1, "errored")


def test_the_suites_own_junitxml_is_red_if_the_verdict_cannot_be_uploaded(project):
    project.write("test_a.py", TWO)
    teardown = 'teardown = [{ run = "rm -r kept; touch kept" }]'
    configure(
        project,
        f'suites = ["own"]\nupload = "kept"\n{teardown}',
        top='[suites.own]\npytest = ["--junitxml=own.xml"]',
    )
    assert job(project).code == 3
    assert "upload" in run_errors(project.path / "own.xml")[0]


NOISY = """
import pytest
def test_passes(): print("chatter")
def test_skips(): print("chatter"); pytest.skip()
def test_fails(): print("a clue"); assert False
"""


def test_only_a_failure_has_its_output_and_every_case_has_its_file(project):
    project.write("tests/test_a.py", NOISY)
    project.pytest("--", "--junitxml=own.xml")
    project.rigrun("report.gate", "out/junit.xml", out="merged")
    for path in ("own.xml", "out/junit.xml", "merged/junit.xml"):
        cases = list(ElementTree.parse(project.path / path).iter("testcase"))
        assert [case.findtext("system-out", "").strip() for case in cases] == ["", "", "a clue"]
        assert {case.get("file") for case in cases} == {"tests/test_a.py"}


def test_pytests_own_settings_ask_for_the_output_of_passing_tests(project):
    project.write("test_a.py", NOISY)
    asked = ("--", "-o", "junit_logging=all")
    assert "chatter" in project.pytest(*asked).case("test_passes").text
    result = project.pytest(*asked, "-o", "junit_log_passing_tests=false")
    assert "chatter" not in result.case("test_passes").text


def test_a_variable_asks_for_the_output_of_any_runners_passing_tests(project):
    configure(project, 'suites = ["good"]')
    assert "fine" not in project.rigrun("run", "good").case("good").text
    asked = project.rigrun("run", "good", env={"RIGRUN_JUNIT_OUTPUT": "all"})
    assert "fine" in asked.case("good").text


def test_many_long_failures_leave_a_file_that_gitlab_reads(tmp_path):
    loud = Case("t", "c", "t", "failed", message="short\nlong", detail="<" * 30_000)
    known = [replace(loud, excuse=Excuse("t", "a bug"))] * 300
    run = Run(Header("cell"), cases=[*known, *[replace(loud, name="new")] * 300])
    junit_out.write([junit_out.Suite(run, ())], tmp_path / "junit.xml")
    assert (tmp_path / "junit.xml").stat().st_size < 30e6
    failures = list(ElementTree.parse(tmp_path / "junit.xml").iter("failure"))
    assert (len(failures), failures[300].text) == (600, loud.detail)
    assert (failures[-1].get("message"), "too much text" in failures[-1].text) == ("short", True)
