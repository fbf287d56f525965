"""pytest's options that ask it something, and run no test."""

from collections.abc import Sequence
from typing import Literal

from rigrun.config.schema import Suite

Subject = Literal["pytest", "collection", "set-up"]
"""What pytest must get as far as, to answer."""

_SUBJECTS: dict[Subject, tuple[str, ...]] = {
    "pytest": ("--help", "-h", "--version", "-V", "-VV", "--markers", "--cache-show"),
    "collection": ("--fixtures", "--funcargs", "--fixtures-per-test"),
    "set-up": ("--setup-plan", "--setupplan", "--setup-only", "--setuponly"),
}


def subject(suite: Suite, args: Sequence[str]) -> Subject | None:
    """None if these arguments ask the suite's runner no question of pytest's."""
    names = {word.partition("=")[0] for word in args if suite.pytest is not None}
    return next((key for key, options in _SUBJECTS.items() if names.intersection(options)), None)
