"""Known failures excuse what they name, and no more."""

import pytest

from support.suites import MIXED, entry


def test_known_failures_read_the_same_in_a_run_and_from_its_junit_file(project):
    project.write("tests/test_a.py", MIXED)
    known = entry(
        "tests/test_a.py::test_fails", 'link = "https://example.org/1"', "expires = 2999-01-01"
    )
    known += entry("*::test_crashes", "crash = true") + entry("tests.test_a.test_dtypes[bf16]")
    project.write("known.toml", known + entry("*test_passes"))
    ran = project.pytest("--known", "known.toml")
    gated = project.rigrun("report.gate", "out", "--known", "known.toml", out="gated")
    for result in (ran, gated):
        assert (result.code, len(result.summary["known"]), result.summary["new"]) == (0, 3, [])
        assert result.summary["known"][0]["link"] == "https://example.org/1"
        assert [name[-11:] for name in result.found("fixed")] == ["test_passes"]
    assert project.run("rigrun", "report.gate", "out").code == 0
    project.write("none.toml")
    assert project.run("rigrun", "report.gate", "out", "--known", "none.toml").code == 1


def test_a_known_failure_excuses_no_more_than_it_says(project):
    limits = {
        "test_expired": "expires = 2020-01-01",
        "test_device": 'device = ["cuda", "xpu"]',
        "test_python": 'python = "3.1"',
        "test_abi": "abi = 0",
    }
    source = "".join(f"def {test}(): assert 0\n" for test in limits)
    project.write("test_a.py", f"import os\n{source}def test_crashes(): os.abort()")
    limits["test_crashes"] = ""
    project.write("known.toml", "".join(entry(f"test_a.py::{t}", key) for t, key in limits.items()))
    result = project.pytest("--known", "known.toml")
    assert (result.code, result.found("new")) == (1, sorted(limits))
    messages = {finding["test"]: finding["message"] for finding in result.summary["new"]}
    assert "not a known crash" in messages["test_a.py::test_crashes"]
    assert "expired on 2020-01-01" in messages["test_a.py::test_expired"]


def test_a_known_failure_is_found_under_its_junit_name(project):
    project.write("test_rope.py", "def test_rope(): assert 0")
    project.write("test_norm.py", "def test_norm(): assert 0")
    project.write("known.toml", entry("test_rope.py::test_rope") + entry("test_norm.py*"))
    assert project.pytest("--known", "known.toml").code == 0
    assert project.run("rigrun", "report.gate", "out", "--known", "known.toml").code == 0


@pytest.mark.parametrize(
    ("file", "source", "runner"),
    [
        ("test_b.py", "import nonesuch", "pytest = []"),
        ("test_b.py", "import os; os.abort()", "pytest = []"),
        ("conftest.py", "import nonesuch", "pytest = []"),
        ("unused", "", "command = ['nonesuch']"),
    ],
)
def test_no_known_failure_excuses_what_did_not_run(project, file, source, runner):
    project.write("test_a.py", "def test_one(): pass")
    project.write(file, source)
    project.write("known.toml", entry("*", "crash = true"))
    project.write("rigrun.toml", f"[suites.s]\n{runner}\nknown = 'known.toml'")
    assert project.rigrun("run", "s").code == 1
    assert project.run("rigrun", "report.gate", "out", "--known", "known.toml").code == 1


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("session.exitstatus |= 0", 0),
        ("session.exitstatus |= 1", 1),
        ("session.exitstatus = 1", 1),
        ("session.exitstatus = exitstatus", 0),
        ("session.exitstatus |= 0 | exitstatus", 0),
        ("session.exitstatus |= exitstatus | 1", 1),
        ("session.exitstatus = pytest.ExitCode.TESTS_FAILED", 1),
        ("pytest.exit('a leak', 1)", 1),
    ],
)
def test_a_known_failure_does_not_hide_a_conftest_that_fails_the_session(project, statement, code):
    project.write("test_a.py", "def test_one(): pass\ndef test_fails(): assert 0")
    project.write("known.toml", entry("*test_fails"))
    hook = f"def pytest_sessionfinish(session, exitstatus): {statement}"
    project.write("conftest.py", f"import pytest\n{hook}")
    assert project.pytest("--workers", "1", "--known", "known.toml").code == code


@pytest.mark.parametrize(("scope", "code", "passed"), [("cpu", 0, 1), ("cuda", 1, 0)])
def test_x_goes_on_after_a_known_failure_of_this_cell(project, scope, code, passed):
    project.write("test_a.py", "def test_fails(): assert 0\ndef test_next(): pass")
    project.write("known.toml", entry("*test_fails", f"device = '{scope}'"))
    result = project.pytest("--workers", "1", "--known", "known.toml", "--", "-x")
    assert (result.code, result.counts["passed"]) == (code, passed)


def test_a_known_failure_does_not_hide_a_shared_fixtures_teardown_error(project):
    project.write(
        "test_a.py",
        """
        import pytest
        @pytest.fixture(scope="session", autouse=True)
        def leak_check():
            yield
            raise RuntimeError("leak")
        def test_fails(): assert 0
        """,
    )
    project.write("known.toml", entry("*test_fails"))
    result = project.pytest("--known", "known.toml")
    assert (result.code, "leak" in result.summary["new"][0]["message"]) == (1, True)


def test_a_known_failure_needs_a_reason(project):
    project.write("known.toml", '[[known]]\ntest = "x"')
    result = project.pytest("--known", "known.toml")
    assert result.code == 2
    assert "known.toml: known[0]: missing key `reason`" in result.output
