"""One line of the doctor's findings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from rigrun.base.errors import RigrunError


@dataclass(frozen=True)
class Check:
    """One finding. A failure stops runs on this machine, and a warning limits or slows them."""

    state: Literal["ok", "warn", "FAIL"]
    found: str
    advice: str = ""


def guarded(checks: Iterator[Check], advice: str, about: str = "") -> Iterator[Check]:
    """An error on the way is a failed check too, and ends only these checks."""
    try:
        yield from checks
    except (RigrunError, OSError) as error:
        yield Check("FAIL", f"{about}{error}", advice)
