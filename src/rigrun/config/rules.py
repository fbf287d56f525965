"""The keys of a `when` or `skip` table. docs/pipelines.md describes each."""

from rigrun.base.errors import unknown
from rigrun.config.values import Record, Values, Words

_ALIASES = {
    "merge_request_event": "pull_request",
    "external_pull_request_event": "pull_request",
    "pull_request_target": "pull_request",
    "web": "workflow_dispatch",
    "ui": "workflow_dispatch",
}
"""Other names for an event. A rule treats each as the event that it maps to."""

_GITHUB_EVENTS = """
    branch_protection_rule check_run check_suite create delete deployment deployment_status
    discussion discussion_comment dynamic fork gollum image_version issue_comment issues label
    merge_group milestone page_build project project_card project_column public pull_request
    pull_request_review pull_request_review_comment push registry_package release
    repository_dispatch schedule status watch workflow_call workflow_dispatch workflow_run
"""
_GITLAB_EVENTS = """
    api chat container_registry_push duo_workflow external ondemand_dast_scan
    ondemand_dast_validation parent_pipeline pipeline pipeline_execution_policy_schedule
    security_orchestration_policy trigger webide
"""
_BUILDKITE_EVENTS = "trigger_job"
_EVENTS = {*_ALIASES, *f"{_GITHUB_EVENTS} {_GITLAB_EVENTS} {_BUILDKITE_EVENTS}".split()}


def canonical(event: str) -> str:
    return _ALIASES.get(event, event)


class Rules(Record, frozen=True):
    """A `when` or `skip` table. It holds if any one of its entries does."""

    paths: Words = ()
    labels: Words = ()
    titles: Words = ()
    events: Words = ()
    fork_events: Words = ()
    env: Values = {}

    def __post_init__(self) -> None:
        if wrong := [event for event in (*self.events, *self.fork_events) if event not in _EVENTS]:
            raise ValueError(unknown("event", wrong[0], _EVENTS))
