"""The shell command that runs one test again, as its cell ran it."""

import shlex
from collections.abc import Collection, Mapping, Sequence

from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.run import Run


def command(run: Run, case: Case) -> str:
    """Empty for another tool's report, which does not say how it was made."""
    before, after = of_cell(run)
    return before and before + selector(run.header, case) + after


def of_cell(run: Run) -> tuple[str, str]:
    """With the run's hash seed, since a failure may depend on the order of a set."""
    seed = run.described.hash_seed
    return around(run.header, {"PYTHONHASHSEED": seed} if seed else None)


def around(header: Header, env: Mapping[str, str] | None = None) -> tuple[str, str]:
    """The cell's command, cut where a `selector` goes: ahead of the runner's own arguments.

    Its reports go to a new temporary folder, so that the one which is being read stays.
    """
    words = header.command
    if not words:
        return "", ""
    cut = _end_of_flags(words)
    after = f" {shlex.join(words[cut:])}" if words[cut:] else ""
    variables = "".join(f"{name}={shlex.quote(value)} " for name, value in (env or {}).items())
    # The nodes of a cluster do not share /tmp.
    out = '--out="$(mktemp -d -p .)"' if "--slurm" in words[:cut] else '--out="$(mktemp -d)"'
    return f"cd {shlex.quote(header.cwd)} && {variables}{shlex.join(words[:cut])} {out}", after


def without(words: Sequence[str], flags: Collection[str]) -> tuple[str, ...]:
    """A header's command, less these flags and their values. None may be given twice."""
    cut = _end_of_flags(words)
    pairs = zip(("", *words), words[:cut], strict=False)
    return (*(word for last, word in pairs if not {last, word} & {*flags}), *words[cut:])


def _end_of_flags(words: Sequence[str]) -> int:
    return words.index("--") if "--" in words else len(words)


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
