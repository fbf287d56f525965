"""Run a pipeline. Whatever becomes of the work, it is reported, uploaded and cleaned up after."""

import dataclasses
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rigrun.base import console, deadlines, files
from rigrun.base.deadlines import NEVER, Deadline
from rigrun.base.errors import MachineError
from rigrun.config.explain import Explain
from rigrun.config.pipelines import Pipeline
from rigrun.config.schema import Config, Suite
from rigrun.config.upload import Upload
from rigrun.containers import container, engine, startup
from rigrun.devices import leases, status
from rigrun.devices.inventory import take_stock
from rigrun.gate.summary import Report
from rigrun.model.events import Note, Planned, Skipped
from rigrun.model.problem import Problem
from rigrun.model.span import Span, recorded
from rigrun.pipeline import launching, leasing, submission
from rigrun.pipeline.describe import ON_THE_HOST, describe
from rigrun.pipeline.flags import PipelineFlags
from rigrun.pipeline.plan import Plan, make
from rigrun.pipeline.provenance import Provenance
from rigrun.pipeline.stages import Stage
from rigrun.pipeline.steps import Steps, on_the_host, timed, title_of
from rigrun.pipeline.uploading import Uploader
from rigrun.plan.cell import Request, output_root
from rigrun.process import logs
from rigrun.process.site import InContainer, Local, Site
from rigrun.report import github
from rigrun.results.journal import NAME as JOURNAL
from rigrun.run import flow, sharded, unreported
from rigrun.run.flow import Flow
from rigrun.upload import stores

if TYPE_CHECKING:  # A pipeline that passes should not wait for these imports.
    from rigrun.explain.cell_queue import CellQueue
    from rigrun.explain.folder import Recorded

# GitHub kills a job 10 s after it cancels it, and the container must be gone well before that.
_GRACE_SECONDS = 2.5
"""For the upload and the teardown together."""
_UPLOAD_SHARE = 0.6
"""Of that grace, if there is a teardown too."""
_EXPLAIN_SHARE = 0.8
"""Of the time to the pipeline's limit. The rest is for the upload."""
_EXPLAIN_STOP_SECONDS = 3
"""What explaining takes to stop, once its budget has run out."""


def run_pipeline(config: Config, pipeline: Pipeline, flags: PipelineFlags) -> int:
    plan = make(config, pipeline, flags, output_root(flags))
    stores.validate(plan.upload)
    if flags.dry_run:
        console.say("\n".join(describe(plan)))
        if flags.slurm and not plan.skipped:
            submission.of(plan).describe(plan.out)
        return 0
    if unreported.is_wanted(flags, plan.suites):
        with unreported.visit(flags, plan.suites) as visit:
            return run_unreported(make(config, pipeline, flags, visit.folder), visit)
    with flow.start(plan.name, flags, plan.out, plan.out / pipeline.name, plan.setting) as several:
        if plan.skipped:
            said = f"{plan.name} was skipped, and no test ran: {plan.skipped}"
            github.warn("Tests skipped", said)
            several.journal.write(Note(said))
            several.journal.write(Skipped())
            return several.end().summary.exit_code
        if several.folder != plan.out:
            plan = make(config, pipeline, flags, several.folder)
        return PipelineRun(plan, several).run()


def run_unreported(plan: Plan, visit: unreported.Visit) -> int:
    """Set up and tear down as ever, on this machine, but report and upload nothing."""
    if plan.skipped:
        console.say(f"{plan.name} was skipped: {plan.skipped}", "yellow")
        return 0
    flags = replace(plan.flags, slurm=False, shards=None)
    plan = dataclasses.replace(plan, upload=Upload(), flags=flags)
    with flow.start(plan.name, flags, plan.out, plan.out) as several:
        return _UnreportedRun(plan, several, visit).run()


