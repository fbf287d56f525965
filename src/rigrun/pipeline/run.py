"""Run a pipeline. Whatever becomes of the work, it is reported, uploaded and cleaned up after."""

import dataclasses
import itertools
import os
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import cancel, console, files
from rigrun.base.errors import MachineError, RigrunError
from rigrun.config.pipelines import Pipeline
from rigrun.config.schema import Config, Suite
from rigrun.config.values import Duration
from rigrun.containers import container, engine
from rigrun.devices import leases, status
from rigrun.devices.inventory import take_stock
from rigrun.gate.judge import Policy, judge
from rigrun.gate.summary import Report, Summary, combine
from rigrun.model.events import Case, Ended, Header, Problem, Run
from rigrun.pipeline import leasing
from rigrun.pipeline.clock import Clock, Grace
from rigrun.pipeline.describe import ON_THE_HOST, describe
from rigrun.pipeline.flags import PipelineFlags
from rigrun.pipeline.plan import Plan, make
from rigrun.pipeline.provenance import Provenance
from rigrun.pipeline.stages import Stage
from rigrun.pipeline.steps import Steps, on_the_host, timed, title_of
from rigrun.plan.cell import output_root
from rigrun.process.logs import Logs
from rigrun.process.site import Site
from rigrun.report import github, output, terminal
from rigrun.results import junit_out
from rigrun.results.journal import FolderBusy, Journal
from rigrun.run import sharded as slurm
from rigrun.run.cell import run_cell
from rigrun.upload import stores
from rigrun.upload import transfer as upload


def run_pipeline(config: Config, pipeline: Pipeline, flags: PipelineFlags) -> int:
    out = output_root(flags)
    for number in itertools.count(2):
        plan = make(config, pipeline, flags, out)
        stores.validate(plan.upload)
        if flags.dry_run:
            console.say("\n".join(describe(plan)))
            if flags.slurm and not plan.skipped:
                slurm.describe(slurm.of_pipeline(plan))
            return 0
        header = Header(
            plan.name, run=uuid.uuid4().hex, host=socket.gethostname(), started=time.time()
        )
        try:
            book = Journal(out, header)
            break
        except FolderBusy:
            if flags.out:
                raise
            out = output_root(flags) / f"{pipeline.name}-{number}"
    with book:
        return _skip(plan, book) if plan.skipped else _Job(plan, header, book).run()


def _skip(plan: Plan, book: Journal) -> int:
    said = f"{plan.name} was skipped, and no test ran: {plan.skipped}"
    github.warn("Tests skipped", said)
    report = Report(Summary(name=plan.name, verdict="skipped", notes=[said]))
    book.write(Ended(0))
    output.write(report, plan.out)
    github.publish(report)
    terminal.show_verdict(report, plan.out)
    return 0


