"""A pipeline has not passed until its teardown has."""

import json
import signal

import pytest

from support.kit import configure, start

TEARDOWN = '[{ run = "touch at; until [ -s go ]; do sleep .05; done; exit $(cat go)" }]'


def start_tearing_down(project, upload):
    configure(project, f'suites = ["good"]\nupload = "{upload}"\nteardown = {TEARDOWN}')
    running = start(project)
    project.wait_for("at")
    return running


def verdict(project, folder):
    path = project.path / folder / "summary.json"
    return json.loads(path.read_text())["verdict"] if path.exists() else None


@pytest.mark.parametrize(("status", "final"), [("0", "passed"), ("1", "broken")])
def test_no_summary_says_passed_before_teardown_has_ended(project, status, final):
    running = start_tearing_down(project, "kept")
    meanwhile = verdict(project, "out"), verdict(project, "kept")
    project.write("go", status)
    result = running.finish()
    assert "passed" not in meanwhile
    assert (verdict(project, "out"), verdict(project, "kept")) == (final, final)
    assert project.run("rigrun", "report.gate", "kept").code == result.code


@pytest.mark.parametrize(("status", "final"), [("0", "passed"), ("1", "broken")])
def test_a_bucket_gets_the_final_verdict_too(project, bucket, status, final):
    running = start_tearing_down(project, f"s3://logs/{final}")
    meanwhile = json.loads(bucket.read(final).get("summary.json", "{}"))
    project.write("go", status)
    running.finish()
    assert meanwhile.get("verdict") != "passed"
    assert json.loads(bucket.read(final)["summary.json"])["verdict"] == final


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_pipeline_that_is_ended_in_teardown_never_passed(project, number):
    running = start_tearing_down(project, "kept")
    running.process.send_signal(number)
    running.finish()
    assert "passed" not in (verdict(project, "out"), verdict(project, "kept"))
    assert project.run("rigrun", "report.gate", "out").code != 0
