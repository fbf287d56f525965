"""Finding the reports that `report.gate` judges."""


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
