"""The one flow for several cells. `rigrun run`, nox, pipelines and clusters all go through it."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from rigrun.base import deadlines
from rigrun.base.deadlines import NEVER, Deadline
from rigrun.config.flags import RunFlags
from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.gate.summary import Judged, Report, combine
from rigrun.model.events import Abandoned, Finished, Header
from rigrun.model.problem import Problem, decisive
from rigrun.model.run import Run
from rigrun.plan.cell import Request
from rigrun.report import ending
from rigrun.run import output, overlap, resume
from rigrun.run.cell import run_cell
from rigrun.run.output import Output
from rigrun.supervisor.pool import Pool


class Flow:
    """Holds the root of an output folder, above the folders of its cells.

    Its journal lists the suites that are planned and those that have finished, and whatever went
    wrong between them. So a flow that is killed at any point cannot be taken for a pass. A suite
    that fails does not stop the next; a cancellation, `limit` and `--fail-fast` do.
    """

    def __init__(self, out: Output, afterwards: ExitStack, *, fail_fast: bool) -> None:
        self.journal, self.logs, self.folder = out.journal, out.logs, out.journal.folder
        self.parts: list[Judged] = []
        self.limit: Deadline = NEVER
        self.failure_code = 1
        """A pipeline sets these two from its `timeout` and its `failure_code`."""
        self._shown: list[Judged] = []
        self._afterwards = afterwards
        self._fail_fast = fail_fast
        self._accounted = False
        self._lock = threading.Lock()

    def run_cell(self, request: Request, pool: Pool | None = None) -> Report | None:
        own = self.adopt(request)
        return self.run(request.suite.label, lambda: run_cell(own, self._afterwards, pool))

    def run_cells(self, requests: Sequence[Request], *, together: bool) -> list[Report | None]:
        if not together or len(requests) < 2:
            return [self.run_cell(request) for request in requests]
        actions = {request.suite.label: partial(self.run_cell, request) for request in requests}
        return list(self.overlap(actions).values())

    def overlap(
        self, actions: Mapping[str, Callable[[Pool], Report | None]]
    ) -> dict[str, Report | None]:
        """Run actions at once. Each must call `run`. `parts` keeps their order as planned."""
        before = len(self.parts)
        reports = overlap.run(actions)
        self.parts[before:] = [
            part for report in reports.values() if report for part in report.parts
        ]
        return reports

    def adopt(self, request: Request) -> Request:
        """The request as one of this flow's, with its folder in the flow's."""
        return replace(request, parent=self.folder, flow=self.journal.header.run)

    def run(self, suite: str, action: Callable[[], Report]) -> Report | None:
        """Run a suite, which has an ending of its own. None if it yields no report."""
        if not self.stopping:
            with self.journal.blaming(f"{suite}: "), deadlines.uninterrupted():
                report = action()
                with self._lock:
                    self._shown += report.parts
                    self.add(suite, report.parts)
                    if any(run.selected.junit for run in report.runs):
                        ending.write_requested(self._report(self.journal.assembly.run()))
                return report
        return None

    def add(self, suite: str, parts: Sequence[Judged]) -> None:
        self.parts += parts
        self.journal.write(Finished(suite, tuple(part.run.header.run for part in parts)))

    @property
    def cause(self) -> Problem | None:
        """What decides the verdict so far."""
        causes = filter(None, (part.cause for part in self.parts))
        return decisive([*self.journal.assembly.problems, *causes])

    @property
    def stopping(self) -> bool:
        return bool(deadlines.cancelled() or self.limit.passed or (self._fail_fast and self.cause))

    def overrun(self, runs: Sequence[Run]) -> Problem:
        """The problem that `limit` has passed: a failure if tests ran, and else the machine's."""
        return Problem(self.limit.why, "failure" if any(run.cases for run in runs) else "machine")

    def account_for_the_rest(self) -> None:
        """Call this when no more suites will run. It records why any did not."""
        if self._accounted:
            return
        self._accounted = True
        journal, waiting = self.journal, self.journal.assembly.waiting
        if cancelled := deadlines.cancelled():
            journal.blame(Problem.of(cancelled))
        elif self.limit.passed and (waiting or (self.parts and self.parts[-1].cause)):
            journal.blame(self.overrun([part.run for part in self.parts]))
        if waiting:
            halted = self._fail_fast and not (cancelled or self.limit.passed)
            why = ", because of --fail-fast" if halted and self.cause else ""
            cause = decisive(journal.assembly.problems) or self.cause or Problem("")
            with journal.blaming():
                journal.write(Abandoned(cause.causing(f"{', '.join(waiting)} did not run{why}")))

    def write_interim(self) -> None:
        """Write the reports as they stand. The journal has no end yet, so none says passed."""
        report = self._report(self.journal.assembly.run())
        ending.write_requested(report)
        ending.write(report, self.folder)

    def end(self, deliver: Callable[[], None] = lambda: None) -> Report:
        with deadlines.cleaning_up():
            self.account_for_the_rest()
            return ending.end(self.journal, self._report, shown=self._shown, deliver=deliver)

    def _report(self, own: Run) -> Report:
        report = combine(own.header.cell, [*self.parts, judge(own, Policy())])
        if report.summary.verdict == "failed":
            report.summary.exit_code = self.failure_code
        return report


@contextmanager
def start(
    name: str, flags: RunFlags, folder: Path, fallback: Path, setting: object = None
) -> Iterator[Flow]:
    """Take `folder`. If another run has it, and `--out` did not name it, number `fallback`.

    `--resume` is refused if `setting` has changed.
    """
    shard = flags.shard.pair if flags.shard else None
    header = Header(name, root=True, shard=shard, started=time.time())
    origin = resume.origin_of_flow(name, flags, setting)
    earlier = resume.find(folder, origin) if flags.resume else None
    with (
        deadlines.uninterrupted(),
        output.take(folder, header, None if flags.out else fallback, origin, earlier) as out,
        ExitStack() as afterwards,
    ):
        afterwards.callback(out.logs.finish_masking)
        yield Flow(out, afterwards, fail_fast=flags.fail_fast)
