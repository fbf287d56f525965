"""Explaining a pipeline's failures: within its run, in a teardown step, and afterwards."""

import json
import signal

from support.harness import wait_for
from support.kit import configure, job

# The victim fails only with all that the pipeline gives it.
TESTS = """
    import os, time
    dirt = []
    def test_dirty():
        if os.path.exists("hang"):
            open("hanging", "w").close()
            time.sleep(600)
        dirt.extend(os.environ.get(name) for name in ("FROM_INPUT", "FROM_STAGE", "PR"))
    def test_victim(): assert dirt != ["odd", "yes", "7"]
"""
SUITE = "suites.a = { pytest = ['test_a.py'], workers = 1 }"
KEYS = """
    inputs.mode.default = "usual"
    env = { FROM_INPUT = "{mode}", PR = "{pr}" }
"""
POLLUTED = [("test_a.py::test_victim", "polluted", "test_a.py::test_dirty")]


def fail(project, keys, *args):
    project.write("test_a.py", TESTS)
    configure(project, KEYS + keys, SUITE)
    result = job(project, "--mode", "odd", *args, env={"PR_ID": "7"})
    assert (result.code, result.summary["problems"]) == (1, []), result
    return result


def explained(folder):
    return json.loads((folder / "explained.json").read_text())["failures"]


def causes(folder):
    return [(each["test"], each["cause"], each["culprit"]) for each in explained(folder)]


def test_a_pipeline_explains_in_its_container_and_so_does_a_later_command(project, podman):
    project.env["TMPDIR"] = str(project.bin)
    project.write("stage.sh", "export FROM_STAGE=$(cat /in-image)")
    keys = """
        scopes.first = { suites = ["good", "a"], setup = [{ source = "stage.sh" }] }
        scopes.last = { suites = ["env"], setup = [{ run = "true" }] }
        explain = { budget = "5m", good = "{base}" }
        upload = "store"
    """
    fail(project, keys + podman.table())
    store = project.path / "store"
    assert causes(store) == POLLUTED
    assert "polluted, culprit" in (store / "report.html").read_text()

    uploaded = (store / "summary.json").read_bytes()
    assert "--upload=none" in explained(store)[0]["command"]
    assert "--no-explain" in explained(store)[0]["command"]

    (project.out / "explained.json").unlink()
    assert (project.run("rigrun", "explain", "out").code, causes(project.out)) == (0, POLLUTED)
    assert ((store / "summary.json").read_bytes(), podman.names()) == (uploaded, [])

    project.write("hang")
    running = project.start("rigrun", "explain", "out")
    project.wait_for("hanging")
    running.process.send_signal(signal.SIGKILL)
    running.finish()
    wait_for(lambda: not (project.processes() or list(project.bin.glob("rigrun-*"))))
    assert podman.names() == []


def test_a_teardown_step_can_explain_its_own_pipeline(project):
    project.env["TMPDIR"] = str(project.bin)
    keys = """
        scopes.only = { suites = ["a"], env.FROM_STAGE = "yes" }
        teardown = [{ run = ["rigrun", "explain", "{out}"] }]
    """
    fail(project, keys)
    assert causes(project.out) == POLLUTED
    assert "polluted, culprit" in (project.out / "report.html").read_text()
    again = project.run("sh", "-c", explained(project.out)[0]["command"])
    assert "FAILED ci.job: 1 passed, 1 failed" in again.output


def test_a_set_up_that_fails_when_it_is_repeated_costs_only_the_explanation(project):
    keys = """
        scopes.first = { suites = ["bad"], setup = [{ run = "mkdir once" }] }
        scopes.last = { suites = ["good"], setup = [{ run = "true" }] }
    """
    fail(project, keys, "--explain")
    (found,) = explained(project.out)
    assert (found["cause"], "mkdir once" in found["evidence"][0]) == ("unknown", True)
