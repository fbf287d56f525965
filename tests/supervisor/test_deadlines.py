"""A test or a suite that passes its limit is ended from outside."""

from support.faults import write


def test_silence_ends_a_quiet_test_and_spares_a_talking_one(project):
    write(
        project,
        "test_a.py",
        "def test_quiet(): time.sleep(600)",
        "def test_talking():\n    for _ in range(50): print('.'); time.sleep(0.1)",
    )
    result = project.pytest("--workers", "2", "--silence", "3")
    assert result.outcomes == {"test_quiet": "errored", "test_talking": "passed"}
    assert "printed nothing for 3s" in result.case("test_quiet").message


def test_the_suites_limit_ends_the_run_and_accounts_for_every_test(project):
    write(
        project,
        "test_a.py",
        "def test_1(): pass",
        "def test_2(): hold_the_gil()",
        "def test_3(): pass",
    )
    result = project.pytest("--workers", "1", "--suite-timeout", "8", "--retries", "1")
    assert result.code == 1
    assert result.outcomes == {"test_1": "passed", "test_2": "errored", "test_3": "errored"}
    assert "in hold_the_gil" in result.case("test_2").text
    assert result.found("missing") == ["test_3"]
