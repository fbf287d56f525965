"""Log groups and annotations on Buildkite."""

import json
import re
import sys

import pytest
from markdown_it import MarkdownIt

from support.kit import configure, job

# `buildkite-agent annotate`, as its manual describes it. It keeps annotations by their context.
AGENT = f"""
    #!{sys.executable}
    import argparse, json, pathlib, sys
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["annotate"])
    parser.add_argument("--style", choices=["success", "info", "warning", "error"])
    parser.add_argument("--context", default="default")
    args, body = parser.parse_args(), sys.stdin.buffer.read()
    assert len(args.context) <= 100 and len(body) <= 1 << 20
    pathlib.Path(args.context + ".annotation").write_text(json.dumps([args.style, body.decode()]))
"""


@pytest.fixture
def project(project):
    project.env |= {"BUILDKITE": "true", "CI": "true", "BUILDKITE_STEP_ID": "1"}
    project.write("../bin/buildkite-agent", AGENT, executable=True)
    return project


def annotations(project):
    return sorted(json.loads(path.read_text()) for path in project.path.glob("*.annotation"))


def test_a_failure_is_annotated_and_what_a_test_says_is_no_heading_or_markup(project):
    project.write(
        "test_a.py",
        r"""
        import os, warnings
        def test_it():
            words = "\n\n--- a\n+++ b\n^^^ +++\n<img src=x> ![x](x) " + os.environ["A_TOKEN"]
            print(words); warnings.warn(words); raise ValueError(words)
        """,
    )
    result = project.pytest(env={"A_TOKEN": "open-sesame"})
    assert re.findall(r"^(---|\+\+\+|~~~|\^\^\^|::\w+::)\s", result.output, re.M) == ["---", "+++"]
    assert "FAILED" in result.output.partition("\n+++ after ")[2]
    ((style, body),) = annotations(project)
    page = MarkdownIt("commonmark").render(body)
    assert (style, "test_a.py::test_it" in page) == ("error", True)
    assert ("<img" in page, "open-sesame" in page) == (False, False)


def test_a_second_try_replaces_its_annotation_and_another_job_adds_one(project):
    project.write("test_a.py", "import os\ndef test_it(): assert os.environ['GOOD']")
    project.pytest(env={"BUILDKITE_JOB_ID": "1"})
    project.pytest(env={"BUILDKITE_JOB_ID": "2", "GOOD": "1"})
    assert [style for style, _ in annotations(project)] == ["success"]
    project.pytest(env={"BUILDKITE_PARALLEL_JOB": "1"})
    assert [style for style, _ in annotations(project)] == ["error", "success"]


def test_a_skipped_pipeline_is_annotated_with_a_warning(project):
    configure(project, 'suites = ["good"]\nskip.events = ["schedule"]')
    assert job(project, env={"BUILDKITE_SOURCE": "schedule"}).code == 0
    ((style, body),) = annotations(project)
    assert (style, "no test ran: the event is schedule" in body) == ("warning", True)


def test_an_agent_that_fails_costs_a_note_and_not_the_verdict(project):
    project.write("../bin/buildkite-agent", "#!/bin/sh\necho no token >&2; exit 1", executable=True)
    project.write("test_a.py", "def test_it(): ...")
    result = project.pytest()
    assert (result.code, "note: no annotation: buildkite-agent" in result.output) == (0, True)
