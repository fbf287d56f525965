"""`pytest --rigrun`, and what the plugin means for runs without it."""

import json
import sys

import pytest

TESTS = """
import os, subprocess, sys, pytest
@pytest.mark.together("x")
def test_starts_pytest():
    assert "RIGRUN_WORKER" in os.environ
    assert subprocess.call([sys.executable, "-m", "pytest", "-k", "light"]) == 0
def test_light():
    loaded = {name for name in sys.modules if name.startswith(("rigrun.", "invoke", "msgspec"))}
    assert {name for name in loaded if not name.startswith("rigrun.agent")} == {"rigrun.plugin"}
"""
CONFTEST = 'import sys\nprint("rigrun_agent" in sys.modules, file=open("imported", "a"))'


@pytest.fixture
def project(project):
    del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    project.write("pytest.ini", "[pytest]\naddopts = --strict-markers")
    project.write("test_a.py", TESTS)
    return project


def test_pytest_hands_over_once_and_before_any_conftest(project):
    project.write("conftest.py", CONFTEST)
    result = project.run("pytest", "-k", "starts", env={"PYTEST_ADDOPTS": "--rigrun"})
    (report,) = project.path.glob("test-reports/*/summary.json")
    summary = json.loads(report.read_text())
    assert (result.code, summary["counts"]["passed"]) == (0, 1), result
    assert summary["cells"][0]["header"]["interpreter"].startswith(sys.prefix)
    assert project.lines("imported")[0] == "True"


def test_a_program_that_calls_pytest_gets_rigruns_exit_code_and_no_warning(project):
    call = "pytest.main(['--rigrun', '-k', 'nothing', '-W', 'error'])"
    result = project.run(sys.executable, "-c", f"import rigrun, pytest; print('got', {call})")
    assert "the selection is empty" in result.output, result
    assert (result.code, result.output.splitlines()[-1]) == (0, "got 1"), result


def test_plain_pytest_knows_the_markers_and_imports_no_more_of_rigrun(project):
    result = project.run("pytest", "-k", "light", "-W", "error")
    assert result.code == 0, result
    assert not (project.path / "test-reports").exists()
