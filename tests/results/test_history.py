"""What earlier runs leave for `--last-failed`."""

import pytest

from support.faults import write
from support.suites import MIXED


def test_last_failed_runs_a_folder_whose_conftest_did_not_import(project):
    project.write("tests/test_a.py", "def test_one(): pass\ndef test_fails(): assert 0")
    project.write("tests/sub/conftest.py", "import nonesuch")
    project.write("tests/sub/test_b.py", "def test_inside(): pass")
    project.pytest()
    project.write("tests/sub/conftest.py")
    assert project.pytest("--last-failed").outcomes.keys() == {"test_fails", "test_inside"}
    assert project.pytest("--last-failed").outcomes.keys() == {"test_fails"}


def test_last_failed_runs_the_failures_and_the_files_that_did_not_import(project):
    project.write("test_a.py", MIXED)
    project.write("test_b.py", "syntax error")
    assert "no failure of these tests is on record" in project.pytest("--last-failed").output
    project.write("test_b.py", "def test_mended(): pass")
    ran = {"test_fails", "test_crashes", "test_dtypes[bf16]"}
    assert project.pytest("--last-failed").outcomes.keys() == {*ran, "test_mended"}
    assert project.pytest("--last-failed").outcomes.keys() == ran


@pytest.mark.parametrize(
    "halves",
    [[("--shard", "1/2"), ("--shard", "2/2")], [("--", "-k", "0 or 2"), ("--", "-k", "1 or 3")]],
    ids=["shards", "filters"],
)
def test_runs_at_the_same_time_keep_each_others_failures(project, halves):
    write(
        project,
        "test_a.py",
        "def test_0(): open('0', 'w'); until('1'); assert 0",
        "def test_1(): open('1', 'w'); until('0'); assert 0",
        "def test_2(): pass",
        "def test_3(): pass",
    )
    command = ("rigrun", "pytest", "--workers", "1", "--out")
    runs = [project.start(*command, f"out-{n}", *half) for n, half in enumerate(halves)]
    assert [run.finish(60).code for run in runs] == [1, 1]
    assert project.pytest("--last-failed").outcomes.keys() == {"test_0", "test_1"}
