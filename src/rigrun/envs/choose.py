"""Decide which interpreter a cell runs in, and check that it is the one that was asked for."""

import shutil
from pathlib import Path
from typing import Literal

from rigrun.base.errors import MachineError, UsageError
from rigrun.config.devices import DeviceKind
from rigrun.config.environments import Torch
from rigrun.config.flags import RunFlags
from rigrun.config.schema import Config, Suite
from rigrun.envs import interpreters
from rigrun.envs.interpreters import Interpreter
from rigrun.envs.managed import Environment
from rigrun.process.site import Local, Site

Managed = Literal["always", "never", "if needed"]


def choose(
    config: Config, suite: Suite, flags: RunFlags, device: DeviceKind, site: Site, managed: Managed
) -> Interpreter | Environment:
    """An interpreter that is there, or an environment that may have to be built."""
    here = isinstance(site, Local)
    picks_torch = bool(flags.torch or flags.torch_index)
    if flags.interpreter or not here or managed == "never":
        if picks_torch:
            raise UsageError("--torch needs a managed environment, and this run installs nothing")
        if flags.interpreter:
            return interpreters.probe(locate(flags.interpreter, site), site)
        found = interpreters.active(site)
        wrong = flags.python not in (None, found.minor)
        return interpreters.find(flags.python) if flags.python and wrong and here else found

    python = flags.python
    if managed == "if needed" or not python:
        found = interpreters.active(site)
        python = python or found.minor
        lacks_torch = suite.bundled and not found.torch
        if managed == "if needed" and python == found.minor and not (lacks_torch or picks_torch):
            return found
    from rigrun.envs.torch import sources  # It imports packaging, which other runs can spare.

    build = flags.torch or config.torch.build
    if build and not flags.torch and build.endswith(".whl") and "://" not in build:
        build = str(Path(config.root, build))
    torch = Torch(build, flags.torch_index or config.torch.index, config.torch.cpu_index)
    abi = 1 if flags.abi is None else flags.abi
    return Environment(
        python,
        sources(torch, device, python, abi) if suite.torch or picks_torch else [],
        [*suite.requires, *(["pytest"] if suite.pytest is not None or suite.bundled else [])],
        Path(suite.cwd),
    )


def locate(python: str, site: Site) -> str:
    if not isinstance(site, Local):
        return python
    found = shutil.which(f"{python}/bin/python" if Path(python).is_dir() else python)
    if not found:
        raise MachineError(f"the interpreter {python} was not found")
    return str(Path(found).absolute())


def verify(found: Interpreter, suite: Suite, flags: RunFlags, device: DeviceKind) -> None:
    """A run under another Python, ABI or torch than it claims is a false green."""
    if flags.python not in (None, found.minor):
        raise MachineError(
            f"Python {flags.python} was asked for, but {found.path} is {found.version}"
        )
    if suite.torch and not found.torch:
        raise MachineError(f"suite {suite.name} needs torch, which {found.path} does not have")
    if suite.pytest is not None and not found.pytest:
        raise MachineError(
            f"{found.path} has no pytest; install it, or choose another --interpreter"
        )
    if found.torch and flags.abi not in (None, found.abi):
        raise MachineError(
            f"C++ ABI {flags.abi} was asked for, but torch {found.torch} in {found.path}"
            f" has ABI {'unknown' if found.abi is None else found.abi}; choose another torch or ABI"
        )
    if suite.torch and device not in ("cpu", found.torch_device):
        raise MachineError(f"torch {found.torch} in {found.path} was not built for {device}")
