"""The command that shows a failure, for each way in which it was brought about."""

import shlex
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rigrun.explain.failures import Failure
from rigrun.report import reproduce


def command(
    failure: Failure,
    *,
    tests: Sequence[str] = (),
    flags: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> str:
    """The cell's command for the failed test, or for `tests`, with more flags and variables."""
    overridden = [flag.partition("=")[0] for flag in flags]
    header = replace(failure.header, command=reproduce.without(failure.header.command, overridden))
    before, after = reproduce.around(header, env)
    case = replace(failure.case, rate=None) if "--repeat" in overridden else failure.case
    only = [f" --only={shlex.quote(test)}" for test in tests]
    chosen = only or [reproduce.selector(header, case)]
    return before and "".join([before, *chosen, *(f" {shlex.quote(f)}" for f in flags), after])
