"""The placeholders that a pipeline's trigger fills, and those in an upload's address."""

import re
from collections.abc import Mapping

from rigrun.base.errors import UsageError, unknown
from rigrun.ci.trigger import Trigger
from rigrun.config.placeholders import PLACEHOLDER

_FACTS = ("pr", "commit", "branch")


def facts(trigger: Trigger) -> dict[str, str]:
    return {name: getattr(trigger, name) for name in _FACTS}


def of_trigger(trigger: Trigger) -> dict[str, str]:
    return {name: value or "none" for name, value in facts(trigger).items()}


def fill_address(address: str, values: Mapping[str, str]) -> str:
    """Fill an upload's address, in which a value is one harmless path segment."""
    for name in PLACEHOLDER.findall(address):
        if name not in values:
            raise UsageError(f"{address}: {unknown('placeholder', name, values)}")

    def segment(match: re.Match[str]) -> str:
        value = values[match[1]]
        # One that opens the address stands for all or part of the destination itself.
        whole = not match.start() and match[1] not in _FACTS
        return value if whole else re.sub(r"[^\w.,+-]|^\.+$", "_", value)

    return PLACEHOLDER.sub(segment, address)
