"""The tasks that list and run pipelines."""

from support.suites import GOOD


def test_ci_list_shows_bundled_and_own_suites(project):
    project.write("rigrun.toml", GOOD)
    names = {line.split(" ")[0] for line in project.run("rigrun", "ci.list").output.splitlines()}
    assert {"kernels", "attention", "gpups", "llm", "op-regression"} <= names


def test_a_pipeline_is_listed_under_the_name_that_runs_it(project):
    project.write("rigrun.toml", f'{GOOD}[pipelines.my_job]\nsuites = ["kernels"]')
    assert "ci.my-job " in project.run("rigrun", "ci.list").output
    assert project.run("rigrun", "ci.my-job", "--dry-run").code == 0
