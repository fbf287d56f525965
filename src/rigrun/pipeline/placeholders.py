"""The placeholders that a pipeline's trigger fills, and those in an upload's address."""

import re
from collections.abc import Mapping

from rigrun.base.errors import UsageError, unknown
from rigrun.ci.trigger import Trigger
from rigrun.config.placeholders import PLACEHOLDER


def of_trigger(trigger: Trigger) -> dict[str, str]:
    known = {"pr": trigger.pr, "commit": trigger.commit, "branch": trigger.branch}
    return {name: value or "none" for name, value in known.items()}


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
