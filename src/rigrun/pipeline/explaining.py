"""`rigrun explain` for a pipeline's cells: set the pipeline up again, and run trials in it."""

import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import console, deadlines
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError, UsageError
from rigrun.ci import trigger
from rigrun.config.schema import Config
from rigrun.containers.engine import Engine
from rigrun.devices.leases import Lease
from rigrun.explain import folder, requests, scratch
from rigrun.explain.cell_queue import CellQueue
from rigrun.explain.folder import Recorded
from rigrun.pipeline import placeholders
from rigrun.pipeline.flags import flags_of
from rigrun.pipeline.plan import Plan, make
from rigrun.pipeline.provenance import Provenance
from rigrun.pipeline.run import PipelineRun
from rigrun.pipeline.uploading import Uploader
from rigrun.process.site import InContainer, Local
from rigrun.run import flow
from rigrun.run.flow import Flow

_TEARDOWN_SECONDS = 2
"""How long teardown may go on after the budget has run out."""


def set_up_again(config: Config, cells: Sequence[Recorded], queue: CellQueue) -> None:
    """The cells are of one run of one pipeline."""
    requested = cells[0].requested
    pipeline = config.pipeline(requested.pipeline)
    flags = replace(requests.flags_of(cells[0], flags_of(pipeline)), force=True, upload="none")
    now = trigger.read(Path(config.root))
    pr, commit, branch = (requested.trigger.get(k, v) for k, v in placeholders.facts(now).items())
    then = dataclasses.replace(now, pr=pr, commit=commit, branch=branch)
    if folder.is_our_pipelines(out := Path(cells[0].run.folder).parent):
        own = Path(os.environ["RIGRUN_PIPELINE_SCRATCH"])
        _as_a_step(make(config, pipeline, flags, out, then, own), cells, queue)
        return
    with scratch.folder() as out:
        plan = make(config, pipeline, flags, out, then)
        with (
            scratch.if_killed("rm", "-rf", "--", str(plan.scratch)),
            flow.start(plan.name, plan.flags, out, out) as several,
        ):
            _ExplainingRun(plan, several, cells, queue).run()


def _as_a_step(plan: Plan, cells: Sequence[Recorded], queue: CellQueue) -> None:
    """A teardown step has inherited what the pipeline's own set-up did, and no more."""
    for cell in cells:
        with queue.trying([cell]):
            stage, suite = plan.find(cell.run.header.label)
            if plan.holds_devices or stage.setup:
                raise UsageError(
                    "a step cannot use its pipeline's container, lease or a stage's set-up;"
                    f" set `explain = true` in pipelines.{plan.pipeline.name} instead"
                )
            queue.explain(cell, plan.request(stage, suite, Local(env=stage.env)))


class _ExplainingRun(PipelineRun):
    """Its flow lies in a temporary folder, and holds only the pipeline's own problems."""

    def __init__(
        self, plan: Plan, several: Flow, cells: Sequence[Recorded], queue: CellQueue
    ) -> None:
        super().__init__(plan, several)
        self._cells, self._queue = cells, queue
        several.limit = queue.limit

    def _begin(self) -> None:
        pass

    def _note(self, note: str) -> None:
        console.say(f"note: {note}", "yellow")

    def _start_container(self, chosen: Engine, lease: Lease) -> InContainer:
        stop = ("container.stop", f"--engine={chosen.name}", f"--name={self._plan.container_name}")
        self._held.enter_context(scratch.if_killed(sys.executable, "-m", "rigrun", *stop))
        return super()._start_container(chosen, lease)

    def _run_suites(self, record: Provenance, path: Path) -> None:
        self._run_trials(self._cells, self._queue)

    def _tear_down(self) -> None:
        seconds = max(self._queue.limit.left, 0) + _TEARDOWN_SECONDS
        with deadlines.within(Deadline.after(seconds, self._queue.limit.why)):
            super()._tear_down()

    def _end(self, uploader: Uploader) -> int:
        problems = self._journal.assembly.problems
        if problems and any(cell in self._queue.waiting for cell in self._cells):
            deadlines.check()
            raise MachineError(problems[0].text)
        for problem in () if deadlines.cancelled() else problems:
            self._note(problem.text)
        return 0
