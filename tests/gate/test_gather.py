"""Finding the reports that `report.gate` judges."""

import pytest

from support.kit import configure, job
from support.suites import entry


def test_the_gate_takes_a_folder_or_a_glob_and_counts_each_run_once(project):
    project.write("test_a.py", "def test_one(): pass")
    project.write("rigrun.toml", "[suites.a]\npytest = []\n[suites.b]\npytest = []")
    assert project.rigrun("run", "a,b").counts["total"] == 2
    project.write("out/other/coverage.xml", "<coverage/>")
    project.write("out/other/go.xml", '<testsuite><testcase name="x"/></testsuite>')
    for _ in range(2):
        assert project.rigrun("report.gate", "out", out="out/gated").counts["total"] == 3
    assert project.rigrun("report.gate", "out/[ab]-*/junit.xml", out="gated").counts["total"] == 2
    assert project.rigrun("report.gate", "out/junit.xml").code == 2
    assert "no report found" in project.run("rigrun", "report.gate", "nowhere/*.xml").output


def test_the_gate_reads_pytest_rerunfailures(project):
    project.write(
        "test_a.py",
        """
        import pytest
        tries = iter(range(9))
        @pytest.fixture
        def messy():
            yield
            raise RuntimeError
        @pytest.mark.flaky(reruns=2)
        def test_flaky(): assert next(tries) == 2
        @pytest.mark.flaky(reruns=2)
        def test_broken(): assert 0
        def test_twice_wrong(messy): assert 0
        def test_fine(): pass
        """,
    )
    plugin = ("-p", "pytest_rerunfailures")
    project.run("pytest", *plugin, "--junitxml", "plain.xml")
    for result in (
        project.rigrun("report.gate", "plain.xml", out="gated"),
        project.pytest("--", *plugin),
    ):
        assert result.counts == {"total": 4, "passed": 2, "failed": 1, "errored": 1, "skipped": 0}
        assert [name.rpartition(".")[2] for name in result.found("flaky")] == ["test_flaky"]


@pytest.mark.parametrize("path", ["out", "out/*.xml", "*/junit.xml"])
def test_a_commands_own_green_report_does_not_hide_that_the_run_was_killed(project, path):
    project.write("green.xml", '<testsuite><testcase name="x"/></testsuite>')
    command = ["sh", "-c", "cp green.xml {out}/junit.xml; touch at; sleep 600"]
    project.write(
        "rigrun.toml", f"suites.s = {{ command = {command}, junit = '{{out}}/junit.xml' }}"
    )
    running = project.start("rigrun", "run", "s", "--out", "out")
    project.wait_for("at")
    refused = project.rigrun("report.gate", "green.xml")
    running.process.kill()
    running.finish()
    assert (refused.code, "another run is writing" in refused.output) == (2, True)
    result = project.run("rigrun", "report.gate", path)
    assert (result.code, "was killed" in result.output) == (1, True), result


def test_an_earlier_gates_copy_of_other_tools_cases_does_not_count_again(project):
    project.write("theirs/go.xml", '<testsuite><testcase name="x"/></testsuite>')
    assert project.rigrun("report.gate", "theirs", out="theirs/merged").code == 0
    result = project.rigrun("report.gate", "theirs", "--min-tests", "2")
    assert (result.code, result.counts["total"]) == (1, 1)


def test_a_skipped_pipeline_does_not_meet_the_gates_minimum(project):
    configure(project, 'suites = ["good"]\nskip.env = { DOCS = "1" }')
    assert job(project, env={"DOCS": "1"}).summary["verdict"] == "skipped"
    assert project.run("rigrun", "report.gate", "out").code == 0
    assert project.run("rigrun", "report.gate", "out", "--min-tests", "1").code == 1


def test_a_mistyped_baseline_does_not_erase_a_regression(project):
    test = "def test_a(record_property): record_property('metric:loss', os.environ['LOSS'])"
    project.write("test_a.py", f"import os\n{test}")
    project.pytest("--update-baseline", env={"LOSS": "1"})
    assert project.pytest(env={"LOSS": "2"}).code == 1
    assert project.run("rigrun", "report.gate", "out", "--baseline", "typo.json").code == 1


def test_an_entry_that_names_an_id_still_holds_in_a_report_that_lacks_the_id(project):
    project.write("test_a.py", "def test_fails(): assert 0")
    project.write("known.toml", entry("test_a.py::test_fails"))
    assert project.pytest("--known", "known.toml", "--", "--junitprefix=p").code == 0
    assert project.run("rigrun", "report.gate", "out", "--known", "known.toml").code == 0
