"""Read the runs that an output folder, a JUnit file or a glob stands for."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.gate import gather, search
from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.model.problem import Problem
from rigrun.model.run import Run
from rigrun.results import journal


def read(pattern: str) -> list[Run]:
    """A run for each cell, each flow, and each file of another tool's."""
    if not pattern.strip():
        raise UsageError("the path of the reports is empty; name an output folder or a JUnit file")
    runs = search.find(pattern)
    if not any(run.cases or run.header.run or _opens_as_junit(run) for run in runs):
        found = files.expand(pattern, Path())
        why = f"no report found at {pattern}" if found else f"{pattern} does not exist"
        why = runs[0].problems[0].text if runs else why
        raise UsageError(f"{why}; name an output folder or a JUnit file")
    cells, roots, others = gather.sort([_with_ids(run) for run in runs])
    return [*cells, *roots, *others]


def problems(run: Run) -> Sequence[Problem]:
    """What fails a run, other than its tests.

    Another tool's file may be only a part of a run, so it may well hold only skipped tests.
    """
    return judge(run, Policy()).summary.problems if run.header.run else run.problems


def release(version: str) -> str:
    """2.11 for 2.11.1+cu128, and "" for what is no version."""
    found = re.match(r"\d+\.\d+", version)
    return found[0] if found else ""


def _opens_as_junit(run: Run) -> bool:
    """Tells a report without cases, which is a result, from a file of another kind."""
    try:
        with Path(run.header.cell).open("rb") as file:
            return b"<testsuite" in file.read(1 << 16).replace(b"\0", b"")
    except OSError:
        return False


def _with_ids(run: Run) -> Run:
    """A JUnit file lacks the tests' ids and lines. The journal beside it has them."""
    path = Path(run.folder, journal.NAME)
    header = journal.header_of(path) if run.header.run else None
    if not header or (header.run, header.shard) != (run.header.run, run.header.shard):
        return run
    whole = journal.read(path)
    if len(whole.cases) != len(run.cases):
        return run
    # A journal of format 1 has no excuses.
    excuses = {case.key: case.excuse for case in run.cases if case.excuse}
    cases = [
        replace(case, excuse=excuses[case.key]) if case.bad and case.key in excuses else case
        for case in whole.cases
    ]
    return replace(run, cases=cases)
