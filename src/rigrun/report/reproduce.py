"""The shell command that runs one test again, as its cell ran it."""

import shlex
from collections.abc import Mapping

from rigrun.model.case import Case
from rigrun.model.events import Header


def command(header: Header, case: Case) -> str:
    """Empty for another tool's report, which does not say how it was made."""
    before, after = around(header)
    return before and before + selector(header, case) + after


def around(header: Header, env: Mapping[str, str] | None = None) -> tuple[str, str]:
    """The cell's command, cut where a `selector` goes: ahead of the runner's own arguments."""
    words = header.command
    if not words:
        return "", ""
    cut = words.index("--") if "--" in words else len(words)
    after = f" {shlex.join(words[cut:])}" if words[cut:] else ""
    variables = "".join(f"{name}={shlex.quote(value)} " for name, value in (env or {}).items())
    return f"cd {shlex.quote(header.cwd)} && {variables}{shlex.join(words[:cut])}", after


def selector(header: Header, case: Case) -> str:
    """The flag that picks this case, or "" if only the whole cell can bring it about.

    A pytest id would not do: pytest adds it to the suite's own paths, and `-k` matches substrings.
    A test that failed only some of its runs is repeated again.
    """
    rate = case.rate
    often = f" --repeat {rate.runs}" if rate and 0 < rate.failed < rate.runs else ""
    if header.runner == "command" or case.phase in ("start-up", "exit"):
        return often
    return f" --only={shlex.quote(case.id)}{often}"
