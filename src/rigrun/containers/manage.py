"""Containers that outlast the command that starts them, and those that nobody owns any more."""

import fcntl
import hashlib
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from rigrun.base import console, deadlines, files, secrets, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError, UsageError, unknown
from rigrun.config.containers import EngineName
from rigrun.config.schema import Config
from rigrun.containers import container, engine, startup
from rigrun.containers.launch import Launch
from rigrun.devices.leases import Lease
from rigrun.process import shell
from rigrun.process.logs import Logs
from rigrun.process.site import CHORES


def default_name(config: Config) -> str:
    """One for each workspace, so that a job's steps need not pass a name along."""
    digest = hashlib.sha256(os.fsencode(config.root)).hexdigest()[:12]
    return os.environ.get("RIGRUN_CONTAINER") or f"rigrun-{digest}"


def start(launch: Launch, lease: Lease, timeout: float, secret_names: tuple[str, ...]) -> None:
    """Start a container that holds `lease` until it stops."""
    started, scratch = launch.container, Path(launch.container.tag.scratch)
    with ExitStack() as undo:
        lock = started.claim()
        undo.callback(_remove_own, started)
        with files.writing(scratch):
            scratch.mkdir(mode=0o700)
        if note := startup.start(launch, timeout, secret_names).note:
            console.error(f"note: {note}")
        # `wait` ends when the container does, so these descriptors close just then.
        holder = subprocess.Popen(
            [started.engine.name, "wait", started.name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[lock, *lease.descriptors],
            start_new_session=True,
        )
        holder.returncode = 0  # It is meant to outlive this process.
        undo.pop_all()


def _remove_own(started: container.Container) -> None:
    """Another job may have taken the name first, which is why this one failed to start."""
    with deadlines.cleaning_up():
        if started in container.existing(started.engine):
            started.remove()


def execute(
    engine_name: EngineName | None, name: str, argv: Sequence[str], timeout: float | None
) -> int:
    """Run a command in a container, and return its status. A signal reaches all that it started."""
    if not argv:
        raise UsageError("give the command after --")
    containers = _by_name(engine_name)
    if name not in containers:
        raise UsageError(f"{unknown('container', name, containers)} (container.start makes one)")
    found = containers[name]
    site = found.site()
    secrets.learn(env=site.inherited_env())
    log = Logs(Path(found.tag.scratch), lambda _: None).new("exec")
    pipe, wrapped = log.with_suffix(".stdin"), argv
    try:
        if _has_input():
            _forward_input(pipe)
            wrapped = [found.tag.python, "-I", str(CHORES), "with_stdin", str(pipe), *argv]
        command = shell.Command(wrapped, str(Path.cwd()), show=console.say)
        ending = shell.run(command, site, found.tag.python, log, Deadline.after(timeout))
    finally:
        pipe.unlink(missing_ok=True)
        log.unlink(missing_ok=True)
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
    if not (found := _by_name(engine_name).get(name)):
        console.say(f"rigrun has no container called {name}")
        return
    with deadlines.cleaning_up(), ExitStack() as stack:
        lock = None
        with suppress(OSError):
            lock = stack.enter_context(Path(found.tag.lock).open("rb"))
        found.remove()
        # The leases end a moment after the container, and the next command may want them.
        deadline = Deadline.after(5)
        while lock and not deadline.passed:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                break
            deadlines.sleep(0.05)
    console.say(f"removed {name}")


def reap(engine_name: EngineName | None, *, dry_run: bool) -> None:
    faults, removed = [], 0
    for found in _by_name(engine_name).values():
        if not found.abandoned():
            console.say(f"spared {found.name}: its owner is alive")
        elif dry_run:
            console.say(f"would remove {found.name}")
        else:
            try:
                found.remove()
                removed += 1
                console.say(f"removed {found.name}")
            except MachineError as error:
                faults.append(str(error))
    console.say(f"{text.plural(removed, 'container')} removed")
    if faults:
        raise MachineError("; ".join(faults))


def _by_name(engine_name: EngineName | None) -> dict[str, container.Container]:
    """Those of every engine that answers. It is a fault if none does."""
    listings = []
    for candidate in engine.candidates(engine_name):
        with suppress(MachineError):
            listings.append(container.existing(candidate))
    if not listings:  # `find` says what is wrong with each engine.
        listings.append(container.existing(engine.find(engine_name)))
    return {found.name: found for listing in listings for found in listing}