class _Job:
    def __init__(self, plan: Plan, header: Header, book: Journal) -> None:
        self._plan, self._header, self._book = plan, header, book
        self._clock = Clock(plan.pipeline.timeout)
        self._logs = Logs(plan.out, book.write)
        self._steps = Steps(plan, self._logs, self._clock, Site(env=plan.env))
        """On the host, until there are leases and a container."""
        self._notes = list(plan.notes)
        self._reports: list[Report] = []
        self._problems: list[Problem] = []
        self._waiting = [suite.name for suite in plan.suites]

    def run(self) -> int:
        plan = self._plan
        with ExitStack() as held, ExitStack() as settings:
            try:
                with self._noting(), self._clock.enforced():
                    if plan.flags.slurm:
                        self._submit()
                    else:
                        self._work(held, settings)
            finally:
                with cancel.deferred():
                    self._wind_up(held, settings)
        with cancel.deferred():
            with self._noting():
                cancel.check()
            self._book.write(Ended(round(time.time() - self._header.started, 3)))
            with self._noting():
                output.write(self._report(), plan.out)
            report = self._report()
            github.publish(report, self._reports)
            terminal.show_verdict(report, plan.out, self._reports)
        return report.summary.exit_code

    @contextmanager
    def _noting(self) -> Iterator[None]:
        """An expected failure ends this block, and goes into the report."""
        try:
            yield
        except (RigrunError, cancel.Cancelled) as error:
            self._blame(Problem(str(error), error.exit_code))

    def _blame(self, problem: Problem) -> None:
        if problem not in self._problems:
            self._problems.append(problem)

    def _submit(self) -> None:
        """The work is done in Slurm jobs, which account for every suite."""
        self._reports, self._problems = slurm.run(slurm.of_pipeline(self._plan))
        self._waiting = []
        for report in self._reports:
            terminal.show_failures(report)
            github.publish(report)
            terminal.show_verdict(report, None)

    def _work(self, held: ExitStack, settings: ExitStack) -> None:
        plan, pipeline = self._plan, self._plan.pipeline
        with files.writing(plan.scratch):
            plan.scratch.mkdir(mode=0o700)
        held.callback(shutil.rmtree, plan.scratch, ignore_errors=True)
        inventory = take_stock(plan.device, inherit_mask=any(s.inherit_mask for s in plan.suites))
        for device in inventory.devices:
            console.say(f"{device.label}: {device.model}, driver {device.driver or 'unknown'}")
        record, path = (
            Provenance.of(plan, inventory.devices),
            self._logs.new("environment", ".json"),
        )
        record.write(path)

        chosen = engine.find(pipeline.container.engine) if pipeline.container.image else None
        lease = held.enter_context(leasing.acquire(plan, inventory, self._clock))
        if chosen:
            site, record.image_id = self._start_container(chosen, lease, held)
        else:
            console.say(ON_THE_HOST)
            site = Site(lease=lease if lease.devices else None)
        steps = self._steps = Steps(plan, self._logs, self._clock, site)
        steps.export(plan.env)
        steps.run(pipeline.setup, settings)

        if pipeline.max_memory is not None and lease.devices:
            with timed("wait for idle devices"):
                status.wait_until_idle(
                    inventory.kind,
                    max_memory=pipeline.max_memory,
                    timeout=self._clock.limit(pipeline.wait) or 0,
                    leased=lease.devices,
                )
        for stage in plan.stages:
            # What a stage's set-up changes, in the environment or on the host, ends with it.
            with self._noting(), ExitStack() as undo:
                for cell, where in self._run_stage(stage, dataclasses.replace(steps), undo):
                    record.add(cell, where)
                    record.write(path)

    def _start_container(
        self, chosen: engine.Engine, lease: leases.Lease, held: ExitStack
    ) -> tuple[Site, str]:
        """The way into it, and the id of its image."""
        plan, name, spec = self._plan, self._plan.container_name, self._plan.pipeline.container
        folders = [plan.root, Path.cwd(), plan.out]
        launch = container.prepare(chosen, name, spec, lease, folders, plan.scratch)
        held.callback(os.close, launch.box.claim())
        held.callback(self._remove, launch.box)  # A start that fails may leave one too.
        with timed(f"start {name} from {spec.image} with {chosen.name}"):
            launch.start(self._clock.limit(plan.pipeline.step_timeout))
        return launch.site, chosen.ask("inspect", "--format={{.Image}}", name).stdout.strip()

    def _remove(self, box: container.Box) -> None:
        with self._noting(), timed(f"remove {box.name}"):
            box.remove()

    def _run_stage(
        self, stage: Stage, steps: Steps, undo: ExitStack
    ) -> Iterator[tuple[Header, Site]]:
        """Yields each cell that had an interpreter, as it ends."""
        if not self._stopping():
            steps.export(stage.env)
            steps.run(stage.setup, undo)
        for suite in stage.suites:
            if self._stopping():
                return
            with self._noting():
                report = run_cell(self._plan.request(stage, self._in_time(suite), steps.site))
                self._reports.append(report)
                self._waiting.remove(suite.name)
                if (cell := report.runs[0].header).interpreter and not self._clock.overdue():
                    yield cell, steps.site

    def _in_time(self, suite: Suite) -> Suite:
        limits = {key: self._clock.limit(getattr(suite, key)) for key in ("suite_timeout", "wait")}
        return replace(suite, **{key: Duration(f"{s:.3f}") for key, s in limits.items() if s})

    def _stopping(self) -> str:
        failed = self._problems or any(report.summary.exit_code for report in self._reports)
        return self._clock.overdue() or (
            "--fail-fast" if self._plan.flags.fail_fast and failed else ""
        )

    def _wind_up(self, held: ExitStack, settings: ExitStack) -> None:
        plan, grace = self._plan, Grace()
        self._account_for_the_rest()
        self._notes += upload.absent(plan.upload)
        with self._noting():
            junit_out.write_requested([run for report in self._reports for run in report.runs])
        with self._noting():
            output.write(self._report(), plan.out)
        with self._noting():
            settings.close()
        if plan.upload.to:
            grace.share = 0.6 if plan.pipeline.teardown else 1
            with self._noting(), timed("upload"):
                upload.send(
                    upload.gather_run(plan, self._reports),
                    plan.upload,
                    grace,
                    plan.pipeline.step_timeout,
                )
        grace.share = 1
        if not plan.flags.slurm:  # Each job has torn down for itself.
            self._tear_down(grace, settings)
        held.close()

    def _tear_down(self, grace: Grace, settings: ExitStack) -> None:
        pipeline, steps = self._plan.pipeline, self._steps
        steps.clock = grace
        unstarted = pipeline.container.image and not steps.site.prefix
        for step in pipeline.teardown:
            if unstarted and not (step.idle or on_the_host(step)):
                title = title_of(step, "teardown")
                self._notes.append(f"{title} was skipped, because the container did not start")
                continue
            with self._noting():
                if late := grace.overdue():
                    raise MachineError(f"teardown: {late}")
                steps.run([step], settings, "teardown")

    def _account_for_the_rest(self) -> None:
        with self._noting():
            cancel.check()
        end, codes = self._clock.end, [report.summary.exit_code for report in self._reports]
        if end and time.monotonic() >= end.at and (self._waiting or any(codes[-1:])):
            self._blame(Problem(end.why, 1 if self._reports else MachineError.exit_code))
        if self._waiting:
            code = next(filter(None, [*(p.exit_code for p in self._problems), *codes]), 1)
            why = ", because of --fail-fast" if self._stopping() == "--fail-fast" else ""
            self._blame(Problem(f"{', '.join(self._waiting)} did not run{why}", code))

    def _report(self) -> Report:
        plan, reports = self._plan, list(self._reports)
        if self._problems:
            # As a run of their own, these reach junit.xml, and so whoever reads only that.
            said = "not run: see the problems of the pipeline"
            cases = [
                Case(n, plan.name, n, "errored", 0, said, fault="not-run") for n in self._waiting
            ]
            reports.append(judge(Run(self._header, cases=cases, problems=self._problems), Policy()))
        report = combine(plan.name, reports, notes=self._notes)
        report.summary.seconds = round(time.time() - self._header.started, 3)
        if report.summary.verdict == "failed":
            report.summary.exit_code = plan.pipeline.failure_code
        return report
