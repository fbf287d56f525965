"""Commands that leave reports and history alone: `--list`, `rigrun debug` and pytest's questions.

Each cell gets a temporary folder in place of its output folder.
"""

import dataclasses
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import TextIO, TypeVar

from msgspec.structs import replace

from rigrun.base import console, deadlines, files, text
from rigrun.base.errors import RigrunError, UsageError
from rigrun.config.flags import RunFlags
from rigrun.config.schema import Suite
from rigrun.debug import info_options
from rigrun.debug.debugger import Debugger
from rigrun.gate.judge import judge
from rigrun.gate.policy import Policy
from rigrun.gate.summary import Report
from rigrun.model.events import Emit, Header
from rigrun.model.problem import Problem, decisive
from rigrun.plan import cell as planning
from rigrun.plan.cell import Cell, Request
from rigrun.process.logs import Logs
from rigrun.process.site import Nodes
from rigrun.report import progress, terminal
from rigrun.results import history
from rigrun.results.assembly import Assembly
from rigrun.run.cell import header_of
from rigrun.supervisor.listing import Lister
from rigrun.supervisor.loop import Supervisor
from rigrun.supervisor.pool import Pool

S = TypeVar("S", bound=Supervisor)


def is_wanted(flags: RunFlags, suites: Sequence[Suite]) -> bool:
    return flags.in_foreground or _is_a_question(flags, suites)


def _is_a_question(flags: RunFlags, suites: Sequence[Suite]) -> bool:
    return flags.list or any(info_options.subject(suite, flags.args) for suite in suites)


def run(requests: Sequence[Request]) -> int:
    """Returns the exit code. The requests differ only in their suites."""
    with visit(requests[0].flags, [request.suite for request in requests]) as one:
        for request in requests:
            one.run_cell(request)
    return one.exit_code


@contextmanager
def visit(flags: RunFlags, suites: Sequence[Suite]) -> Iterator["Visit"]:
    """Standard output holds nothing but a question's answer, so rigrun speaks on stderr then."""
    with ExitStack() as stack:
        with files.writing(Path(tempfile.gettempdir())):
            scratch = tempfile.TemporaryDirectory(prefix="rigrun-", ignore_cleanup_errors=True)
        started = Visit(Path(stack.enter_context(scratch)), sys.stdout)
        if _is_a_question(flags, suites):
            stack.enter_context(redirect_stdout(sys.stderr))
        yield started


@dataclasses.dataclass
class Visit:
    """One command's cells. A cell that fails does not stop the next."""

    folder: Path
    """Goes when the command ends."""
    stdout: TextIO
    causes: list[Problem] = dataclasses.field(default_factory=list)
    """Each has been shown."""

    @property
    def exit_code(self) -> int:
        cause = decisive(self.causes)
        return cause.exit_code if cause else 0

    def blame(self, problem: Problem) -> None:
        if problem not in self.causes:
            terminal.show_problem(replace(problem, logs=()))  # They go with the folder.
            self.causes.append(problem)

    def run_cell(self, request: Request) -> None:
        flags, suite = request.flags, request.suite
        if self.causes and flags.fail_fast:
            return
        request = dataclasses.replace(request, parent=self.folder)
        try:
            if flags.list:
                self._list(self._plan(request))
            elif flags.in_foreground or info_options.subject(suite, flags.args):
                self._debug(request)
            else:
                console.say(f"{suite.name} was not asked: it is a {suite.runner} suite", "yellow")
        except RigrunError as error:
            self.blame(Problem.of(error).saying(f"{suite.label}: {error}"))
        deadlines.check()

    def _plan(self, request: Request) -> Cell:
        cell = planning.make(request)
        with files.writing(cell.out):
            cell.out.mkdir(exist_ok=True)
        for notice in cell.notices:
            console.say(f"note: {notice}", "yellow")
        return cell

    def _list(self, cell: Cell) -> None:
        events = Assembly(Header(cell.name), "")
        found = _supervised(Lister, cell, events.add).selection
        if cell.suite.axes:  # Each combination lists the same ids again, since it runs them again.
            console.say(f"{cell.name}: {text.plural(len(found.tests), 'test')}", "bold")
        if found.tests:
            with redirect_stdout(self.stdout):
                console.say("\n".join(test.id for test in found.tests))
        if found.note:
            console.say(f"note: {found.note}", "yellow")
        # The runner tells of a file that only another rank could not collect as it finishes.
        broken = [case for case in (*found.cases, *events.run(0).cases) if case.bad]
        for case in broken:
            console.quote(text.clip(case.detail or case.output, 6000))
            self.blame(Problem(f"{cell.suite.label}: {case.id}: {text.first_line(case.message)}"))
        may_be_empty = found.elsewhere or (cell.suite.allow_empty and not found.cases)
        if not (found.tests or broken or may_be_empty):
            self.blame(Problem(f"{cell.suite.label}: the selection is empty"))

    def _debug(self, request: Request) -> None:
        question = info_options.subject(request.suite, request.flags.args)
        suite = replace(request.suite, retries=0, repeat=1, silence=None, suite_timeout=None)
        if question == "pytest":  # The answer needs no device, so too few must not keep it back.
            suite = replace(suite, device_count=1, share_devices=True)
        elif suite.nodes > 1 and question != "collection":
            raise UsageError("the foreground is on this machine alone; add --nodes 1")
        cell = self._plan(dataclasses.replace(request, suite=suite))
        # The suite's limits on counts are for the whole of it. That nothing ran is never a pass.
        header = replace(header_of(request, cell), min_tests=0, max_skipped=None, allow_empty=False)
        if not question:
            progress.announce(header)
        events, began = Assembly(header, ""), time.monotonic()
        _supervised(Debugger, cell, events.add)
        deadlines.check()
        run = events.run(time.monotonic() - began)
        judged = judge(replace(run, selected=replace(run.selected, elsewhere=0)), Policy())
        if question in ("pytest", "collection"):
            for problem in run.problems:
                self.blame(problem)
            return
        if judged.cause or not question:
            terminal.show_verdict(Report.of(judged), None, judged.summary.problems)
        self.causes += filter(None, [judged.cause])


def _supervised(kind: type[S], cell: Cell, emit: Emit) -> S:
    """A supervisor that has run."""
    earlier = history.load(history.locate(cell.suite.cwd, cell.name))
    logs = Logs(cell.out, lambda _: None)
    with closing(Pool()) as pool:
        supervisor = kind(cell, Nodes(), logs, earlier, emit, lambda _: False, pool)
        supervisor.run()
    return supervisor
