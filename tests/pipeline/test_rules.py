"""When a pipeline is skipped, and when it must not be."""

import json

import pytest

from rigrun.ci import trigger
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


def test_a_star_in_a_filter_stops_at_a_slash(project):
    configure(project, 'suites = ["good"]\nskip.paths = ["*", "!*.py"]')
    base = commit(project.path, {"a.py": ""})
    commit(project.path, {"README.md": ""})
    assert skipped(project, {}, "--base", base)
    commit(project.path, {"src/k.py": ""})
    assert not skipped(project, {}, "--base", base)


def event(project, name, **payload):
    """GitHub's environment for any event."""
    path = project.write("../event.json", json.dumps(payload))
    return {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": str(path)}


def buildkite(source="webhook", **more):
    facts = {"SOURCE": source, "PULL_REQUEST": "false", "PULL_REQUEST_LABELS": ""} | more
    return {"BUILDKITE": "true"} | {f"BUILDKITE_{name}": value for name, value in facts.items()}


def test_a_push_counts_the_commits_that_it_takes_away(project):
    configure(project, RULES)
    first = commit(project.path, {"a.py": ""})
    code = commit(project.path, {"src/a.py": ""})
    docs = commit(project.path, {"docs/a.md": ""})

    def skips(before, after):
        git(project.path, "reset", "--hard", after)
        return [
            skipped(project, event(project, "push", before=before, after=after)),
            skipped(project, {"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_BEFORE_SHA": before}),
            skipped(project, {"RIGRUN_EVENT": "push", "RIGRUN_BASE": before}),
        ]

    assert skips(code, docs) == skips(docs, code) == [True] * 3
    assert skips(docs, first) == skips("0" * 40, first) == [False] * 3


def test_a_request_is_judged_by_its_own_changes_whatever_is_checked_out(project):
    configure(project, RULES)
    start = commit(project.path, {"a.py": ""})
    code = commit(project.path, {"src/a.py": ""})
    git(project.path, "checkout", start)
    docs = commit(project.path, {"docs/a.md": ""})
    git(project.path, "checkout", start)
    target = commit(project.path, {"src/other.py": ""})

    def skips(name, base, head):
        return skipped(project, github(project, name, base={"sha": base}, head={"sha": head}))

    assert skips("pull_request_target", target, docs)
    assert not skips("pull_request_target", target, code)
    assert not skips("pull_request_target", target, "1" * 40), "its head was not fetched"
    assert not skips("pull_request_target", target, None)
    plain = {"RIGRUN_EVENT": "pull_request_target", "RIGRUN_BASE": target, "RIGRUN_LABELS": ""}
    assert not skipped(project, plain)
    git(project.path, "merge", docs)
    assert skips("pull_request", start, docs)
    gitlab = {"CI_MERGE_REQUEST_DIFF_BASE_SHA": start, "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": docs}
    assert skipped(project, gitlab | {"CI_PIPELINE_SOURCE": "merge_request_event"})


@pytest.mark.parametrize(
    "rule", ['labels = ["run"]', 'titles = ["x"]', 'events = ["pull_request"]']
)
def test_a_job_that_is_not_told_of_its_pull_request_runs(project, rule):
    configure(project, f'suites = ["good"]\nwhen.{rule}')
    child = {"CI_PIPELINE_SOURCE": "parent_pipeline"}
    assert not skipped(project, event(project, "merge_group", merge_group={}))
    assert not skipped(
        project, event(project, "workflow_run", workflow_run={"event": "pull_request"})
    )
    assert not skipped(project, event(project, "pull_request") | {"GITHUB_EVENT_PATH": "absent"})
    assert not skipped(project, child)
    assert not skipped(project, child | {"CI_MERGE_REQUEST_IID": "7"})
    assert not skipped(project, buildkite(MERGE_QUEUE_BASE_COMMIT="abc"))
    assert not skipped(project, buildkite(BRANCH="gh-readonly-queue/main/pr-7-abc"))
    assert not skipped(project, buildkite("trigger_job"))
    assert skipped(project, event(project, "push"))
    assert skipped(project, event(project, "workflow_run", workflow_run={"event": "push"}))


def test_an_event_file_of_another_shape_rules_nothing_out(project):
    configure(project, 'suites = ["good"]\nwhen.labels = ["run"]')
    odd = {"pull_request": {"labels": 7}, "workflow_run": {"event": ["x"]}}
    assert not skipped(project, event(project, "pull_request", **odd))


def test_a_commit_id_that_no_program_can_be_given_rules_nothing_out(project):
    configure(project, 'suites = ["good"]\nwhen.paths = ["src"]')
    request = {"base": {"sha": "a\0b"}, "head": {"sha": "c\0\ud800"}}
    result = job(project, env=event(project, "pull_request", pull_request=request))
    assert (result.code, result.outcomes) == (0, {"good": "passed"}), result
    assert "the changed paths are unknown" in result.output


def test_what_a_merge_queue_or_a_child_pipeline_does_know_still_decides(project):
    configure(project, 'suites = ["good"]\nwhen = { paths = ["src"], events = ["schedule"] }')
    first = commit(project.path, {"a.py": ""})
    docs = commit(project.path, {"docs/a.md": ""})
    queue = {"base_sha": first, "head_sha": docs}
    assert skipped(project, event(project, "merge_group", merge_group=queue))
    assert skipped(project, buildkite(MERGE_QUEUE_BASE_COMMIT=first))
    configure(project, 'suites = ["good"]\nwhen.labels = ["run"]')
    request = {"CI_MERGE_REQUEST_IID": "7", "CI_MERGE_REQUEST_TITLE": "Unlabelled"}
    assert skipped(project, request | {"CI_PIPELINE_SOURCE": "parent_pipeline"})
    configure(project, 'suites = ["good"]\nskip.events = ["pull_request"]')
    assert not skipped(project, event(project, "merge_group", merge_group=queue))


def test_buildkite_gives_the_event_the_base_and_the_labels(project):
    configure(project, RULES.replace("when =", 'upload = "kept/{pr}/{branch}/{commit}"\nwhen ='))
    git(project.path, "update-ref", "refs/remotes/origin/dev", commit(project.path, {"a.py": ""}))
    head = commit(project.path, {"docs/a.md": ""})
    request = {"PULL_REQUEST": "7", "PULL_REQUEST_BASE_BRANCH": "dev"}
    assert skipped(project, buildkite(**request))
    assert not skipped(project, buildkite(**request, PULL_REQUEST_LABELS="bug,run"))
    assert skipped(project, buildkite(**request, PULL_REQUEST_LABELS="run,skip-ci: all"))
    named = buildkite(**request, BRANCH="topic", COMMIT="HEAD")
    assert f"kept/7/topic/{head}" in job(project, "--dry-run", env=named).output
    commit(project.path, {"src/a.py": ""})
    assert not skipped(project, buildkite(**request))
    configure(project, 'suites = ["good"]\nwhen.events = ["schedule"]')
    sources = ("webhook", "api", "schedule", "ui")
    assert [skipped(project, buildkite(s)) for s in sources] == [True, True, False, False]


def test_a_clusters_job_has_the_facts_of_its_submitter_without_the_events_file(
    project, monkeypatch
):
    request = {"base": {"sha": "abc"}, "head": {"sha": "def"}, "labels": ["a,b"], "title": HOSTILE}
    for name, value in github(project, "pull_request_target", **request).items():
        monkeypatch.setenv(name, value)
    submitter = trigger.read(project.path)
    for name, value in (submitter.variables() | {"GITHUB_EVENT_PATH": "absent"}).items():
        monkeypatch.setenv(name, value)
    assert (trigger.read(project.path), submitter.head) == (submitter, "def")
    damaged = project.rigrun("ci.attention", "--dry-run", env={"RIGRUN_TRIGGER": "[1]"})
    assert (damaged.code, "RIGRUN_TRIGGER is not" in damaged.output) == (2, True), damaged
