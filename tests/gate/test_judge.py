"""Green means it ran."""

import pytest


@pytest.mark.parametrize(
    ("source", "args", "says"),
    [
        ("def test_one(): pass", ["-k", "nothing"], "the selection is empty"),
        ("", [], "the selection is empty"),
        ("import pytest\ndef test_one(): pytest.skip('no GPU')", [], "all 1 were skipped (no GPU)"),
        ("import pytest\npytest.importorskip('nonesuch')", [], "all 1 were skipped"),
    ],
)
def test_running_nothing_is_a_failure(project, source, args, says):
    project.write("test_a.py", source)
    result = project.pytest("--", *args)
    assert (result.code, result.summary["verdict"], result.output.count(says)) == (1, "failed", 1)


def test_min_tests_counts_what_was_executed_unless_the_user_narrows_the_suite(project):
    project.write("test_a.py", "import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()")
    project.write("rigrun.toml", "[suites.s]\npytest = []\nmin_tests = 2")
    assert "only 1 test ran, and min_tests is 2" in project.rigrun("run", "s").output
    assert project.run("rigrun", "report.gate", "out").code == 1
    assert project.rigrun("run", "s", "--", "-k", "test_a").code == 0
    assert project.run("rigrun", "report.gate", "out").code == 0
    assert project.run("rigrun", "report.gate", "out", "--min-tests", "2").code == 1


def test_a_run_and_a_later_gate_both_count_an_xfail_that_was_tried_as_executed(project):
    project.write(
        "test_a.py",
        """
        import pytest
        def test_passes(): pass
        @pytest.mark.xfail
        def test_tried(): assert 0
        @pytest.mark.xfail(run=False)
        def test_not_tried(): assert 0
        """,
    )
    assert project.pytest("--min-tests", "2").code == 0
    for reports in ("out", "out/junit.xml"):
        assert project.run("rigrun", "report.gate", reports, "--min-tests", "2").code == 0
    too_few = project.run("rigrun", "report.gate", "out", "--min-tests", "3")
    assert (too_few.code, "only 2 tests ran" in too_few.output) == (1, True), too_few


def test_a_plugin_that_passes_the_status_on_adds_no_failure(project):
    project.write("test_a.py", "def test_one(snapshot): pass\ndef test_fails(): assert 0")
    result = project.pytest("--workers", "1", "--", "-p", "syrupy")
    assert result.outcomes == {"test_one": "passed", "test_fails": "failed"}


def test_the_report_of_an_interrupted_pytest_is_not_a_pass(project):
    project.write("test_a.py", "def test_one(): pass\ndef test_two(): raise KeyboardInterrupt")
    project.run("pytest", "--junitxml=theirs.xml")
    result = project.rigrun("report.gate", "theirs.xml")
    assert (result.code, result.counts["passed"], result.counts["errored"]) == (1, 1, 1)
