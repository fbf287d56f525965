"""Run one cell: plan it, supervise it into a journal, and end it with a report."""

import dataclasses
import time
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rigrun.base import console, deadlines, files
from rigrun.base.errors import NotResumable, RigrunError
from rigrun.config.history import store_of
from rigrun.config.schema import Config, Suite
from rigrun.envs import managed
from rigrun.gate import baselines
from rigrun.gate.judge import judge
from rigrun.gate.known import Matcher
from rigrun.gate.policy import Policy, baseline_path
from rigrun.gate.summary import Report
from rigrun.model.events import Event, Header, Note, Selected
from rigrun.model.problem import Problem, original
from rigrun.model.run import Run
from rigrun.model.span import Span
from rigrun.plan import cell as planning
from rigrun.plan.cell import Cell, Request
from rigrun.process import logs
from rigrun.report import ending, progress
from rigrun.results import history
from rigrun.results.history import History
from rigrun.run import again, compiling, nodes, output, resume
from rigrun.run.output import Output
from rigrun.run.resume import Earlier
from rigrun.schedule.jobs import needs_of
from rigrun.supervisor.loop import Done, Supervisor
from rigrun.supervisor.pool import Pool

if TYPE_CHECKING:
    from rigrun.history.shared import SharedHistory


def run_cell(request: Request, afterwards: ExitStack, pool: Pool | None = None) -> Report:
    """Raises only if there can be no report. `afterwards` is given the masking that is left.

    `pool` is that of the cells which run at the same time.
    """
    cell, failure, policy, started = None, None, Policy(), time.time()
    try:
        policy = Policy.of(request.config, request.suite)
        cell = planning.make(request)
    except (Exception, deadlines.Stopped) as error:
        if request.flags.resume:  # What the earlier attempt has left must stay as it is.
            raise
        # This still gets a report, or an earlier green one could be taken for it.
        failure = error
    preparation = _preparation(cell).between(started, time.time())
    header = replace(header_of(request, cell), started=started)
    folder = request.folder(header.cell)
    origin = resume.origin_of(cell) if cell else None
    earlier = resume.find(folder, origin, request.flow) if origin and request.flags.resume else None
    fallback = None if request.flags.out else folder
    with (
        deadlines.uninterrupted(),
        output.take(folder, header, fallback, origin, earlier) as out,
    ):
        journal = out.journal
        afterwards.callback(out.logs.finish_masking)
        if requested := request.junit():
            with journal.blaming():
                if not earlier:
                    journal.write(Selected(junit=requested))
                with files.writing(Path(requested)):  # An earlier run's could be taken for ours.
                    Path(requested).unlink(missing_ok=True)
        with journal.blaming():
            journal.write(again.requested(request))
            if journal.seconds is None:
                journal.write(preparation)
        if failure:
            _blame_the_preparation(failure, out)
        if earlier and earlier.seconds is not None:
            console.say(f"{header.cell} had run to its end, so this is that run's verdict")
        elif cell:
            path = history.locate(cell.suite.cwd, cell.name)
            cell = dataclasses.replace(cell, out=journal.folder)
            shared = None
            with journal.blaming(passing=NotResumable), compiling.cached(cell, journal) as cell:
                known = history.load(path)
                if shared := _shared_history(request, cell, journal.header):
                    known = shared.learn(known, history.saved_at(path))
                _supervise(cell, out, known, policy, pool, earlier)
            out.logs.mask()
            with journal.blaming(), deadlines.cleaning_up():
                run = journal.as_ended()
                history.record(run, path, shared.address.to if shared else "")
                if shared:
                    shared.conclude(run, journal.write, earlier.cases if earlier else ())
                if request.flags.update_baseline:
                    policy, note = update_baseline(request.config, cell.suite, policy, run)
                    journal.write(note)
        return ending.end(journal, lambda run: Report.of(judge(run, policy)))


def _preparation(cell: Cell | None) -> Span:
    if cell and managed.holds(cell.interpreter):
        return Span("environment", f"prepare the environment for Python {cell.interpreter.minor}")
    return Span("start-up", "find the devices and the environment")


def _blame_the_preparation(error: BaseException, out: Output) -> None:
    """An environment is built before the cell has a folder, so its log can be written only now."""
    problem = Problem.of(error)
    if isinstance(error, RigrunError) and problem.output:
        with out.journal.blaming():
            log = logs.store(out.logs.new("environment"), original(error).output)
            problem = replace(problem, logs=(log,))
    out.journal.blame(problem)


def _shared_history(request: Request, cell: Cell, header: Header) -> "SharedHistory | None":
    if not (address := store_of(cell.suite.history)):
        return None
    from rigrun.history.shared import SharedHistory

    return SharedHistory(address, cell, header, Path(request.config.root))


def update_baseline(config: Config, suite: Suite, policy: Policy, run: Run) -> tuple[Policy, Note]:
    """Store a run's metrics. Returns the policy that then holds, and what to tell the user."""
    path = baseline_path(config, suite)
    stored = baselines.update(run, path)
    return Policy(policy.known, baselines.load(path)), Note(f"stored {stored} metrics in {path}")


def _supervise(
    cell: Cell,
    out: Output,
    known: History,
    policy: Policy,
    pool: Pool | None,
    earlier: Earlier | None,
) -> None:
    header = out.journal.header
    progress.announce(header)
    with console.group(header.cell), closing(progress.start()) as display:

        def emit(event: Event) -> None:
            out.journal.write(event)
            display.show(event)

        for notice in cell.notices:
            emit(Note(notice))
        excused = Matcher(policy.known or (), header).excuses
        done = Done(earlier.selection, earlier.cases) if earlier else Done()
        with nullcontext(pool) if pool else closing(Pool()) as ours:
            Supervisor(cell, nodes.find(cell), out.logs, known, emit, excused, ours, done).run()


def header_of(request: Request, cell: Cell | None) -> Header:
    suite, flags = request.suite, request.flags
    header = Header(
        cell=request.name(suite.device, flags.python, flags.abi),
        suite=suite.name,
        device=suite.device or "",
        python=flags.python or "",
        abi=flags.abi,
        axes=suite.axes,
        shard=flags.shard.pair if flags.shard else None,
        min_tests=suite.min_tests,
        allow_empty=suite.allow_empty,
        max_skipped=suite.max_skipped,
        runner=suite.runner,
        cwd=str(Path.cwd()),
        flow=request.flow,
    )
    if not cell:
        return header
    devices = cell.inventory.devices
    return replace(
        header,
        cell=cell.name,
        device=cell.device,
        automatic=cell.inventory.automatic,
        model=cell.inventory.model,
        devices=tuple(device.label for device in devices),
        device_count=needs_of(suite, len(devices)).devices,
        python=cell.interpreter.version,
        interpreter=cell.interpreter.path,
        torch=cell.interpreter.torch,
        abi=cell.interpreter.abi if cell.abi is None else cell.abi,
        command=again.command(request, cell),
    )
