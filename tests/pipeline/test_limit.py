"""A pipeline that overruns its limit says so, wherever it was waiting."""

import subprocess

import pytest

from support import standins
from support.devices import hold
from support.kit import configure, job, start


def assert_it_passed_its_limit(result):
    assert (result.code, result.summary["verdict"]) in [(1, "failed"), (3, "broken")], result
    assert any("passed its limit" in problem["text"] for problem in result.summary["problems"])
    assert "passed its limit" in result.output
    assert "cancelled" not in result.output


@pytest.mark.parametrize("leasing", ["devices = 1", ""], ids=["the pipeline's", "a suite's"])
def test_the_limit_ends_the_wait_for_a_lease(project, leasing):
    standins.nvidia(project, 1)
    holder = hold(project)
    configure(project, f'suites = ["good"]\ndevice = "cuda"\ntimeout = 2\n{leasing}')
    result = job(project)
    project.write("release")
    holder.finish()
    assert_it_passed_its_limit(result)


def test_the_limit_ends_the_wait_in_slurms_queue(project, cluster):
    keys = 'suites = ["good"]\ndevice = "cpu"\ntimeout = 2'
    configure(project, keys, top="slurm.partition = 'closed'")
    assert_it_passed_its_limit(start(project, "--slurm").finish(60))


def test_the_limit_ends_an_interpreter_that_never_answers(project):
    standins.script(project, "stuck-python", "exec sleep 600")
    configure(project, 'suites = ["good"]\ntimeout = 2')
    running = start(project, "--interpreter", project.bin / "stuck-python")
    assert_it_passed_its_limit(running.finish(60))


def test_the_limit_holds_although_nobody_reads_the_output(project):
    configure(
        project, 'suites = ["good"]\ntimeout = 2\nsetup = [{ run = "seq 200000; sleep 600" }]'
    )
    running = start(project, stdout=subprocess.PIPE)
    with running.process.stdout:
        result = running.finish(90)
    assert (result.code, result.summary["verdict"]) == (3, "broken")
