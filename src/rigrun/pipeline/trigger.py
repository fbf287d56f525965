"""What set this job off, as GitHub Actions, GitLab, plain variables and git tell it."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rigrun.base import commands, console
from rigrun.base.errors import MachineError
from rigrun.config.rules import EVENT_ALIASES


@dataclass(frozen=True)
class Trigger:
    """The event, pull request and commit that a pipeline's rules are applied to."""

    root: Path
    event: str = ""
    """Empty outside CI."""
    pr: str = ""
    commit: str = ""
    branch: str = ""
    title: str = ""
    labels: tuple[str, ...] = ()
    fork: bool = False
    """Whether the repository that runs the job is itself a fork."""
    base: str = ""

    def is_among(self, events: Iterable[str]) -> bool:
        return any(self.event == EVENT_ALIASES.get(event, event) for event in events)

    def variables(self) -> dict[str, str]:
        """For a cluster's job, which must apply the rules alike and may lack the event's file."""
        env = {
            "RIGRUN_EVENT": self.event,
            "RIGRUN_LABELS": ",".join(self.labels),
            "RIGRUN_TITLE": self.title,
            "RIGRUN_BASE": self.base,
            "PR_ID": self.pr,
            "COMMIT_ID": self.commit,
            "BRANCH": self.branch,
        }
        return {name: value for name, value in env.items() if value}

    @cached_property
    def changed(self) -> list[str] | None:
        """Paths from the top of the repository, or None if there is no telling."""
        why = "there is no base commit; --base names one"
        if self.base:
            # Without --no-renames, a file that was moved out of a listed folder would go unseen.
            diff = ("diff", "--name-only", "--no-renames", "--no-relative", "-z")
            try:
                names = _git(self.root, *diff, "--end-of-options", f"{self.base}...HEAD", "--")
                return list(filter(None, names.split("\0")))
            except MachineError as error:
                why = str(error)
        console.say(f"the changed paths are unknown, so they rule nothing out: {why}", "yellow")
        return None


def read(root: Path, base: str | None = None) -> Trigger:
    payload = _payload()
    request = _dig(payload, "pull_request")
    event = _first("RIGRUN_EVENT", "GITHUB_EVENT_NAME", "CI_PIPELINE_SOURCE")
    labels = _first("RIGRUN_LABELS", "CI_MERGE_REQUEST_LABELS").split(",")
    labels += [str(_dig(label, "name")) for label in _dig(request, "labels") or ()]
    target = _first("GITHUB_BASE_REF")
    bases = (
        base,
        _first("RIGRUN_BASE", "CI_MERGE_REQUEST_DIFF_BASE_SHA"),
        _dig(request, "base", "sha"),
        target and f"origin/{target}",
        _dig(payload, "merge_group", "base_sha"),
        event == "push" and (_dig(payload, "before") or _first("CI_COMMIT_BEFORE_SHA")),
    )
    commit = _first("COMMIT_ID") or _dig(request, "head", "sha")
    return Trigger(
        root,
        event=EVENT_ALIASES.get(event, event),
        pr=_first("PR_ID", "CI_MERGE_REQUEST_IID") or str(_dig(request, "number")),
        commit=str(commit or _first("GITHUB_SHA", "CI_COMMIT_SHA") or _head(root)),
        branch=_first("BRANCH", "GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"),
        title=_first("RIGRUN_TITLE", "CI_MERGE_REQUEST_TITLE") or str(_dig(request, "title")),
        labels=tuple(filter(None, map(str.strip, labels))),
        fork=_dig(payload, "repository", "fork") is True,
        base=str(next(filter(None, bases), "")),
    )


def _first(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _payload() -> object:
    if path := os.environ.get("GITHUB_EVENT_PATH"):
        with suppress(OSError, ValueError):
            return json.loads(Path(path).read_bytes())
    return None


def _dig(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return "" if data is None else data


def _head(root: Path) -> str:
    try:
        return _git(root, "rev-parse", "HEAD").strip()
    except MachineError:
        return ""


def _git(root: Path, *args: str) -> str:
    return commands.ask(["git", *args], timeout=120, cwd=root).stdout
