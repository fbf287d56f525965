"""A pipeline on a cluster: each job sets up, tests and tears down, and the submitter uploads."""

from msgspec.structs import replace

from rigrun.pipeline.plan import Plan
from rigrun.run.sharded import Submission


def of(plan: Plan) -> Submission:
    config, devices = plan.config, plan.pipeline.devices
    if isinstance(devices, int) and not config.slurm.gpus:
        config = replace(config, slurm=replace(config.slurm, gpus=devices))
    flags, command = replace(plan.flags, upload="none"), ("rigrun", plan.name)
    return Submission(config, plan.name, plan.suites, flags, command, plan.trigger.variables())
