"""Make a recorded cell's request again, in the checkout that is at hand."""

import dataclasses
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from rigrun.base import secrets
from rigrun.config import flags as run_flags
from rigrun.config.environments import Torch
from rigrun.config.flags import RunFlags
from rigrun.config.load import load, pick
from rigrun.config.schema import Config, Suite
from rigrun.explain.folder import Recorded
from rigrun.model.events import Header
from rigrun.plan import axes
from rigrun.plan import cell as planning
from rigrun.plan.cell import Request
from rigrun.run import again, resume

F = TypeVar("F", bound=RunFlags)


def place_of(cell: Recorded) -> Path:
    """The folder that it ran from, or else the same one in the present checkout."""
    was, root = Path(cell.run.header.cwd), Path(cell.requested.root)
    if was.is_absolute() and was.is_dir():
        return was
    if root in was.parents and (same := load().root / was.relative_to(root)).is_dir():
        return same
    return Path.cwd()


@contextmanager
def working_in(folder: Path) -> Iterator[Config]:
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield load()
    finally:
        os.chdir(before)


def flags_of(cell: Recorded, kind: type[F]) -> F:
    """Call this and what follows while `working_in` the cell's place."""
    return run_flags.split([_moved(word, cell) for word in cell.requested.flags], kind)


def _moved(word: str, cell: Recorded) -> str:
    was = cell.run.header.cwd
    return word.replace(f"{was}/", f"{Path.cwd()}/") if was and not Path(was).is_dir() else word


def rebuilt(cell: Recorded, config: Config) -> Request:
    """For a cell that no pipeline ran."""
    header, requested = cell.run.header, cell.requested
    flags = flags_of(cell, RunFlags)
    suite = pick(config, [requested.suite])[0] if requested.suite else Suite.plain()
    suite = axes.with_axes(suite, header.axes)
    torch = Torch(flags.torch, flags.torch_index)
    if "--interpreter" in header.command and Path(header.interpreter).exists():
        # The very environment, which a second look at its index might have changed.
        flags = replace(flags, interpreter=header.interpreter, torch=None, torch_index=None)
    elif "--python" in header.command:  # Its combination needs an environment of its own.
        flags = replace(flags, interpreter=None, python=header.python.rpartition(".")[0])
    else:
        flags = replace(flags, interpreter=None)
    secrets.learn_within(config.secrets, suite)
    return Request(
        config,
        run_flags.apply(flags, suite),
        flags,
        "always" if requested.managed else "if needed",
        command=() if requested.suite else again.PLAIN,
        given_torch=torch,
    )


def for_trials(request: Request, cell: Recorded, parent: Path) -> Request:
    """Each trial is one attempt, and nothing is kept of it."""
    device = cell.run.header.device or request.suite.device
    suite = replace(request.suite, device=device, retries=0, history=None)
    flags = replace(
        request.flags,
        only=(),
        shard=None,
        last_failed=False,
        durations_file=None,
        args=(*request.flags.args, *cell.added_args),
    )
    return dataclasses.replace(request, suite=suite, flags=flags, parent=parent)


def header_here(cell: Recorded, request: Request) -> Header:
    """With a command that works on this machine. `request` is the one for trials."""
    header = cell.run.header
    lacks_its_pipeline = request.pipeline and header.command[:2] == ("rigrun", "run")  # an old run
    if Path(header.cwd).is_dir() and not (_lost_interpreter(header, request) or lacks_its_pipeline):
        return header
    command = again.command(request, planning.make(request))
    return replace(header, command=command, cwd=str(Path.cwd()))


def _lost_interpreter(header: Header, request: Request) -> bool:
    return "--interpreter" in header.command and not (request.pipeline or request.flags.interpreter)


def differences(cell: Recorded, request: Request) -> Iterator[str]:
    """What is not as it was in the run."""
    header, suite = cell.run.header, request.suite
    if header.host != socket.gethostname():
        yield f"the run was on another host, {header.host}"
    if not Path(header.cwd).is_dir():
        yield f"the run's checkout, {header.cwd}, is not here, so trials use {Path.cwd()}"
    if _lost_interpreter(header, request):
        yield f"the run's interpreter, {header.interpreter}, is not here, so trials use another"
    now = resume.revision(Path.cwd() if suite.bundled else Path(suite.cwd))
    if cell.revision and now and cell.revision != now:
        yield "the checkout has changed since the run, and trials use it as it is now"
    if any(secrets.MASK in word for word in cell.requested.flags):
        yield "the run's command held a secret, which its journal does not, so trials lack it"
