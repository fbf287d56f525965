"""When a pipeline is skipped, and when it must not be."""

from support.kit import HOSTILE, commit, configure, git, github, job

RULES = """
suites = ["good"]
when = { paths = ["src/**", "!**/*.md"], labels = ["run"], events = ["schedule"] }

[pipelines.job.skip]
labels = ["skip-ci: all"]
titles = ["[docs]"]
fork_events = ["schedule"]
env = { WITH_TESTING = "OFF" }
"""


def skipped(project, env, *args):
    result = job(project, "--dry-run", *args, env=env)
    assert result.code == 0, result
    return "would be skipped" in result.output


def test_a_skip_is_loud_and_replaces_an_earlier_green_report(project):
    configure(project, RULES)
    assert job(project).summary["verdict"] == "passed"
    result = job(project, env=github(project, title=f"[docs] {HOSTILE}"))
    assert (result.code, result.summary["verdict"], result.cases) == (0, "skipped", {}), result
    assert "::warning title=Tests skipped::ci.job was skipped" in result.output
    assert "SKIPPED ci.job" in result.output


def test_labels_events_forks_and_variables_decide(project):
    configure(project, RULES)
    assert skipped(project, github(project, labels=["run", "skip-ci: all"]))
    assert not skipped(project, github(project, labels=["skip-ci: all"]), "--force")
    assert not skipped(project, github(project, "schedule"))
    assert skipped(project, github(project, "schedule", fork=True))
    assert skipped(project, {"WITH_TESTING": "OFF"})
    gitlab = {"CI_PIPELINE_SOURCE": "merge_request_event"}
    assert skipped(project, gitlab | {"CI_MERGE_REQUEST_LABELS": "bug,skip-ci: all"})


def test_an_event_matches_by_the_name_that_its_ci_system_gives_it(project):
    for event in ("pull_request_target", "merge_request_event", "merge_group"):
        configure(project, f'suites = ["good"]\nwhen.events = ["{event}"]')
        assert not skipped(project, {"RIGRUN_EVENT": event}), event
    assert skipped(project, {"RIGRUN_EVENT": "push"})


def test_a_mistyped_event_is_refused(project):
    configure(project, 'suites = ["good"]\nwhen.events = ["pull-request"]')
    result = job(project)
    assert result.code == 2, result
    assert "when: unknown event 'pull-request'; did you mean 'pull_request'?" in result.output


def test_changed_paths_decide_and_an_unknown_diff_runs_everything(project):
    configure(project, RULES)
    base = {"sha": commit(project.path, {"src/a.py": "code"})}
    commit(project.path, {"src/notes.md": "", f"docs/{HOSTILE}": ""})
    assert skipped(project, github(project, base=base))
    assert not skipped(project, github(project, base=base, labels=["run"]))
    for unknown in ("0" * 40, "--output=pwned"):
        assert not skipped(project, github(project, base={"sha": unknown}))
    assert not list(project.path.glob("pwned*"))
    git(project.path, "mv", "src/a.py", "docs/a.py")
    git(project.path, "commit", "-m", "move")
    assert not skipped(project, {"CI_MERGE_REQUEST_DIFF_BASE_SHA": base["sha"]})


def test_skip_paths_needs_every_change_to_match(project):
    configure(project, 'suites = ["good"]\nskip.paths = ["docs"]')
    base = commit(project.path, {"a.py": ""})
    assert not skipped(project, {}, "--base", base)
    commit(project.path, {"docs/a.md": ""})
    assert skipped(project, {}, "--base", base)
    commit(project.path, {"docs.py": ""})
    assert not skipped(project, {}, "--base", base)


def test_a_run_by_hand_needs_no_label(project):
    configure(project, 'suites = ["good"]\nwhen.labels = ["run"]')
    assert skipped(project, github(project))
    assert not skipped(project, github(project, "workflow_dispatch"))
    assert not skipped(project, {})


def test_a_scope_with_rules_of_its_own_is_left_out_with_a_note(project):
    configure(
        project,
        """
        scopes.always = { suites = ["good"] }
        scopes.kernels = { suites = ["bad"], when.paths = ["kernels"] }
        """,
    )
    base = commit(project.path, {"a.py": ""})
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "step.md"}
    result = job(project, "--base", base, env=env)
    assert (result.code, result.outcomes) == (0, {"good": "passed"}), result
    assert "kernels was left out" in result.summary["notes"][0]
    assert project.read("step.md").count("note: kernels was left out") == 1
    assert project.read("step.md").count("note: ") == len(result.summary["notes"])
