"""What a CI service's log gets."""

import json

import pytest


def test_ci_gets_plain_lines_in_groups(project):
    project.write("test_a.py", "def test_one(): pass")
    lines = project.pytest(env={"CI": "true"}).output.splitlines()
    start, end = (
        next(n for n, line in enumerate(lines) if line.startswith(mark))
        for mark in ("::group::", "::endgroup::")
    )
    assert any("test_a.py::test_one" in line for line in lines[start:end])
    assert [line.split()[0] for line in lines[1:4]] == ["python", "torch", "devices"]


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "| true"])
def test_a_closed_output_gives_no_traceback_and_a_whole_journal(project, redirection):
    project.write("test_a.py", "def test_one(): print('hello')\ndef test_two(): pass")
    result = project.run("sh", "-c", f"rigrun pytest --out out {redirection}")
    assert (result.code, "Traceback" in result.output) == (0, False), result
    assert all(json.loads(line) for line in project.lines("out/journal.jsonl"))
    gated = project.rigrun("report.gate", "out/journal.jsonl", out="gated")
    assert (gated.code, gated.counts["passed"]) == (0, 2), gated


def test_help_for_a_reader_that_has_gone_gives_no_traceback(project):
    assert project.run("sh", "-c", "rigrun --help | true").output == ""
