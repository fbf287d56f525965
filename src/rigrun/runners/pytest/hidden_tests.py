"""Join what a suite collects with one device in sight, and what it collects with all."""

from collections.abc import Sequence

from msgspec.structs import replace

from rigrun.model.case import Case, Test, scopes


def merge(
    narrow: Sequence[Test], uncollected: Sequence[Case], wide: Sequence[Test], devices: int
) -> tuple[list[Test], list[Case]]:
    """A test that only one of the collections has must run with the devices that that one saw.

    A file that skips or fails as a whole with one device, and has tests with more, is those tests.
    """
    ours, theirs = {test.id for test in narrow}, {test.id for test in wide}
    kept = [t if t.id in theirs or t.devices else replace(t, devices=1) for t in narrow]
    added = [replace(test, devices=devices) for test in wide if test.id not in ours]
    found = {scope for test in added for scope in scopes(test.id)}
    return [*kept, *added], [case for case in uncollected if case.id not in found]
