"""Annotations and the step summary."""

import re
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt


@pytest.fixture
def project(project):
    project.env |= {
        "GITHUB_ACTIONS": "true",
        "GITHUB_WORKSPACE": str(project.path),
        "GITHUB_STEP_SUMMARY": str(project.path / "step.md"),
    }
    return project


def commands(result):
    """The names of the workflow commands that a runner would obey."""
    return re.findall(r"^\s*::([\w-]+)|##\[([\w-]+)", result.output.replace("\r", "\n"), re.M)


def annotations(result):
    found = re.findall(r"^::error ([^:\n]*)::(.*)$", result.output, re.M)
    pairs = ([*(p.split("=", 1) for p in head.split(",")), ("says", says)] for head, says in found)
    return [{name: unquote(value) for name, value in each} for each in pairs]


class Rendered(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(MarkdownIt("commonmark").enable("table").render(markdown))

    def handle_starttag(self, tag, _attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_each_failure_is_annotated_once_on_its_line(project):
    project.write(
        "rigrun.toml",
        """
        suites.one = { pytest = ["."], cwd = "lib/tests", known = "known.toml" }
        suites.two = { command = ["python", "train.py"] }
        """,
    )
    project.write("known.toml", "known = [{ test = '*test_known', reason = 'driver bug' }]")
    project.write("lib/pytest.ini", "[pytest]")
    project.write("train.py", "import os\nraise ValueError('diverged')")
    project.write(
        "lib/tests/test_a.py",
        """
        import ctypes, json
        def test_fails():
            json.loads("{")
        def test_crashes():
            ctypes.string_at(0)
        def test_known(): assert False
        """,
    )
    result = project.rigrun("run", "one,two")
    assert [(a["file"], a["line"]) for a in annotations(result)] == [
        ("lib/tests/test_a.py", "3"),
        ("lib/tests/test_a.py", "5"),
        ("train.py", "2"),
    ]
    summary = Rendered(project.read("step.md"))
    assert re.findall(r"FAILED ([a-z,]+)", summary.text) == ["one", "two", "one,two"]
    assert summary.tags.count("details") == 3
    assert summary.text.count("driver bug") == 1
    assert "--only=tests/test_a.py::test_fails" in summary.text


def test_what_a_test_says_is_never_a_command_or_markup(project):
    said = (
        "50%0A, a::b\n::set-output name=x::1\r  ::stop-commands::x ##[warning]x\n\n"
        "</code></pre></details>\n\n# Title\n```\n![x](x) [x](x) <img src=x> | a | *b*"
    )
    project.write(
        "test_a.py",
        f"""
        import os, pytest
        @pytest.mark.parametrize("name", ["a,file=b::c%2C<b>"])
        def test_a(name):
            print({said!r}, os.environ["HUB_TOKEN"])
            raise ValueError({said!r} + os.environ["HUB_TOKEN"])
        """,
    )
    result = project.pytest(env={"HUB_TOKEN": "hunter2hunter2"})
    assert commands(result) == [("group", ""), ("endgroup", ""), ("error", "")]
    (annotation,) = annotations(result)
    assert annotation["file"] == "test_a.py"
    assert annotation["title"].startswith("test_a.py::test_a[a,file=b::c%2C<b>]")
    assert annotation["says"].startswith("ValueError: 50%0A, a::b\n")
    summary = Rendered(project.read("step.md"))
    assert set(summary.tags) == {"h3", "code", "details", "summary", "pre"}
    assert "![x](x) [x](x) <img src=x> | a | *b* ***" in summary.text
    assert "hunter2" not in result.output + project.read("step.md")


def test_the_gate_annotates_other_tools_reports_within_githubs_limits(project):
    project.write("test_a.py")
    failure = f"<failure message='no'>{'x' * 9000}\ntest_a.py:7: AssertionError</failure>"
    cases = "".join(f"<testcase name='t{n}'>{failure}</testcase>" for n in range(50))
    project.write("theirs.xml", f"<testsuite>{cases}</testsuite>")
    project.write("step.md", "x" * ((1 << 20) - 2000))
    result = project.run("rigrun", "report.gate", "theirs.xml")
    assert [(a["file"], a["line"]) for a in annotations(result)] == [("test_a.py", "7")] * 10
    assert "FAILED theirs.xml: 50 failed" in project.read("step.md")
    assert len(project.read("step.md")) <= 1 << 20


def test_a_summary_that_cannot_be_written_changes_no_verdict(project):
    project.write("ok.xml", "<testsuite><testcase name='t'/></testsuite>")
    result = project.run("rigrun", "report.gate", "ok.xml", env={"GITHUB_STEP_SUMMARY": "no/such"})
    assert result.code == 0
    assert "no step summary: cannot write no/such" in result.output


def test_nothing_is_published_elsewhere(project):
    project.write("bad.xml", "<testsuite><testcase name='t'><failure/></testcase></testsuite>")
    result = project.run("rigrun", "report.gate", "bad.xml", env={"GITHUB_ACTIONS": ""})
    assert (result.code, commands(result), project.lines("step.md")) == (1, [], [])
