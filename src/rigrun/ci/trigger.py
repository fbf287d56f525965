"""What set this job off, as the CI service, plain variables and git tell it."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec

from rigrun.base import console, git
from rigrun.base.errors import MachineError, UsageError
from rigrun.ci import services
from rigrun.config.rules import canonical

_PASSED_ON = "RIGRUN_TRIGGER"


@dataclass(frozen=True, kw_only=True)
class Trigger(services.Facts):
    """The facts that a pipeline's rules are applied to. Events have their canonical names."""

    root: Path

    @property
    def known_base(self) -> str:
        """Empty for a new branch, which has only zeros before it."""
        return self.base if self.base.strip("0") else ""

    def is_among(self, events: Sequence[str]) -> bool:
        return self.event in map(canonical, events)

    def may_be_among(self, events: Sequence[str]) -> bool:
        """The event behind this one counts too, and one that is not known may be any."""
        if self.behind is None:
            return bool(events)
        return self.is_among(events) or self.behind in map(canonical, events)

    def variables(self) -> dict[str, str]:
        """For a cluster's job, which must apply the rules alike and may lack the event's file."""
        return {_PASSED_ON: json.dumps(asdict(self), default=str), **self.plain_variables()}

    def plain_variables(self) -> dict[str, str]:
        """Those by which a user gives the same request, commit and branch."""
        env = {"PR_ID": self.pr, "COMMIT_ID": self.commit, "BRANCH": self.branch}
        return {name: value for name, value in env.items() if value}

    @cached_property
    def changed(self) -> list[str] | None:
        """Paths from the top of the repository, or None if there is no telling."""
        why = "there is no base commit; --base names one"
        if self.known_base:
            # A push can also take commits away, which a diff from the merge base would not show.
            span = f"{self.base}{'..' if self.event == 'push' else '...'}{self.head}"
            # Without --no-renames, a file that was moved out of a listed folder would go unseen.
            diff = ("diff", "--name-only", "--no-renames", "--no-relative", "-z")
            try:
                names = git.ask(self.root, *diff, "--end-of-options", span, "--")
                return list(filter(None, names.split("\0")))
            except MachineError as error:
                why = str(error)
        console.say(f"the changed paths are unknown, so they rule nothing out: {why}", "yellow")
        return None


def read(root: Path, base: str | None = None) -> Trigger:
    """The service's facts, under those of plain variables and `base`."""
    get = os.environ.get
    if passed_on := get(_PASSED_ON):
        return Trigger(**asdict(_decode(passed_on)), root=root)
    told = services.read()
    if event := get("RIGRUN_EVENT"):
        told = replace(told, event=event, behind=services.behind(event))
    pr = get("PR_ID") or told.pr
    if told.event == "pull_request_target" and told.head == "HEAD":
        told = replace(told, head=f"refs/pull/{pr}/head")  # What is checked out is the base.
    told = replace(
        told,
        event=canonical(told.event),
        behind=told.behind and canonical(told.behind),
        pr=pr,
        commit=get("COMMIT_ID") or told.commit or git.ask_or_empty(root, "rev-parse", "HEAD"),
        branch=get("BRANCH") or told.branch,
        base=base or get("RIGRUN_BASE") or told.base,
    )
    title = get("RIGRUN_TITLE", told.title) or told.title
    labels = services.split_labels(get("RIGRUN_LABELS"))
    labels = told.labels if labels is None else (*labels, *(told.labels or ()))
    if told.behind is not None and "pull_request" not in (told.event, told.behind):
        title, labels = title or "", labels or ()  # There is no request that could have them.
    return Trigger(**asdict(replace(told, title=title, labels=labels)), root=root)


def _decode(passed_on: str) -> services.Facts:
    try:
        return msgspec.convert(json.loads(passed_on), services.Facts)
    except (ValueError, msgspec.ValidationError):
        raise UsageError(f"{_PASSED_ON} is not as rigrun sets it for a job; unset it") from None
