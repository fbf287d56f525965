"""`container.start`, `.exec`, `.stop` and `.reap`."""

from typing import Annotated

from msgspec.structs import replace

from rigrun.config.containers import EngineName
from rigrun.config.decode import INTERNAL
from rigrun.config.devices import DEVICE_CHOICES, DeviceKind
from rigrun.config.load import load
from rigrun.config.pipelines import Pipeline
from rigrun.config.values import DeviceCount, Duration, Record, about, matching
from rigrun.tasks.define import task

_Name = Annotated[str, matching("[A-Za-z0-9][A-Za-z0-9_.-]*", "letters, digits, ., - and _")]


class EngineFlags(Record, frozen=True):
    """The flag that every container task has."""

    engine: Annotated[EngineName | None, about("docker or podman. Default: what works.")] = None


class NameFlags(EngineFlags, frozen=True):
    """The flags of the tasks that work on one container."""

    name: Annotated[_Name | None, about("Default: one that belongs to this workspace.")] = None


class StartFlags(NameFlags, frozen=True):
    """The command line of `container.start`."""

    image: Annotated[str | None, about("The image to start.")] = None
    pipeline: Annotated[str | None, about("Take options, devices and env from this one.")] = None
    device: Annotated[DeviceKind | None, about(f"{DEVICE_CHOICES}.")] = None
    devices: Annotated[DeviceCount | None, about("How many to lease: N or all (all).")] = None
    wait: Annotated[Duration | None, about("How long to wait for leased devices.")] = None
    ttl: Annotated[Duration, about("When it stops by itself (6h).")] = Duration("6h")
    dry_run: Annotated[bool, about("Print the engine's command, and start nothing.")] = False


@task(StartFlags)
def start(flags: StartFlags) -> None:
    """Start a container that keeps its devices until container.stop or --ttl."""
    from rigrun.containers import manage
    from rigrun.pipeline import standalone

    config = load()
    base = config.pipeline(flags.pipeline) if flags.pipeline else Pipeline(suites=("",))
    spec = base.container
    pipeline = replace(
        base,
        container=replace(
            spec, image=flags.image or spec.image, engine=flags.engine or spec.engine
        ),
        device=flags.device or base.device,
        devices=flags.devices or base.devices,
        wait=flags.wait or base.wait,
    )
    name = flags.name or manage.default_name(config)
    standalone.start(config, pipeline, name, flags.ttl, dry_run=flags.dry_run)


class ExecFlags(NameFlags, frozen=True):
    """The command line of `container.exec`."""

    timeout: Annotated[Duration | None, about("Limit for the command.")] = None
    args: Annotated[tuple[str, ...], INTERNAL] = ()


@task(ExecFlags, name="exec")
def exec_(flags: ExecFlags) -> int:
    """Run a command in a started container: container.exec [FLAGS] -- COMMAND."""
    from rigrun.containers import manage

    name = flags.name or manage.default_name(load())
    return manage.execute(flags.engine, name, flags.args, flags.timeout)


@task(NameFlags)
def stop(flags: NameFlags) -> None:
    """Remove a started container, and free its devices."""
    from rigrun.containers import manage

    manage.stop(flags.engine, flags.name or manage.default_name(load()))


class ReapFlags(EngineFlags, frozen=True):
    """The command line of `container.reap`."""

    dry_run: Annotated[bool, about("List them, and remove nothing.")] = False


@task(ReapFlags)
def reap(flags: ReapFlags) -> None:
    """Remove rigrun's containers whose owner is dead, and no others."""
    from rigrun.containers import manage

    manage.reap(flags.engine, dry_run=flags.dry_run)
