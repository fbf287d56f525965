"""Gate reports that lie on disk: join their shards, and judge them together."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import text
from rigrun.gate import expected, shards
from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.gate.search import find
from rigrun.gate.summary import Report, combine
from rigrun.model.events import Header
from rigrun.model.problem import Problem, decisive
from rigrun.model.run import Run


def gate(
    pattern: str,
    policy: Policy,
    foreign: Header,
    out: Path | None = None,
    expect: Sequence[expected.Job] = (),
) -> Report:
    """Judge a file, a folder or a glob.

    `foreign` stands for the cell that other tools' files came from, and has the limits on counts.
    `out` is where the caller will write the merged report. `expect` are the jobs that must each
    have left a report.
    """
    runs = find(pattern, out) or [Run(foreign, problems=[Problem(f"no report found at {pattern}")])]
    cells, roots, others = sort(runs)
    cells += expected.absent(expect, cells)
    if others:
        cells.append(shards.concatenate(replace(foreign, min_tests=0), others))
    parts = [judge(run, policy) for run in (*cells, *roots)]

    executed = sum(part.executed for part in parts)
    if executed < foreign.min_tests and (executed or not any(part.cause for part in parts)):
        too_few = (
            f"only {text.plural(executed, 'test')} ran, and --min-tests is {foreign.min_tests}"
        )
        header = Header(foreign.cell, run=uuid.uuid4().hex, root=True)
        parts.append(judge(Run(header, problems=[Problem(too_few)]), policy))
    return Report.of(parts[0]) if len(parts) == 1 else combine(foreign.cell, parts)


def sort(runs: Sequence[Run]) -> tuple[list[Run], list[Run], list[Run]]:
    """The cells with their shards joined, the flows' own runs, and other tools' files."""
    own = [run for run in runs if run.header.run]
    roots = [_with_its_parts(run, own) for run in own if run.header.root]
    cause = decisive(problem for root in roots for problem in root.problems)
    cells = shards.join([run for run in own if not run.header.root], cause)
    commands = [run for run in own if run.header.runner == "command"]
    others = [r for r in runs if not (r.header.run or any(_holds(c, r) for c in commands))]
    return cells, roots, [run for run in others if not _is_a_copy(run, others)]


def _with_its_parts(root: Run, runs: Sequence[Run]) -> Run:
    """A flow's own record holds no test, so it is no pass without those of its cells."""
    if not (absent := set(root.parts) - {run.header.run for run in runs}) or root.problems:
        return root
    return replace(
        root, problems=[Problem(f"the reports of {len(absent)} of its cells are missing")]
    )


def _holds(command: Run, other: Run) -> bool:
    """Whether `other` is the report that a command left in its cell's folder."""
    beside = Path(command.folder).resolve() in Path(other.header.cell).resolve().parents
    theirs = {case.key for case in other.cases}
    return beside and bool(theirs) and theirs <= {case.key for case in command.cases}


def _is_a_copy(run: Run, runs: Sequence[Run]) -> bool:
    """Whether it is what an earlier gate wrote of other tools' files, which are here themselves."""
    if run.regressions is None:
        return False
    originals = (other for other in runs if other.regressions is None)
    keys = {case.key for other in originals for case in other.cases}
    return bool(keys) and all(case.key in keys for case in run.cases)
