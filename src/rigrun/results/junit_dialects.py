"""What ctest's and gtest's reports mean, where they use JUnit's words for something else."""

from collections.abc import Mapping

_EPOCH = ("1970-01-01T", "1969-12-31T")  # gtest writes local time.
# ctest counts these as skipped, and every other reason for "notrun" as a failure.
_CTEST_SKIPS = ("SKIP_", "Disabled")
_CTEST_HINTS = {"Missing Configuration": "; give ctest one, as in `-C Release`"}


def never_started(attributes: Mapping[str, str]) -> bool:
    """Whether gtest meant to run a test and did not, which shows only in its start time."""
    selected = attributes.get("status") == "run" and "result" in attributes
    return selected and attributes.get("timestamp", "").startswith(_EPOCH)


def why_not_run(attributes: Mapping[str, str], message: str) -> str:
    """For a `<testcase>` with a `<skipped>` that is no skip, the reason. Otherwise ""."""
    if never_started(attributes):
        return "not run: a set-up failed or skipped it, or --gtest_fail_fast stopped the binary"
    from_ctest = attributes.get("classname") == attributes.get("name") and message
    if from_ctest and attributes.get("status") == "notrun" and not message.startswith(_CTEST_SKIPS):
        return f"not run: {message}{_CTEST_HINTS.get(message, '')}"
    return ""
