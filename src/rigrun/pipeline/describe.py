"""A pipeline's plan in words. Nothing is started, installed, leased or written."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from rigrun.base import text
from rigrun.base.errors import MachineError
from rigrun.config.flags import spell
from rigrun.config.pipelines import Step
from rigrun.config.values import variables
from rigrun.containers import engine
from rigrun.devices.inventory import take_stock
from rigrun.devices.leases import Lease
from rigrun.pipeline import launching, rules, steps
from rigrun.pipeline.plan import Plan
from rigrun.plan import describe as cells
from rigrun.process.site import InContainer, Local, Site

ON_THE_HOST = "no image is configured, so this runs on the host"


def describe(plan: Plan) -> Iterator[str]:
    pipeline, upload = plan.pipeline, plan.upload
    limits = {"the pipeline": pipeline.timeout, "a step": pipeline.step_timeout}
    yield f"{plan.name}: {pipeline.description}".rstrip(": ")
    yield from _rows("when", rules.describe(pipeline.when))
    yield from _rows("skip", rules.describe(pipeline.skip))
    yield from _rows("verdict", plan.skipped and f"would be skipped: {plan.skipped}")
    yield from _rows("note", *plan.notes)
    yield from _rows(
        "limits", ", ".join(f"{text.duration(s)} for {w}" for w, s in limits.items() if s)
    )
    site, how = _site(plan)
    yield from _rows("container", how)
    yield from _rows("env", _assignments(plan.env))
    yield from _steps("set-up", pipeline.setup)
    if pipeline.max_memory is not None:
        idle = f"until each device uses at most {pipeline.max_memory:g}% of its memory"
        yield from _rows("wait", f"up to {text.duration(pipeline.wait)}, {idle}")
    for stage in plan.stages:
        yield from _rows("stage", stage.name)
        yield from _steps("set-up", stage.setup)
        for suite in stage.suites:
            first, *rest = cells.describe(plan.request(stage, suite, site))
            yield from _rows("suite", first)
            yield from (f"  {line}" for line in rest)
    yield from _rows("report", f"{plan.out}; failed tests exit {pipeline.failure_code}")
    if asked := plan.explain:
        yield from _rows("explain", f"after a failure, with {shlex.join(spell(asked))}")
    details = [f"{path} as {key}/" for key, path in upload.folders.items()]
    if upload.exclude:
        details.append(f"without {', '.join(upload.exclude)}")
    if upload.endpoint:
        details.append(f"through {upload.endpoint}")
    yield from _rows("upload", ", ".join([upload.to, *details]) if upload.to else "nowhere")
    yield from _steps("teardown", pipeline.teardown)
    also = "the container and " if isinstance(site, InContainer) else ""
    yield from _rows("remove", f"{also}{plan.scratch}")


def _site(plan: Plan) -> tuple[Site, str]:
    spec = plan.pipeline.container
    if not spec.image:
        return Local(), ON_THE_HOST
    try:
        devices = take_stock(plan.device).sound
    except MachineError:
        devices = ()  # Each suite's own lines say why.
    count = plan.pipeline.devices
    lease = Lease(devices[:count] if isinstance(count, int) else devices)
    chosen = engine.presumed(spec.engine)
    launch = launching.of(plan, chosen, lease)
    return launch.container.site(launch.lease), shlex.join([chosen.name, *launch.args()])


def _steps(phase: str, listed: Sequence[Step]) -> Iterator[str]:
    for step in listed:
        if step.idle:
            yield from _rows(phase, steps.left_out(step))
            continue
        where = f" in {step.cwd}" if step.cwd != "." else ""
        env = f" with {_assignments(variables(step.env))}" if step.env else ""
        limit = f", for up to {text.duration(step.timeout)}" if step.timeout else ""
        yield from _rows(phase, steps.describe(step) + where + env + limit)


def _assignments(env: Mapping[str, str | None]) -> str:
    return " ".join(cells.assignments(env))


def _rows(label: str, *values: str) -> Iterator[str]:
    return (f"  {label:10} {value}" for value in values if value)
