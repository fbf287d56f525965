"""The placeholders that a pipeline's trigger fills, and those in an upload's address."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rigrun.base.errors import UsageError, unknown
from rigrun.ci.trigger import Trigger
from rigrun.config.pipelines import Pipeline
from rigrun.config.placeholders import PLACEHOLDER
from rigrun.config.schema import Suite

_VARIABLES = {"pr": "PR_ID", "commit": "COMMIT_ID", "branch": "BRANCH"}


def facts(trigger: Trigger) -> dict[str, str]:
    return {name: getattr(trigger, name) for name in _VARIABLES}


def of_trigger(trigger: Trigger) -> dict[str, str]:
    return {name: value or "none" for name, value in facts(trigger).items()}


def told(trigger: Trigger, pipeline: Pipeline, suites: Sequence[Suite]) -> tuple[str, ...]:
    """As `NAME=VALUE`, the facts that the container, the set-up or the suites make use of."""
    text = repr((replace(pipeline, upload="", teardown=(), explain=False), suites))
    return tuple(
        f"{_VARIABLES[name]}={value}"
        for name, value in facts(trigger).items()
        if value and (f"{{{name}}}" in text or f"RIGRUN_{name.upper()}" in text)
    )


def fill_address(address: str, values: Mapping[str, str]) -> str:
    """Fill an upload's address, in which a value is one harmless path segment."""
    for name in PLACEHOLDER.findall(address):
        if name not in values:
            raise UsageError(f"{address}: {unknown('placeholder', name, values)}")

    def segment(match: re.Match[str]) -> str:
        value = values[match[1]]
        # One that opens the address stands for all or part of the destination itself.
        whole = not match.start() and match[1] not in ("pr", "commit", "branch")
        return value if whole else re.sub(r"[^\w.,+-]|^\.+$", "_", value)

    return PLACEHOLDER.sub(segment, address)
