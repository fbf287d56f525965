"""One flow across several calls. Nox calls each session by itself, with nothing around them all."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rigrun.base import deadlines, text
from rigrun.config.flags import RunFlags
from rigrun.gate.summary import Report
from rigrun.model.events import Planned
from rigrun.model.problem import decisive
from rigrun.plan.cell import Request
from rigrun.run import flow, suites
from rigrun.run.flow import Flow
from rigrun.supervisor.pool import Pool

Cells = Mapping[str, Callable[[], Request]]


class Command(NamedTuple):
    """All of rigrun's sessions that one nox command has selected."""

    sessions: Sequence[str]
    cells: Sequence[str]
    flags: RunFlags
    folder: Path


class Series:
    """Starts a flow when the first of several sessions runs, and ends it with the last."""

    def __init__(self) -> None:
        self._flow: Flow | None = None
        self._held = ExitStack()
        self._planned: set[str] = set()
        self._reports: dict[str, Report | None] = {}
        """Of each cell that has had its turn. None if it yielded no report."""

    def run(self, whole: Command, own: Cells, together: Cells) -> int:
        """Run a session's `own` cells, and return its exit code.

        Those in `together` run at the same time. A cell runs once, however many sessions have it.
        """
        several, cells = self._flow_of(whole), {**own, **together}

        def run_one(name: str, pool: Pool | None = None) -> Report | None:
            return several.run(name, lambda: suites.execute([several.adopt(cells[name]())], pool))

        if len(waiting := [name for name in together if name not in self._reports]) > 1:
            self._reports |= several.overlap({name: partial(run_one, name) for name in waiting})
        for name in own:
            if name not in self._reports:
                self._reports[name] = run_one(name)
        unreported = several.cause.exit_code if several.cause else 1
        reports = (self._reports[name] for name in own)
        codes = (report.summary.exit_code if report else unreported for report in reports)
        return next(filter(None, codes), 0)

    def _flow_of(self, whole: Command) -> Flow:
        """The flow, with all of the command's cells planned in it.

        `session.notify` can add cells at any time. If the flow has ended by then, a new one
        takes over its results.
        """
        earlier = {} if self._flow else self._reports
        if not self._flow:
            title, root = text.sample(whole.sessions, 3, ","), whole.folder
            self._flow = self._held.enter_context(
                flow.start(title, whole.flags, root, root / "nox")
            )
            self._planned = set()
        if added := tuple(name for name in dict.fromkeys(whole.cells) if name not in self._planned):
            self._planned.update(added)
            self._flow.journal.write(Planned(added))
        for name, report in earlier.items():
            if report:
                self._flow.add(name, report.parts)
        return self._flow

    def end(self) -> int:
        """Write the merged reports. The exit code is that of a problem which arose only now."""
        several, self._flow = self._flow, None
        if not several:
            return 0
        with self._held, deadlines.cleaning_up():
            before = len(several.journal.assembly.problems)
            several.end()
        problem = decisive(several.journal.assembly.problems[before:])
        return problem.exit_code if problem else 0
