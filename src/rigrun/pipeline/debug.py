"""`rigrun debug --pipeline`: cut a pipeline down to one suite, and run that in the foreground."""

import dataclasses

from msgspec.structs import replace

from rigrun.base import console
from rigrun.base.errors import UsageError
from rigrun.config.pipelines import Pipeline
from rigrun.config.schema import Config, Suite
from rigrun.pipeline.describe import describe
from rigrun.pipeline.flags import PipelineFlags
from rigrun.pipeline.plan import Plan, make
from rigrun.pipeline.run import run_unreported
from rigrun.run import unreported
from rigrun.run.suites import first_of


def debug_in(config: Config, pipeline: Pipeline, suite: Suite, flags: PipelineFlags) -> int:
    """A suite that the pipeline does not run gets its container, set-up and env all the same."""
    if suite.name not in pipeline.all_suites or suite != config.suites[suite.name]:
        config = replace(config, suites={suite.name: suite})
        pipeline = replace(pipeline, suites=(suite.name,), scopes={}, variants={})
    scopes = [name for name, scope in pipeline.scopes.items() if suite.name in scope.suites]
    scopes.sort(key=lambda name: not pipeline.scopes[name].default)
    flags = replace(flags, force=True, upload="none", ut=flags.ut or next(iter(scopes), suite.name))
    with unreported.visit(flags, [suite]) as visit:
        plan = _only(suite, make(config, pipeline, flags, visit.folder))
        if flags.dry_run:
            console.say("\n".join(describe(plan)))
            return 0
        return run_unreported(plan, visit)


def _only(suite: Suite, plan: Plan) -> Plan:
    """The plan with the first cell of this suite, and no other."""
    for stage in plan.stages:
        if cells := [cell for cell in stage.suites if stage.originals[cell.name] == suite.name]:
            only = dataclasses.replace(stage, suites=(first_of(cells),))
            return dataclasses.replace(plan, stages=(only,), notes=())
    raise UsageError(f"{plan.name} does not run {suite.name} with this --ut or --variant")
