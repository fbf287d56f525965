"""A pipeline on a cluster: each job sets up, tests and tears down, and the submitter uploads."""

from msgspec.structs import replace

from rigrun.pipeline.plan import Plan
from rigrun.run.sharded import Submission


def of(plan: Plan) -> Submission:
    config, cause, devices = plan.config, plan.trigger, plan.pipeline.devices
    if isinstance(devices, int) and not config.slurm.gpus:
        config = replace(config, slurm=replace(config.slurm, gpus=devices))
    # The jobs must apply the rules as we did, and may not see the CI system's event file.
    env = {
        "RIGRUN_EVENT": cause.event,
        "RIGRUN_LABELS": ",".join(cause.labels),
        "RIGRUN_TITLE": cause.title,
        "RIGRUN_BASE": cause.base,
        "PR_ID": cause.pr,
        "COMMIT_ID": cause.commit,
        "BRANCH": cause.branch,
    }
    flags, command = replace(plan.flags, upload="none"), ("rigrun", plan.name)
    env = {name: value for name, value in env.items() if value}
    return Submission(config, plan.name, plan.suites, flags, command, env)
