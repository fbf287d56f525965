"""A test that ran several times shows each attempt."""

from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

FLAKY = """
import pathlib
def test_flaky():
    with open("tries", "a") as file: file.write("x")
    tries = len(pathlib.Path("tries").read_text())
    print(f"words of try {tries}")
    if tries == 1: raise OSError("first time")
    assert tries > 2, "second time"
"""
COMMAND = "command = ['pytest', '--junitxml=r.xml']\njunit = 'r.xml'"


def attempts(browser, folder):
    page = browser.open(folder / "report.html")
    page.click("#flaky summary")
    assert page.visible("#flaky .attempt .badge") == ["failed", "failed", "passed"]
    first, second = page.visible("#flaky .traceback")
    assert 'raise OSError("first time")' in first
    assert "AssertionError: second time" in second
    return page


def logs(page):
    links = page.each("#flaky .attempt .log", "node.href")
    return [Path(unquote(urlparse(link).path)).read_text() for link in links]


@pytest.mark.parametrize("runner", ["pytest = []", COMMAND], ids=["pytest", "command"])
def test_each_retry_has_its_traceback_and_its_log(project, browser, runner):
    project.write("test_a.py", FLAKY)
    project.write("rigrun.toml", f"[suites.unit]\nretries = 2\n{runner}")
    first, second, _ = logs(attempts(browser, project.rigrun("run", "unit").out))
    assert ("words of try 1" in first, "words of try 2" in second) == (True, True)
    attempts(browser, project.rigrun("report.gate", "out/junit.xml", out="gated").out)


def test_so_has_each_attempt_of_pytest_rerunfailures(project, browser):
    project.write("test_a.py", FLAKY)
    result = project.pytest("--", "-p", "pytest_rerunfailures", "--reruns", "2")
    (log,) = logs(attempts(browser, result.out))
    assert "words of try 1" in log
