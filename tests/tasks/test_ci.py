"""The tasks that list and run pipelines."""

import pytest

from support.suites import GOOD


def test_ci_list_shows_bundled_and_own_suites(project):
    project.write("rigrun.toml", GOOD)
    names = {line.split(" ")[0] for line in project.run("rigrun", "ci.list").output.splitlines()}
    assert {"kernels", "attention", "gpups", "llm", "op-regression"} <= names


def test_a_pipeline_is_listed_under_the_name_that_runs_it(project):
    project.write("rigrun.toml", f'{GOOD}[pipelines.my_job]\nsuites = ["kernels"]')
    assert "ci.my-job " in project.run("rigrun", "ci.list").output
    assert project.run("rigrun", "ci.my-job", "--dry-run").code == 0


@pytest.mark.parametrize(
    ("table", "says"),
    [
        ("suits = ['kernels']", "did you mean 'suites'?"),
        ("suites = ['kernel']", "did you mean 'kernels'?"),
        ("suites = ['kernels']\ninputs.workers = {}", "that no flag or placeholder has"),
    ],
)
def test_a_mistake_in_a_pipeline_stops_only_that_pipeline(project, table, says):
    sound = "[pipelines.sound]\nsuites = ['kernels']"
    project.write("rigrun.toml", f"{GOOD}{sound}\n[pipelines.xpu]\n{table}")
    project.write("test_a.py", "def test_a(): pass")
    assert project.pytest().counts["passed"] == 1
    assert project.run("rigrun", "ci.sound", "--dry-run").code == 0
    for argv in ("ci.xpu --own-input 1", "ci.list", "debug --pipeline xpu"):
        result = project.run("rigrun", *argv.split())
        assert (result.code, result.output.count(says)) == (2, 1), result
