"""Run suites: plan each cell, supervise it into a journal, and judge what the journal holds."""

import dataclasses
import itertools
import socket
import time
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import cancel, console
from rigrun.base.errors import RigrunError
from rigrun.config.flags import RunFlags, apply
from rigrun.config.schema import Config, Suite
from rigrun.envs.choose import Managed
from rigrun.gate.judge import Policy, judge
from rigrun.gate.known import Matcher
from rigrun.gate.policy import Standard
from rigrun.gate.summary import Report, combine
from rigrun.model.events import Ended, Event, Header, Note, Problem, Run
from rigrun.plan import cell as plan
from rigrun.plan.cell import Cell, Request
from rigrun.process.logs import Logs
from rigrun.report import github, output, progress, terminal
from rigrun.results import history, journal, junit_out
from rigrun.results.journal import FolderBusy, Journal
from rigrun.schedule.jobs import needs_of
from rigrun.supervisor.loop import supervise


def run_suites(
    config: Config,
    suites: Sequence[Suite],
    flags: RunFlags,
    managed: Managed = "if needed",
    *,
    several: bool = False,
    command: tuple[str, ...] = (),
) -> int:
    """Run each suite, whatever became of the one before, and return the exit code."""
    if flags.slurm:
        from rigrun.run import sharded as slurm

        again = command or ("rigrun", "run", ",".join(suite.name for suite in suites))
        return slurm.run_suites(config, suites, flags, again, several=several)
    merging = len(suites) > 1
    requests = [
        Request(
            config, apply(flags, s), flags, managed, several=several or merging, command=command
        )
        for s in suites
    ]
    if flags.dry_run:
        for request in requests:
            console.say("\n".join(plan.describe(request)))
        return 0
    if not merging:
        return run_cell(requests[0]).summary.exit_code

    root = plan.output_root(flags)
    journal.remove_reports(root)
    reports, problems = run_cells(requests, fail_fast=flags.fail_fast)
    with cancel.deferred():
        name = ",".join(suite.name for suite in suites)
        # As a run of their own, the problems reach junit.xml, and so whoever reads only that.
        own = judge(Run(Header(name, run=uuid.uuid4().hex), problems=problems), Policy())
        report = combine(name, reports + [own] * bool(problems))
        junit_out.write_requested(report.runs)
        output.write(report, root)
        github.publish(report, reports)
        terminal.show_verdict(report, root, reports)
    return report.summary.exit_code


def run_cells(
    requests: Sequence[Request], *, fail_fast: bool
) -> tuple[list[Report], list[Problem]]:
    """The reports of the cells that ran, and a problem for each that did not."""
    reports: list[Report] = []
    problems = []
    for request in requests:
        codes = [report.summary.exit_code for report in reports if report.summary.exit_code]
        name = request.suite.name
        if cancelled := cancel.pending():
            problems.append(Problem(f"{name} did not run: {cancelled}", cancelled.exit_code))
        elif fail_fast and codes:
            problems.append(Problem(f"{name} did not run, because of --fail-fast", codes[0]))
        else:
            try:
                reports.append(run_cell(request))
            except (RigrunError, cancel.Cancelled) as error:
                problems.append(Problem(f"{name}: {error}", error.exit_code))
    return reports, problems


def run_cell(request: Request) -> Report:
    """Run one cell, and write and show its report. Raises only if there can be no report."""
    suite = request.suite
    cell, failure, standard = None, None, None
    try:
        standard = Standard.of(request.config, suite)
        cell = plan.make(request)
    except (RigrunError, cancel.Cancelled) as error:
        # This still gets a report, or an earlier green one could be taken for it.
        failure = Problem(str(error), error.exit_code)
    header = _header(request, cell)
    policy = standard.policy if standard else Policy()

    with _open_journal(request, header) as book:
        out = book.path.parent
        if cell:
            cell = dataclasses.replace(cell, out=out)
            progress.announce(header)
            memory = history.locate(suite.cwd, cell.name)
            past = history.load(memory)
            with console.group(header.cell):
                failure = _execute(cell, book, past, Matcher(policy.known or (), header))
        with cancel.deferred():
            if failure:
                book.write(failure)
            book.write(Ended(round(time.time() - header.started, 3)))
            run = journal.read(book.path)
            if cell:
                past.learn(run.cases)
                history.save(past, memory)
            if cell and standard and request.flags.update_baseline:
                policy = standard.updated_by(run)
            return _conclude(run, policy, out)


def _open_journal(request: Request, header: Header) -> Journal:
    """If another run has the cell's usual folder, take a numbered one beside it."""
    folder = request.folder(header.cell)
    for number in itertools.count(1):
        try:
            return Journal(folder if number == 1 else Path(f"{folder}-{number}"), header)
        except FolderBusy:
            if request.flags.out:
                raise
    raise AssertionError


def _execute(cell: Cell, book: Journal, past: history.History, known: Matcher) -> Problem | None:
    with closing(progress.start()) as display:

        def emit(event: Event) -> None:
            book.write(event)
            display.show(event)

        try:
            for notice in cell.notices:
                emit(Note(notice))
            supervise(cell, Logs(cell.out, emit), past, known, emit)
        except (RigrunError, cancel.Cancelled) as error:
            return Problem(str(error), error.exit_code)
    return None


def _conclude(run: Run, policy: Policy, out: Path) -> Report:
    report = judge(run, policy)
    terminal.show_failures(report)
    try:
        output.write(report, out)
        junit_out.write_requested([run])
    except RigrunError as error:
        run.problems.append(Problem(str(error), error.exit_code))
        report = judge(run, policy)
    github.publish(report)
    terminal.show_verdict(report, out)
    return report


def _header(request: Request, cell: Cell | None) -> Header:
    suite, flags = request.suite, request.flags
    header = Header(
        cell=request.name(suite.device, flags.python, flags.abi),
        run=uuid.uuid4().hex,
        suite=suite.name,
        device=suite.device or "",
        python=flags.python or "",
        abi=flags.abi,
        shard=(flags.shard.index, flags.shard.count) if flags.shard else None,
        min_tests=suite.min_tests,
        max_skipped=suite.max_skipped,
        runner=suite.runner,
        cwd=str(Path.cwd()),
        host=socket.gethostname(),
        started=time.time(),
    )
    if not cell:
        return header
    devices = cell.inventory.devices
    return replace(
        header,
        cell=cell.name,
        device=cell.device,
        automatic=cell.inventory.automatic,
        model=plan.model_of(cell.inventory),
        devices=tuple(device.label for device in devices),
        device_count=needs_of(suite, len(devices)).devices,
        python=cell.interpreter.version,
        interpreter=cell.interpreter.path,
        torch=cell.interpreter.torch,
        abi=cell.interpreter.abi if cell.abi is None else cell.abi,
        command=_command(request, cell),
    )


def _command(request: Request, cell: Cell) -> tuple[str, ...]:
    """The flags that decide what a test sees, and none that only select or report."""
    flags = request.flags
    words = [*(request.command or ("rigrun", "run", cell.suite.name)), "--device", cell.device]
    words += [] if request.site.prefix else ["--interpreter", cell.interpreter.path]
    for name in ("device_count", "ranks", "abi", "timeout", "silence"):
        if (value := getattr(flags, name)) is not None:
            words += [f"--{name.replace('_', '-')}", str(value)]
    words += ["--slurm", "--nodes", str(cell.suite.nodes)] * (cell.suite.nodes > 1)
    words += ["--share-devices"] * flags.share_devices
    return (*words, *(("--", *flags.args) if flags.args else ()))
