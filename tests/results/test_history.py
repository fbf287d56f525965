"""What earlier runs leave for `--last-failed`."""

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
