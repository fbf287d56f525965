"""A pipeline's container, as a run starts it and a dry run shows it."""

import os
from pathlib import Path

from rigrun.containers import launch
from rigrun.containers.engine import Engine
from rigrun.devices.leases import Lease
from rigrun.pipeline.plan import Plan


def of(plan: Plan, engine: Engine, lease: Lease) -> launch.Launch:
    steps = [*plan.pipeline.setup, *(step for stage in plan.stages for step in stage.setup)]
    clones = [Path(os.path.normpath(plan.root / s.cwd / s.to)) for s in steps if s.git and s.to]
    name, spec = plan.container_name, plan.pipeline.container
    return launch.prepare(
        engine, name, spec, lease, plan.folders, plan.scratch, env=plan.env, clones=clones
    )
