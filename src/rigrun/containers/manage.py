"""Containers that outlast the command that starts them, and those that nobody owns any more."""

import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from rigrun.base import cancel, console, files, secrets, text
from rigrun.base.errors import MachineError, UsageError, unknown
from rigrun.config.pipelines import EngineName, Pipeline
from rigrun.config.schema import Config
from rigrun.containers import container, engine
from rigrun.devices import leases
from rigrun.devices.inventory import take_stock
from rigrun.pipeline import trigger
from rigrun.pipeline.clock import Clock
from rigrun.pipeline.flags import flags_of
from rigrun.pipeline.placeholders import fill
from rigrun.pipeline.plan import new_scratch, values_of
from rigrun.plan.cell import output_root
from rigrun.process import shell
from rigrun.process.connection import Deadline
from rigrun.process.logs import Logs


def default_name(config: Config) -> str:
    """One for each workspace, so that a job's steps need not pass a name along."""
    digest = hashlib.sha256(os.fsencode(config.root)).hexdigest()[:12]
    return os.environ.get("RIGRUN_CONTAINER") or f"rigrun-{digest}"


def start(config: Config, pipeline: Pipeline, name: str, ttl: float, *, dry_run: bool) -> None:
    """Start `pipeline`'s container, which keeps its leases until it stops."""
    root, scratch = Path(config.root), new_scratch()
    pipeline = _filled(config, pipeline, scratch)
    spec, env = pipeline.container, {key: str(value) for key, value in pipeline.env.items()}
    if not spec.image:
        raise UsageError("name an image with --image, or a pipeline that has one with --pipeline")
    secrets.learn_within(config.secrets, pipeline)
    devices = take_stock(pipeline.device).devices
    count = pipeline.devices if devices and isinstance(pipeline.devices, int) else len(devices)
    if count > len(devices):
        raise MachineError(f"asked for {count} devices, but {len(devices)} are visible")

    def prepare(chosen: engine.Engine, lease: leases.Lease) -> container.Launch:
        folders = [root, Path.cwd()]
        return container.prepare(chosen, name, spec, lease, folders, scratch, env=env, ttl=ttl)

    if dry_run:
        chosen = [*engine.candidates(spec.engine), engine.Engine("docker")][0]
        console.say(shlex.join([chosen.name, *prepare(chosen, leases.Lease(devices[:count])).args]))
        return
    chosen = engine.find(spec.engine)
    if name in chosen.ask("ps", "--all", "--format={{.Names}}").stdout.split():
        raise UsageError(f"a container called {name} exists; stop it, or choose another --name")
    purpose = f"container {name}"
    lease = leases.acquire(devices, least=count, most=count, wait=pipeline.wait, purpose=purpose)
    with lease, ExitStack() as undo:
        launch = prepare(chosen, lease)
        lock = launch.box.claim()
        undo.callback(_remove_own, launch.box)
        with files.writing(scratch):
            scratch.mkdir(mode=0o700)
        launch.start(pipeline.step_timeout)
        # `wait` ends when the container does, so these descriptors close just then.
        holder = subprocess.Popen(
            [chosen.name, "wait", name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[lock, *lease.descriptors],
            start_new_session=True,
        )
        holder.returncode = 0  # It is meant to outlive this process.
        undo.pop_all()
    console.say(name)


def _filled(config: Config, pipeline: Pipeline, scratch: Path) -> Pipeline:
    """As in a run of the pipeline without flags."""
    used = (pipeline.container, pipeline.env)
    for name, spec in pipeline.inputs.items():
        if spec.required and not spec.default and fill(used, {name: ""}) != used:
            raise UsageError(
                f"ci.{pipeline.name}'s container needs {{{name}}}, and container.start takes no"
                " inputs; give that input a default"
            )
    flags = flags_of(pipeline)(dry_run=True)  # which asks for no input
    scopes = [name for name, scope in pipeline.scopes.items() if scope.default] or pipeline.suites
    values = values_of(config, pipeline, flags, trigger.read(Path(config.root)), scopes, scratch)
    return fill(pipeline, values | {"out": str(output_root(flags))})


def _remove_own(box: container.Box) -> None:
    """Another job may have taken the name first, which is why this one failed to start."""
    if box in container.existing(box.engine):
        box.remove()


def execute(
    engine_name: EngineName | None, name: str, argv: Sequence[str], timeout: float | None
) -> int:
    """Run a command in a container, and return its status. A signal reaches all that it started."""
    if not argv:
        raise UsageError("give the command after --")
    boxes = _boxes(engine_name)
    if name not in boxes:
        raise UsageError(f"{unknown('container', name, boxes)} (container.start makes one)")
    box = boxes[name]
    log = Logs(Path(box.tag.scratch), lambda _: None).new("exec")
    deadline = Deadline.after(timeout) if timeout else None
    pipe, fed = log.with_suffix(".stdin"), argv
    try:
        if _has_input():
            _forward_input(pipe)
            fed = [box.tag.python, "-I", str(container.INSIDE), "feed", str(pipe), *argv]
        command = shell.Command(fed, str(Path.cwd()), show=console.say)
        ending = shell.run(command, box.site(), box.tag.python, log, Clock(), deadline)
    finally:
        pipe.unlink(missing_ok=True)
        log.unlink(missing_ok=True)
    cancel.check()
    if ending.complaint:
        console.error(f"{argv[0]}: {ending.complaint}")
    return ending.status if ending.status >= 0 else 128 - ending.status


def _has_input() -> bool:
    """A terminal is not read, since that would stop a job that runs in the background."""
    return sys.stdin is not None and not sys.stdin.isatty()


def _forward_input(pipe: Path) -> None:
    """The engine's own stdin carries the agent's commands, so ours takes a named pipe."""

    def pump() -> None:
        with suppress(OSError), pipe.open("wb") as sink:
            while data := os.read(0, 1 << 16):
                sink.write(data)
                sink.flush()

    with files.writing(pipe):
        pipe.unlink(missing_ok=True)
        os.mkfifo(pipe, 0o600)
    # A daemon, because the command may end before its input does.
    threading.Thread(target=pump, daemon=True).start()


def stop(engine_name: EngineName | None, name: str) -> None:
    """Stopping what is gone is no error, since a job's last step runs whatever came before."""
    if not (box := _boxes(engine_name).get(name)):
        console.say(f"rigrun has no container called {name}")
        return
    with cancel.deferred(), ExitStack() as stack:
        lock = None
        with suppress(OSError):
            lock = stack.enter_context(Path(box.tag.lock).open("rb"))
        box.remove()
        # The leases end a moment after the container, and the next command may want them.
        patience = time.monotonic() + 5
        while lock and time.monotonic() < patience:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                break
            time.sleep(0.05)
    console.say(f"removed {name}")


def reap(engine_name: EngineName | None, *, dry_run: bool) -> None:
    faults, removed = [], 0
    for box in _boxes(engine_name).values():
        if not box.abandoned():
            console.say(f"spared {box.name}: its owner is alive")
        elif dry_run:
            console.say(f"would remove {box.name}")
        else:
            try:
                box.remove()
                removed += 1
                console.say(f"removed {box.name}")
            except MachineError as error:
                faults.append(str(error))
    console.say(f"{text.plural(removed, 'container')} removed")
    if faults:
        raise MachineError("; ".join(faults))


def _boxes(engine_name: EngineName | None) -> dict[str, container.Box]:
    """Those of every engine that answers. It is a fault if none does."""
    boxes: dict[str, container.Box] = {}
    answered = False
    for candidate in engine.candidates(engine_name):
        try:
            boxes |= {box.name: box for box in container.existing(candidate)}
            answered = True
        except MachineError:
            continue
    return boxes if answered else {b.name: b for b in container.existing(engine.find(engine_name))}
