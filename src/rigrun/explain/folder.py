"""Find the cells of an output folder, and read what their journals say of how they ran."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from rigrun.base.errors import UsageError
from rigrun.model.case import Case
from rigrun.model.events import RUN_FORMAT, Attempted, Described, Event, Header, Origin, Requested
from rigrun.model.run import Run
from rigrun.results import journal, junit_in

E = TypeVar("E")


@dataclass(frozen=True, eq=False)
class Recorded:
    """One cell's run, or one shard's, as its journal has it."""

    run: Run
    flow: Header | None
    """Of the flow that it was part of, if that is still there."""

    @cached_property
    def _events(self) -> list[Event | None]:
        """A `Run` has neither the order of the cases nor how the cell was asked for."""
        return journal.events(Path(self.run.folder, journal.NAME))

    def _all(self, kind: type[E]) -> list[E]:
        return [event for event in self._events if isinstance(event, kind)]

    @cached_property
    def attempts(self) -> Sequence[Case]:
        """Every run of a test, with a verdict or not, in the order in which they ended."""
        cases = (e.case if isinstance(e, Attempted) else e for e in self._events)
        return [case for case in cases if isinstance(case, Case) and case.start]

    @cached_property
    def hash_seed(self) -> str:
        return next((e.hash_seed for e in reversed(self._all(Described)) if e.hash_seed), "")

    @property
    def revision(self) -> str:
        return next((origin.revision for origin in self._all(Origin)), "")

    @property
    def added_args(self) -> tuple[str, ...]:
        """What the runner asked to be given next time, such as a seed."""
        return tuple(word for described in self._all(Described) for word in described.args)

    @cached_property
    def requested(self) -> Requested:
        recorded = self._all(Requested)
        return recorded[-1] if recorded else self._presumed()

    def _presumed(self) -> Requested:
        """An earlier rigrun kept only the command, and of a pipeline only the name."""
        header = journal.header_of(Path(self.run.folder, journal.NAME)) or self.run.header
        plain = header.command[1:2] == ("pytest",)
        words = header.command[2 if plain else 3 :]
        cut = words.index("--") if "--" in words else len(words)
        flags = [word for word in words[:cut] if word != "--slurm"]
        if self.flow and self.flow.cell.startswith("ci."):
            # The pipeline adds its scope's arguments again, and may make the interpreter.
            pipeline = self.flow.cell.removeprefix("ci.")
            return Requested(("--ut=all", "--variant=all"), header.suite, pipeline=pipeline)
        return Requested((*flags, *words[cut:]), "" if plain else header.suite)


def journals(out: Path) -> list[Path]:
    """Those at or below `out`, from the top down."""
    if not out.is_dir():
        why = "is not a folder" if out.exists() else "does not exist"
        raise UsageError(f"{out} {why}; name the folder that a run has written its reports to")
    if not (found := list(filter(journal.header_of, out.rglob(journal.NAME)))):
        raise UsageError(
            f"{out} has no {journal.NAME} that can be read; name the folder that a run of rigrun"
            " has written its reports to"
        )
    return sorted(found, key=lambda path: (len(path.parts), path))


def cells(paths: Sequence[Path]) -> list[Recorded]:
    """Each run once. Left out are cells that an earlier command left in a flow's folder."""
    runs: dict[Path, Run] = {}
    for path in paths:
        above = [runs[folder] for folder in path.parent.parents if folder in runs]
        # Within a cell's folder, a journal is that of a rigrun which a test has started.
        if all(run.header.root for run in above):
            run = _read(path)
            if not (above and run.is_from_before(above[0])):
                runs[path.parent] = run
    once = {run.header.run: run for run in runs.values() if not run.header.root}
    return [Recorded(run, _flow_of(run)) for run in once.values()]


def _read(path: Path) -> Run:
    run, header = journal.read(path), journal.header_of(path)
    if header and header.format == RUN_FORMAT:
        return run
    # In format 1, a flow is known by having no suite, and only junit.xml has the excuses.
    junit = path.with_name("junit.xml")
    judged = junit_in.read(junit) if run.header.suite and junit.is_file() else []
    excuses = {case.key: case.excuse for each in judged for case in each.cases}
    cases = [replace(case, excuse=excuses.get(case.key)) for case in run.cases]
    return replace(run, header=replace(run.header, root=not run.header.suite), cases=cases)


def _flow_of(run: Run) -> Header | None:
    above = journal.header_of(Path(run.folder).parent / journal.NAME)
    if not (above and above.started <= run.header.started):
        return None
    # In format 1, a cell does not name its flow.
    return above if above.run == run.header.flow or above.format == 1 else None


def is_our_pipelines(folder: Path) -> bool:
    """Whether this process is a step of the pipeline that writes to `folder`."""
    reports = os.environ.get("RIGRUN_REPORTS")
    return bool(reports and Path(reports).resolve() == folder)
