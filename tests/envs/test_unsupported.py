"""What rigrun cannot work with gets one line that says what is needed."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.harness import ROOT, SCRIPTS

# It takes effect once the libraries have been imported, since they cannot be fooled so simply.
PRETEND = """
import sys, invoke, nox.__main__, pytest
sys.platform = {platform!r}
if sys.platform == "win32":
    sys.modules.update(fcntl=None, resource=None, termios=None)
sys.argv = {argv!r}
{main}
"""
RIGRUN = (["rigrun", "pytest"], "from rigrun.cli import main; main()")
NOX = (["nox", "-s", "attention"], "nox.__main__.main()")


def elsewhere(project, platform, argv, main):
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    project.write("test_a.py", "import pytest\n@pytest.mark.alone\ndef test_a(): pass")
    code = PRETEND.format(platform=platform, argv=argv, main=main)
    return project.run(sys.executable, "-c", code)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
@pytest.mark.parametrize("door", [RIGRUN, NOX], ids=["rigrun", "nox"])
def test_another_system_is_told_that_rigrun_needs_linux(project, platform, door):
    result = elsewhere(project, platform, *door)
    (line,) = (line for line in result.output.splitlines() if not line.startswith("nox > "))
    assert ("needs Linux" in line, result.code in (1, 3)) == (True, True), result


def test_the_plugin_leaves_plain_pytest_working_on_windows(project):
    argv = ["pytest", "-p", "rigrun.plugin", "--strict-markers", "--capture=sys"]
    result = elsewhere(project, "win32", argv, "pytest.console_main()")
    assert "1 passed" in result.output


def test_pytest_6_is_refused_in_one_line_and_still_works_by_itself(project, tmp_path):
    python = Path(tmp_path, "old/bin/python")
    subprocess.run(
        [SCRIPTS / "uv", "venv", "-q", "-p", sys.executable, tmp_path / "old"], check=True
    )
    subprocess.run(
        [SCRIPTS / "uv", "pip", "install", "-q", "-p", python, "pytest==6.2.5"], check=True
    )
    project.write("test_a.py", "def test_a(): pass")
    result = project.pytest("--interpreter", python)
    assert (result.code, "Traceback" in result.output) == (3, False), result
    assert f"rigrun needs pytest 7 or later, and {python} has 6.2.5" in result.output
    argv = (python, "-m", "pytest", "-p", "rigrun.plugin", "--assert=plain")
    assert project.run(*argv, env={"PYTHONPATH": str(ROOT / "src")}).code == 0
