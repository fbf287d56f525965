"""What GitHub Actions, Buildkite and GitLab tell a job about why it runs."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rigrun.base import console, text
from rigrun.config.decode import dig

_BEHIND = {
    "merge_group": "pull_request",
    **dict.fromkeys(("workflow_run", "parent_pipeline", "pipeline", "trigger_job")),
}


@dataclass(frozen=True)
class Facts:
    """What a service has said. It has not said what is empty, or None."""

    event: str = ""
    """In the service's own word. Empty outside CI."""
    behind: str | None = ""
    """The event that this one follows from, such as a merge queue's pull request.

    Empty if there is no such event, and None if the service does not say which it was.
    """
    pr: str = ""
    commit: str = ""
    branch: str = ""
    title: str | None = None
    labels: tuple[str, ...] | None = None
    fork: bool | None = None
    """Whether the repository that runs the job is itself a fork."""
    base: str = ""
    head: str = "HEAD"
    """The commit whose changes from `base` count. It need not be the one that is checked out."""
    target: str = ""
    """The branch that a pull request, or a merge queue, is to be merged into."""
    default_branch: str = ""


def read() -> Facts:
    told = (service() for service in (_buildkite, _github, _gitlab))
    return next((facts for facts in told if facts != Facts()), Facts())


def behind(event: str) -> str | None:
    """`Facts.behind`, as far as an event's name tells it."""
    return _BEHIND.get(event, "")


def split_labels(listed: str | None) -> tuple[str, ...] | None:
    return None if listed is None else tuple(filter(None, map(str.strip, listed.split(","))))


def _github() -> Facts:
    event, payload = _get("GITHUB_EVENT_NAME"), _github_payload()
    request, queue = dig(payload, "pull_request"), dig(payload, "merge_group")
    commented = dig(payload, "issue", "pull_request")
    cause = "pull_request" if commented else _word(payload, "workflow_run", "event")
    if event == "push":
        base, head = _word(payload, "before"), _word(payload, "after")
    elif queue:
        base, head = _word(queue, "base_sha"), _word(queue, "head_sha")
    else:
        base = _word(request, "base", "sha") or _remote(_get("GITHUB_BASE_REF"))
        head = _word(request, "head", "sha")
    listed = dig(request, "labels") or []
    labels = tuple(_word(label, "name") for label in listed) if isinstance(listed, list) else None
    return Facts(
        event,
        cause or behind(event),
        pr=_word(request, "number"),
        commit=_word(request, "head", "sha") or _get("GITHUB_SHA"),
        branch=_get("GITHUB_HEAD_REF") or _get("GITHUB_REF_NAME"),
        title=_word(request, "title") if request else None,
        labels=labels if request else None,
        fork=dig(payload, "repository", "fork"),
        base=base,
        head=head or "HEAD",
        target=_get("GITHUB_BASE_REF")
        or _word(request, "base", "ref")
        or _word(queue, "base_ref").removeprefix("refs/heads/"),
        default_branch=_word(payload, "repository", "default_branch"),
    )


def _github_payload() -> object:
    if path := _get("GITHUB_EVENT_PATH"):
        with suppress(OSError, ValueError):
            return json.loads(Path(path).read_bytes())
    return None


def _gitlab() -> Facts:
    event, number = _get("CI_PIPELINE_SOURCE"), _get("CI_MERGE_REQUEST_IID")
    title = os.environ.get("CI_MERGE_REQUEST_TITLE")
    # A request that has no labels lacks their variable, as does a job that was told nothing of it.
    told = event == "merge_request_event" or title is not None
    before = _get("CI_COMMIT_BEFORE_SHA") if event == "push" else ""
    return Facts(
        event,
        "pull_request" if number else behind(event),
        pr=number,
        commit=_get("CI_COMMIT_SHA"),
        branch=_get("CI_COMMIT_REF_NAME"),
        title=title,
        labels=split_labels(os.environ.get("CI_MERGE_REQUEST_LABELS", "" if told else None)),
        base=_get("CI_MERGE_REQUEST_DIFF_BASE_SHA") or before,
        # Only set where a trial merge is checked out, which has the target's changes too.
        head=_get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or "HEAD",
        target=_get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
        or _get("CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME"),
        default_branch=_get("CI_DEFAULT_BRANCH"),
    )


def _buildkite() -> Facts:
    """It names no title, and no base for a push."""
    if not console.on_buildkite():
        return Facts()
    source, number = _get("BUILDKITE_SOURCE"), _get("BUILDKITE_PULL_REQUEST").replace("false", "")
    branch, base, labels = _get("BUILDKITE_BRANCH"), _get("BUILDKITE_MERGE_QUEUE_BASE_COMMIT"), None
    target = _get("BUILDKITE_PULL_REQUEST_BASE_BRANCH") if number else ""
    # Unless a pipeline is set up for merge queues, it takes a queue's branch for any other.
    if base or branch.startswith("gh-readonly-queue/"):
        event = "merge_group"
    elif number:
        event, labels = "pull_request", os.environ.get("BUILDKITE_PULL_REQUEST_LABELS")
        base = _get("BUILDKITE_GIT_DIFF_BASE") or _remote(target)
    elif source == "webhook":
        event = _get("BUILDKITE_GITHUB_EVENT") or "push"
    else:
        event = source
    commit = _get("BUILDKITE_COMMIT")
    return Facts(
        event,
        behind(event),
        pr=number,
        commit="" if commit == "HEAD" else commit,
        branch=branch,
        labels=split_labels(labels),
        base=base,
        target=target or _get("BUILDKITE_MERGE_QUEUE_BASE_BRANCH"),
        default_branch=_get("BUILDKITE_PIPELINE_DEFAULT_BRANCH"),
    )


def _get(name: str) -> str:
    return os.environ.get(name, "")


def _remote(branch: str) -> str:
    return branch and f"origin/{branch}"


def _word(data: Any, *keys: str) -> str:
    """JSON can hold a NUL or half a surrogate pair, which no argument or variable can."""
    return text.clean(str(dig(data, *keys) or ""))
