"""Find the reports that a path or a glob stands for, and read each run in them once."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.model.events import RUN_FORMAT
from rigrun.model.run import Run
from rigrun.results import journal, junit_in

_JUNIT = "junit.xml"


def find(pattern: str, out: Path | None = None) -> list[Run]:
    """Each run once, although a flow's merged report repeats those of its cells.

    A journal speaks for a run that no report does, which is one that was killed or is still going.
    """
    runs: list[Run] = []
    seen: set[str] = set()
    paths = _paths(pattern)
    for path, named in paths:
        if out and path.resolve() == (out / _JUNIT).resolve():
            if len(paths) > 1 and journal.has_summary(out) and not (out / journal.NAME).exists():
                continue  # It is what the last gate wrote there.
            raise UsageError(f"--out would overwrite {path}, which is being judged")
        if path.name != journal.NAME:
            found = junit_in.read(path, must_be_junit=named)
        else:
            found = [] if _is_reported(path, seen, named) else [journal.read(path)]
        for run in found:
            if not run.header.run or run.header.run not in seen:
                seen.add(run.header.run)
                runs.append(run)
    if not Path(pattern).exists():
        runs += _failed_flows_above(runs, seen)
    replaced = {shard for run in runs for shard in run.replaces}
    unfinished = [run for run in runs if run.header.root and run.cases]
    return [
        run
        for run in runs
        if run.header.run not in replaced and not any(_is_stale(run, f) for f in unfinished)
    ]


def _is_stale(run: Run, flow: Run) -> bool:
    """An earlier command's cell must not stand in for one that `flow` did not get to replace."""
    inside = Path(run.folder).resolve().parent == Path(flow.folder).resolve()
    return inside and run.is_from_before(flow)


def _paths(pattern: str) -> list[tuple[Path, bool]]:
    """Files, and whether each was named outright rather than found in a folder.

    Of several copies of a run, the first counts. So reports come before journals, those that a
    run wrote itself before those that a gate wrote, and a cell's own before its flow's.
    """
    found: dict[Path, tuple[Path, bool]] = {}
    for path, named in _matches(pattern):
        if named or path.is_file():
            found.setdefault(path.resolve(), (path, named))

    def order(entry: tuple[Path, bool]) -> tuple[bool, bool, int, Path]:
        path = entry[0]
        by_a_gate = not path.with_name(journal.NAME).exists()
        return path.name == journal.NAME, by_a_gate, -len(path.parts), path

    return sorted(found.values(), key=order)


def _matches(pattern: str) -> Iterator[tuple[Path, bool]]:
    for match in files.expand(pattern, Path()):
        if match.is_dir():
            inside = (*match.rglob("*.[xX][mM][lL]"), *match.rglob(journal.NAME))
            yield from ((path, False) for path in inside)
            continue
        yield match, True
        if match.name == journal.NAME and (header := journal.header_of(match)) and header.root:
            yield match.with_name(_JUNIT), False  # It has the flow's cells too.
    glob = Path(pattern)
    if not glob.exists() and fnmatchcase(_JUNIT, glob.name):
        # The glob would have matched a killed run's report, had that been written.
        yield from ((p, False) for p in files.expand(str(glob.with_name(journal.NAME)), Path()))


def _is_reported(path: Path, seen: set[str], named: bool) -> bool:
    """Whether a JUnit file speaks for this journal."""
    header = journal.header_of(path)
    if header and header.run in seen:
        return True
    # In format 1, a pipeline's report does not name the journal that lies beside it.
    current = header is not None and header.format >= RUN_FORMAT
    return not (current or named) and path.with_name(_JUNIT).exists()


def _failed_flows_above(runs: list[Run], seen: set[str]) -> list[Run]:
    """A glob that matches only the cells of a flow must not hide that the flow went wrong."""
    flows = []
    for path in sorted({Path(run.folder).resolve().parent / journal.NAME for run in runs}):
        if (header := journal.header_of(path)) and header.root and header.run not in seen:
            flow = journal.read(path)
            if flow.problems and any(run.header.flow == header.run for run in runs):
                flows.append(flow)
    return flows