class PipelineRun:
    """What a pipeline adds to a flow: a lease, a container and set-up, then upload and teardown.

    Subclasses keep all that, and do something else where the suites would run and be reported.
    """

    def __init__(self, plan: Plan, several: Flow) -> None:
        self._plan, self._flow, self._journal = plan, several, several.journal
        several.limit = Deadline.after(plan.pipeline.timeout, "the pipeline passed its limit of {}")
        several.failure_code = plan.pipeline.failure_code
        self._steps = Steps(plan, several.logs, several.journal.write, Local(env=plan.env))
        """On the host, until there are leases and a container."""
        self._held = ExitStack()
        """The scratch folder, the lease and the container."""
        self._settings = ExitStack()
        """What set-up has changed on the host."""
        self._last_set_up: dict[str, Site] = {}
        """By the stage's name, the site that the latest set-up left, while all of that holds."""

    def run(self) -> int:
        uploader = Uploader(self._plan)
        with self._held, self._settings:
            with self._journal.blaming(), deadlines.within(self._flow.limit):
                self._begin()
                if self._plan.flags.slurm:
                    uploader.try_store()
                    sharded.run(submission.of(self._plan), self._flow)
                else:
                    self._work(uploader)
            with deadlines.cleaning_up():
                self._wind_up(uploader)
                self._held.close()
        return self._end(uploader)

    def _begin(self) -> None:
        self._journal.write(Planned(tuple(suite.label for suite in self._plan.suites)))
        for note in self._plan.notes:
            self._note(note)

    def _note(self, note: str) -> None:
        self._journal.write(Note(note))

    def _end(self, uploader: Uploader) -> int:
        spans = self._journal.assembly.run().spans
        late = [span.log for span in spans if span.kind == "teardown" and span.log]
        return self._flow.end(lambda: uploader.send_verdict(late)).summary.exit_code

    def _run_cells(self, requests: Sequence[Request]) -> list[Report | None]:
        return self._flow.run_cells(requests, together=self._plan.overlaps)

    def _work(self, uploader: Uploader) -> None:
        plan, pipeline = self._plan, self._plan.pipeline
        with files.writing(plan.scratch):
            plan.scratch.mkdir(mode=0o700)
        self._held.callback(shutil.rmtree, plan.scratch, ignore_errors=True)
        inventory = take_stock(plan.device, inherit_mask=any(s.inherit_mask for s in plan.suites))
        for device in inventory.devices:
            console.say(f"{device.label}: {device.model}, driver {device.driver or 'unknown'}")
        record = Provenance.of(plan, inventory.devices)
        path = self._flow.logs.link(self._flow.logs.new("environment", ".json"))
        record.write(path)

        chosen = engine.find(pipeline.container.engine) if pipeline.container.image else None
        lease = self._held.enter_context(leasing.acquire(plan, inventory, self._journal.write))
        for fault in inventory.faults if lease.devices else ():  # The suites see only the lease.
            self._note(fault)
        site: Site = Local(lease=lease if lease.devices else None)
        if chosen:
            site = self._start_container(chosen, lease)
            record.image_id = site.image
        else:
            console.say(ON_THE_HOST)
        self._steps = Steps(plan, self._flow.logs, self._journal.write, site)
        self._steps.export({**plan.env, **site.env})  # An ENTRYPOINT may have added to a path.
        self._steps.run(pipeline.setup, self._settings)
        uploader.try_store()  # Not sooner, since a step may log in.

        if pipeline.max_memory is not None and lease.devices:
            with timed(Span("devices", "wait for idle devices"), self._journal.write):
                status.wait_until_idle(
                    inventory.kind,
                    max_memory=pipeline.max_memory,
                    timeout=pipeline.wait,
                    leased=lease.devices,
                )
        self._run_suites(record, path)

    def _run_suites(self, record: Provenance, path: Path) -> None:
        for stages in self._plan.batches():
            # What a stage's set-up changes, in the environment or on the host, ends with it.
            with self._journal.blaming(), ExitStack() as undo:
                self._run_stages(stages, undo, record, path)
        if (asked := self._plan.explain) and any(part.summary.new for part in self._flow.parts):
            self._explain(asked)

    def _explain(self, asked: Explain) -> None:
        """After every suite, so that it takes no time from any. Nothing in it fails the run."""
        from rigrun.explain import folder
        from rigrun.explain.cell_queue import CellQueue

        self._flow.account_for_the_rest()  # From here on, passing the limit is no one's failure.
        seconds = min(asked.budget, self._flow.limit.left * _EXPLAIN_SHARE - _EXPLAIN_STOP_SECONDS)
        if deadlines.cancelled() or seconds <= 0:
            self._note("the failures were not explained, because the pipeline had to stop")
            return
        try:
            paths = [Path(part.run.folder, JOURNAL) for part in self._flow.parts]
            cells = folder.cells(paths)
            queue = CellQueue(cells, asked, Deadline.after(seconds, "the budget of {} ran out"))
            with recorded(Span("explain", "explain the failures"), self._journal.write):
                self._run_trials(list(queue.waiting), queue)
            deadlines.check()
            queue.conclude(self._flow.folder)
        except (Exception, deadlines.OutOfTime) as error:
            self._note(f"the failures were not explained: {Problem.of(error).text}")

    def _run_trials(self, cells: Sequence["Recorded"], queue: "CellQueue") -> None:
        """Explain these cells' failures, each within its stage's set-up."""
        # The stage that is still set up goes first, before another's set-up replaces it.
        by_stage: dict[str, list[tuple[Recorded, Stage, Suite]]] = {
            n: [] for n in self._last_set_up
        }
        for cell in cells:
            with queue.trying([cell]):
                stage, suite = self._plan.find(cell.run.header.label)
                by_stage.setdefault(stage.name, []).append((cell, stage, suite))
        for own in filter(None, by_stage.values()):
            with queue.trying(cell for cell, _, _ in own), ExitStack() as undo:
                stage = own[0][1]
                site = self._last_set_up.get(stage.name) or self._set_up(stage, undo)
                for cell, _, suite in own:
                    request = self._plan.request(stage, suite, site)
                    queue.explain(cell, request, within=self._plan.scratch)

    def _set_up(self, stage: Stage, undo: ExitStack) -> Site:
        steps = dataclasses.replace(self._steps)
        steps.export(stage.env)
        if stage.setup:
            self._last_set_up = {}
            steps.run(stage.setup, undo)
            if not any(step.sysctl for step in stage.setup):
                self._last_set_up = {stage.name: steps.site}
        return steps.site

    def _start_container(self, chosen: engine.Engine, lease: leases.Lease) -> InContainer:
        plan, name, spec = self._plan, self._plan.container_name, self._plan.pipeline.container
        launch = launching.of(plan, chosen, lease)
        self._held.callback(os.close, launch.container.claim())
        self._held.callback(self._remove, launch.container)  # A failed start may leave one too.
        title = f"start {name} from {spec.image} with {chosen.name}"
        log = self._flow.logs.new("container")
        with timed(Span("container", title, log=logs.relative(log)), self._journal.write):
            try:
                started = startup.start(launch, plan.pipeline.step_timeout, plan.config.secrets)
            except MachineError as error:
                error.logs = (logs.store(log, error.output or str(error)),)
                raise
            logs.store(log, started.output)
            console.quote(started.output)
        if started.note:
            self._note(started.note)
        return started.site

    def _remove(self, started: container.Container) -> None:
        removal = Span("teardown", f"remove {started.name}")
        with self._journal.blaming(), timed(removal, self._journal.write):
            started.remove()

    def _run_stages(
        self, stages: Sequence[Stage], undo: ExitStack, record: Provenance, path: Path
    ) -> None:
        if self._flow.stopping:
            return
        requests = []
        for stage in stages:
            site = self._set_up(stage, undo)
            requests += [self._plan.request(stage, suite, site) for suite in stage.suites]
        for batch in [requests] if self._plan.overlaps else [[request] for request in requests]:
            with self._journal.blaming():
                for request, report in zip(batch, self._run_cells(batch), strict=True):
                    if report and report.runs[0].header.interpreter and not deadlines.stopped():
                        record.add(report.runs[0].header, request.site)
                        record.write(path)

    def _wind_up(self, uploader: Uploader) -> None:
        plan, journal = self._plan, self._journal
        # On a cluster, each job has torn down for itself.
        teardown = () if plan.flags.slurm else plan.pipeline.teardown
        self._flow.account_for_the_rest()
        with journal.blaming():
            for note in uploader.absent_folders():
                journal.write(Note(note))
            if uploader.wanted or teardown:
                self._flow.write_interim()
        with journal.blaming():
            self._settings.close()
        with deadlines.cleaning_up(_GRACE_SECONDS):
            if uploader.wanted:
                share = _UPLOAD_SHARE if teardown else 1
                with journal.blaming(), deadlines.cleaning_up(_GRACE_SECONDS * share):
                    uploader.send_all(self._flow.parts, journal.write)
            if teardown:
                self._tear_down()

    def _tear_down(self) -> None:
        pipeline, steps = self._plan.pipeline, self._steps
        unstarted = pipeline.container.image and isinstance(steps.site, Local)
        for step in pipeline.teardown:
            with self._journal.blaming():
                if unstarted and not (step.idle or on_the_host(step)):
                    title = title_of(step, "teardown")
                    why = "because the container did not start"
                    self._journal.write(Note(f"{title} was skipped, {why}"))
                else:
                    steps.run([step], self._settings, "teardown")


class _UnreportedRun(PipelineRun):
    """Its flow lies in the visit's temporary folder, and holds only the pipeline's own problems."""

    def __init__(self, plan: Plan, several: Flow, visit: unreported.Visit) -> None:
        super().__init__(plan, several)
        self._visit = visit
        if plan.flags.in_foreground:
            several.limit = NEVER

    def _begin(self) -> None:
        for note in self._plan.notes:
            self._note(note)

    def _note(self, note: str) -> None:
        console.say(f"note: {note}", "yellow")

    def _run_cells(self, requests: Sequence[Request]) -> list[Report | None]:
        for request in requests:
            if not self._flow.stopping:
                self._visit.run_cell(request)
        return [None] * len(requests)

    def _end(self, uploader: Uploader) -> int:
        if self._flow.limit.passed:  # Suites may have been left out.
            self._journal.blame(self._flow.overrun([]))
        for problem in self._journal.assembly.problems:
            self._visit.blame(problem)
        return self._visit.exit_code
