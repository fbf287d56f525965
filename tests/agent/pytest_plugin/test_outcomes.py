"""What a test or a fixture raises costs that test alone."""

import pytest

from support.faults import write
from support.suites import entry


def test_a_test_that_ends_the_session_costs_only_itself(project):
    write(
        project,
        "test_a.py",
        "def test_exit(): pytest.exit('bye', returncode=0)",
        "def test_interrupt(): raise KeyboardInterrupt",
        "def test_closes_all(): os.closerange(3, 256)",
        "def test_fine(): pass",
    )
    result = project.pytest("--workers", "1")
    assert result.counts == {"total": 4, "passed": 1, "failed": 0, "errored": 3, "skipped": 0}


@pytest.mark.parametrize("phase", ["setup", "teardown"])
@pytest.mark.parametrize(
    "error", ["SystemExit(0)", "KeyboardInterrupt", "asyncio.CancelledError", "BaseException"]
)
def test_whatever_a_fixture_raises_costs_one_test(project, error, phase):
    project.write(
        "test_a.py",
        f"""
        import asyncio, pytest
        @pytest.fixture(params=range(6))
        def model(request):
            if (request.param, "{phase}") == (1, "setup"): raise {error}
            yield
            if (request.param, "{phase}") == (1, "teardown"): raise {error}
        def test_model(model): pass
        """,
    )
    result = project.pytest("--workers", "1")
    assert result.counts == {"total": 6, "passed": 5, "failed": 0, "errored": 1, "skipped": 0}
    assert result.found("new") == ["test_model[1]"]


def test_a_worker_with_many_long_failures_is_not_taken_for_hung_at_exit(project):
    write(
        project,
        "test_a.py",
        "@pytest.mark.parametrize('n', range(300))",
        r"def test_diff(n): pytest.fail('-\n' * 20_000, pytrace=False)",
    )
    project.write("known.toml", entry("test_a.py::test_diff"))
    result = project.pytest("--workers", "1", "--timeout", "10", "--known", "known.toml")
    assert (result.code, result.counts["total"], len(result.summary["known"])) == (0, 300, 300)
