"""Put values into `{name}` placeholders. A value is never read again as a placeholder."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from rigrun.base.errors import UsageError, unknown
from rigrun.config.pipelines import Step
from rigrun.pipeline.trigger import Trigger

T = TypeVar("T")

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


def of_trigger(trigger: Trigger) -> dict[str, str]:
    known = {"pr": trigger.pr, "commit": trigger.commit, "branch": trigger.branch}
    return {name: value or "none" for name, value in known.items()}


def fill(value: T, values: Mapping[str, str]) -> T:
    """Fill every string in a record, table or list. Other braces stay as they are."""
    filled: Any = value
    if isinstance(value, str):
        filled = _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), value)
    elif isinstance(value, tuple):
        filled = tuple(fill(item, values) for item in value)
    elif isinstance(value, dict):
        filled = {key: fill(item, values) for key, item in value.items()}
    elif isinstance(value, Struct):
        fields = fill(asdict(value), values)
        if isinstance(value, Step) and isinstance(value.run, str):
            del fields["run"]  # In a script, a branch's name would become shell syntax.
        filled = replace(value, **fields)
    return cast(T, filled)


def fill_address(address: str, values: Mapping[str, str]) -> str:
    """Fill an upload's address, in which a value is one harmless path segment."""
    for name in _PLACEHOLDER.findall(address):
        if name not in values:
            raise UsageError(f"{address}: {unknown('placeholder', name, values)}")

    def segment(match: re.Match[str]) -> str:
        value = values[match[1]]
        # One that opens the address stands for all or part of the destination itself.
        whole = not match.start() and match[1] not in ("pr", "commit", "branch")
        return value if whole else re.sub(r"[^\w.,+-]|^\.+$", "_", value)

    return _PLACEHOLDER.sub(segment, address)
