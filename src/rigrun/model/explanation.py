"""Why a test failed, as explained.json holds it. docs/explain.md describes each key."""

from typing import Literal

import msgspec

from rigrun.config.decode import FORMAT

Cause = Literal[
    "broken", "flaky", "polluted", "crowded", "device", "kernel", "commit", "torch", "unknown"
]


class Explanation(msgspec.Struct, frozen=True):
    """The cause of one failure, or of the first of many that are alike."""

    test: str
    cause: Cause = "unknown"
    culprit: str = ""
    command: str = ""
    """For a shell. It shows the failure."""
    evidence: tuple[str, ...] = ()
    """What the trials showed, a sentence each."""
    rate: float | None = None
    interval: tuple[float, float] | None = None
    """These two are for a flaky test: how often it fails, from 0 to 1."""
    cell: str = ""
    run: str = ""
    """The id of the cell's run."""
    message: str = ""
    alike: tuple[str, ...] = ()
    """Other tests that failed in the same way, and were not tried."""


class Explained(msgspec.Struct, frozen=True, kw_only=True):
    """explained.json."""

    format: int = FORMAT
    failures: tuple[Explanation, ...]
