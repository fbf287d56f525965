"""`--retries` tells flaky from broken, and erases no failure."""


def test_retries_run_in_a_fresh_worker_and_tell_flaky_from_order_dependent(project):
    project.write(
        "test_a.py",
        """
        import os
        state = []
        def test_flaky():
            first = not os.path.exists("tried")
            open("tried", "w").close()
            assert not first
        def test_pollutes(): state.append(1)
        def test_victim(): assert not state
        def test_broken():
            print(os.getpid(), file=open("pids", "a"))
            assert 0
        """,
    )
    result = project.pytest("--workers", "1", "--retries", "2")
    assert result.counts == {"total": 4, "passed": 3, "failed": 1, "errored": 0, "skipped": 0}
    assert result.found("flaky") == ["test_flaky", "test_victim"]
    assert result.found("order_dependent") == ["test_victim"]
    assert len(set(project.lines("pids"))) == 3
    assert len(project.rigrun("report.gate", "out", out="gated").found("flaky")) == 2


def test_a_retry_that_skips_erases_no_failure(project):
    project.write(
        "test_a.py",
        """
        import pytest
        built = []
        def test_build(): built.append(1)
        def test_use():
            if not built: pytest.skip()
            assert 0, "wrong sum"
        """,
    )
    result = project.pytest("--group", "file", "--retries", "1")
    assert (result.code, result.found("new")) == (1, ["test_use"])
    assert "wrong sum" in result.case("test_use").message
