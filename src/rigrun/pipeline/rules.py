"""Decide from a pipeline's rules whether it runs. A rule that cannot be checked skips nothing."""

import os
from collections.abc import Iterator

from rigrun.base import globs, text
from rigrun.ci.trigger import Trigger
from rigrun.config.pipelines import Pipeline
from rigrun.config.rules import Rules


def why_skipped(pipeline: Pipeline, trigger: Trigger) -> str:
    """The first `skip` rule that holds, or why no `when` rule does, or ""."""
    skip = pipeline.skip
    if reason := next(_reasons(skip, trigger), ""):
        return reason
    changed = trigger.changed if skip.paths else None
    if changed and all(globs.in_filter(path, skip.paths) for path in changed):
        return f"only paths in skip.paths changed: {text.sample(changed)}"
    return why_not_selected(pipeline.when, trigger)


def why_not_selected(when: Rules, trigger: Trigger) -> str:
    """Why no `when` rule holds, or "". Someone who runs a pipeline by hand has selected it."""
    by_hand = trigger.event in ("", "workflow_dispatch") and not trigger.base
    if when == Rules() or by_hand or any(_reasons(when, trigger)) or _may_hold(when, trigger):
        return ""
    changed = trigger.changed if when.paths else []
    if changed is None or any(globs.in_filter(path, when.paths) for path in changed):
        return ""
    return f"no `when` rule holds ({describe(when)})"


def _reasons(rules: Rules, trigger: Trigger) -> Iterator[str]:
    """Those of the rules that are known to hold, other than `paths`."""
    labels, title = trigger.labels or (), trigger.title or ""
    yield from (f"the label {label!r} is set" for label in labels if label in rules.labels)
    yield from (f"the title holds {words!r}" for words in rules.titles if words in title)
    if trigger.is_among(rules.events):
        yield f"the event is {trigger.event}"
    if trigger.fork and trigger.is_among(rules.fork_events):
        yield f"the event is {trigger.event}, in a fork"
    for name, value in rules.env.items():
        if os.environ.get(name) == str(value):
            yield f"{name} is {value}"


def _may_hold(rules: Rules, trigger: Trigger) -> bool:
    """Whether a rule turns on something that the CI service has not told this job."""
    return bool(
        (rules.labels and trigger.labels is None)
        or (rules.titles and trigger.title is None)
        or trigger.may_be_among(rules.events)
        or (trigger.fork is not False and trigger.may_be_among(rules.fork_events))
    )


def describe(rules: Rules) -> str:
    lists = {key: list(getattr(rules, key)) for key in rules.__struct_fields__}
    lists["env"] = [f"{name}={value}" for name, value in rules.env.items()]
    return "; ".join(f"{key}: {', '.join(items)}" for key, items in lists.items() if items)
