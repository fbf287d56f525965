"""What a test or a fixture raises costs that test alone."""

from support.faults import write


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
