"""`--retries` tells flaky from broken, and erases no failure."""

import pytest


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


@pytest.mark.parametrize("fault", ["raise RuntimeError('leaked')", "os.abort()"])
@pytest.mark.parametrize(
    "fixture",
    ["scope='session'", "scope='module'", "scope='class'", "scope='module', params=[0, 1]"],
)
def test_a_retry_never_erases_the_teardown_of_a_fixture_that_others_used(project, fixture, fault):
    project.write(
        "test_a.py",
        f"""
        import os, pytest
        @pytest.fixture({fixture})
        def handles(request):
            opened = []
            yield opened
            if opened and not getattr(request, "param", 0): {fault}
        class TestHandles:
            def test_careless(self, handles): handles.append(1)
            def test_innocent(self, handles): pass
        """,
    )
    result = project.pytest("--workers", "1", "--retries", "2")
    assert (result.code, len(result.summary["new"])) == (1, 1), result
    assert ("leaked" if "raise" in fault else "SIGABRT") in result.summary["new"][0]["message"]


@pytest.mark.parametrize("flaky", ["test_first", "test_last"])
def test_the_teardown_of_a_tests_own_fixture_is_still_retried(project, flaky):
    project.write(
        "test_a.py",
        f"""
        import os, pytest
        @pytest.fixture(scope="session")
        def shared(): yield
        @pytest.fixture
        def own(shared, request):
            yield
            if request.node.name == "{flaky}" and not os.path.exists("tried"):
                open("tried", "w").close()
                raise RuntimeError("busy")
        def test_first(own): pass
        def test_last(own): pass
        """,
    )
    result = project.pytest("--workers", "1", "--retries", "1")
    assert (result.code, result.found("flaky")) == (0, [flaky]), result


@pytest.mark.parametrize("owner", ["request.session", "request.node.parent"])
def test_a_retry_never_erases_a_finalizer_that_outlives_its_test(project, owner):
    project.write(
        "test_a.py",
        f"""
        import pytest
        def test_careless(request): {owner}.addfinalizer(lambda: pytest.fail("leaked"))
        def test_innocent(): pass
        """,
    )
    result = project.pytest("--workers", "1", "--retries", "1")
    assert (result.code, "leaked" in result.case("test_innocent").message) == (1, True), result


@pytest.mark.parametrize("once", ["time.sleep(600)", "pytest.exit('enough')"])
def test_a_retry_never_erases_a_shared_teardown_that_followed_a_fault(project, once):
    project.write(
        "test_a.py",
        f"""
        import os, pytest, time
        @pytest.fixture(scope="session")
        def handles():
            yield (opened := [])
            assert not opened, "leaked"
        def test_careless(handles): handles.append(1)
        def test_flaky(handles):
            if not os.path.exists("tried"):
                open("tried", "w").close()
                {once}
        """,
    )
    result = project.pytest("--workers", "1", "--retries", "1", "--timeout", "3")
    assert (result.code, "leaked" in result.case("test_flaky").text) == (1, True), result
