"""Gate reports that lie on disk: find them, count each once, and judge them together."""

import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import files, text
from rigrun.base.errors import UsageError
from rigrun.gate import shards
from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.gate.summary import Report, combine
from rigrun.model.events import Header
from rigrun.model.problem import Problem, decisive
from rigrun.model.run import Run
from rigrun.results import journal, junit_in

_JUNIT = "junit.xml"


def gate(pattern: str, policy: Policy, foreign: Header, out: Path | None = None) -> Report:
    """Judge a file, a folder or a glob.

    `foreign` stands for the cell that other tools' files came from, and has the limits on counts.
    `out` is where the caller will write the merged report.
    """
    runs = find(pattern, out) or [Run(foreign, problems=[Problem(f"no report found at {pattern}")])]
    own = [run for run in runs if run.header.run]
    roots = [_with_its_parts(run, own) for run in own if run.header.root]
    cause = decisive(problem for root in roots for problem in root.problems)
    cells = shards.join([run for run in own if not run.header.root], cause)
    commands = [run for run in own if run.header.runner == "command"]
    if others := [r for r in runs if not (r.header.run or any(_holds(c, r) for c in commands))]:
        cells.append(shards.concatenate(replace(foreign, min_tests=0), others))
    parts = [judge(run, policy) for run in (*cells, *roots)]

    executed = sum(part.summary.executed for part in parts)
    if 0 < executed < foreign.min_tests:
        too_few = (
            f"only {text.plural(executed, 'test')} ran, and --min-tests is {foreign.min_tests}"
        )
        header = Header(foreign.cell, run=uuid.uuid4().hex, root=True)
        parts.append(judge(Run(header, problems=[Problem(too_few)]), policy))
    return Report.of(parts[0]) if len(parts) == 1 else combine(foreign.cell, parts)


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


def find(pattern: str, out: Path | None = None) -> list[Run]:
    """Each run once, although a flow's merged report repeats those of its cells."""
    runs, seen, paths = [], set(), _paths(pattern)
    for path, named in paths:
        if out and path.resolve() == (out / _JUNIT).resolve():
            if len(paths) > 1 and journal.has_summary(out) and not (out / journal.NAME).exists():
                continue  # It is what the last gate wrote there.
            raise UsageError(f"--out would overwrite {path}, which is being judged")
        for run in _read(path, named):
            if not run.header.run or run.header.run not in seen:
                seen.add(run.header.run)
                runs.append(run)
    replaced = {shard for run in runs for shard in run.replaces}
    return [run for run in runs if run.header.run not in replaced]


def _read(path: Path, named: bool) -> Iterator[Run]:
    if path.name != journal.NAME:
        yield from junit_in.read(path, must_be_junit=named)
    elif (run := journal.read(path)).header.root and path.with_name(_JUNIT).exists():
        yield from junit_in.read(path.with_name(_JUNIT))  # It has the cells too.
    else:
        yield run


def _paths(pattern: str) -> list[tuple[Path, bool]]:
    """Files, and whether each was named outright rather than found in a folder.

    Of several copies of a run, the first counts. So those that a run wrote itself come before
    those that a gate wrote, and a cell's own before its flow's.
    """
    found: dict[Path, tuple[Path, bool]] = {}
    for match in files.expand(pattern, Path()):
        if not match.is_dir():
            found[match.resolve()] = match, True
            continue
        # The journal speaks for a run that was killed before it wrote its report.
        journals = (p for p in match.rglob(journal.NAME) if not p.with_name(_JUNIT).exists())
        for path in (*match.rglob("*.[xX][mM][lL]"), *journals):
            if path.is_file():
                found.setdefault(path.resolve(), (path, False))

    def order(entry: tuple[Path, bool]) -> tuple[bool, int, Path]:
        path = entry[0]
        return not path.with_name(journal.NAME).exists(), -len(path.parts), path

    return sorted(found.values(), key=order)
