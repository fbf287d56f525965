"""`container.start`: a pipeline's container by itself, for a job that runs its own steps in it."""

import shlex
from pathlib import Path

from rigrun.base import console, secrets, text
from rigrun.base.errors import MachineError, UsageError
from rigrun.ci import trigger
from rigrun.config.pipelines import Pipeline
from rigrun.config.placeholders import fill
from rigrun.config.schema import Config
from rigrun.config.values import variables
from rigrun.containers import container, engine, launch, manage
from rigrun.devices import leases, waiting
from rigrun.devices.device import Device
from rigrun.devices.inventory import take_stock
from rigrun.pipeline.flags import flags_of
from rigrun.pipeline.plan import values_of
from rigrun.plan.cell import output_root


def start(config: Config, pipeline: Pipeline, name: str, ttl: float, *, dry_run: bool) -> None:
    """Start `pipeline`'s container, which keeps its leases until it stops."""
    root, scratch = Path(config.root), container.new_scratch()
    pipeline = _filled(config, pipeline, scratch)
    spec, env = pipeline.container, variables(pipeline.env)
    if not spec.image:
        raise UsageError("name an image with --image, or a pipeline that has one with --pipeline")
    secrets.learn_within(config.secrets, pipeline)
    devices, count = _devices(pipeline)

    def prepare(chosen: engine.Engine, lease: leases.Lease) -> launch.Launch:
        folders = [root, Path.cwd()]
        return launch.prepare(chosen, name, spec, lease, folders, scratch, env=env, ttl=ttl)

    if dry_run:
        chosen = engine.presumed(spec.engine)
        console.say(
            shlex.join([chosen.name, *prepare(chosen, leases.Lease(devices[:count])).args()])
        )
        return
    chosen = engine.find(spec.engine)
    if name in chosen.ask("ps", "--all", "--format={{.Names}}").stdout.split():
        raise UsageError(f"a container called {name} exists; stop it, or choose another --name")
    purpose = f"container {name}"
    with waiting.acquire(
        devices, least=count, most=count, wait=pipeline.wait, purpose=purpose
    ) as lease:
        manage.start(prepare(chosen, lease), lease, pipeline.step_timeout, config.secrets)
    console.say(name)


def _devices(pipeline: Pipeline) -> tuple[tuple[Device, ...], int]:
    """Those to choose from, and how many to lease."""
    inventory = take_stock(pipeline.device)
    for fault in inventory.faults:
        console.error(fault)
    if not inventory.devices:
        return (), 0
    usable = len(inventory.sound)
    count = pipeline.devices if isinstance(pipeline.devices, int) else max(usable, 1)
    if count > usable:
        wanted = text.plural(count, "device")
        raise MachineError(f"asked for {wanted}, but this machine has {usable} usable")
    return inventory.sound, count


def _filled(config: Config, pipeline: Pipeline, scratch: Path) -> Pipeline:
    """With its placeholders filled, as in a run of the pipeline without flags."""
    used = (pipeline.container, pipeline.env)
    for name, spec in pipeline.inputs.items():
        if spec.required and not spec.default and fill(used, {name: ""}) != used:
            raise UsageError(
                f"ci.{pipeline.name}'s container needs {{{name}}}, and container.start takes no"
                " inputs; give that input a default"
            )
    flags = flags_of(pipeline)(dry_run=True)  # A dry run asks for no input.
    scopes = [name for name, scope in pipeline.scopes.items() if scope.default] or pipeline.suites
    values = values_of(config, pipeline, flags, trigger.read(Path(config.root)), scopes, scratch)
    return fill(pipeline, values | {"out": str(output_root(flags))})
