"""Decide which interpreter a cell runs in, and check that it is the one that was asked for."""

import os
import shutil
from pathlib import Path
from typing import Literal, cast, get_args

from rigrun.base.errors import MachineError, UsageError, unknown
from rigrun.config.devices import DeviceKind
from rigrun.config.environments import Torch
from rigrun.config.flags import RunFlags
from rigrun.config.schema import Config, Suite
from rigrun.config.values import Download
from rigrun.devices import vendors
from rigrun.devices.inventory import Inventory
from rigrun.envs import interpreters, lock_notes
from rigrun.envs.interpreters import Interpreter
from rigrun.envs.managed import Environment
from rigrun.process.site import Local, Site

Managed = Literal["always", "never", "if needed"]

_DOWNLOAD = "NOX_DOWNLOAD_PYTHON"
_OLDEST_PYTEST = 7


def choose(
    config: Config,
    suite: Suite,
    flags: RunFlags,
    inventory: Inventory,
    site: Site,
    managed: Managed,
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
        as_it_is = managed == "if needed" and python == found.minor and not picks_torch
        if as_it_is and not suite.varied and _has_its_torch(found, suite):
            return found
    return _environment(config, suite, flags, inventory, python)


def _has_its_torch(found: Interpreter, suite: Suite) -> bool:
    if not (axis := suite.torch_axis):
        return bool(found.torch) or not suite.bundled
    from rigrun.envs import torch

    # With a lock file, this cell would be the only one of its matrix not to follow it.
    return not suite.lock and torch.is_version(axis, found.torch)


def _environment(
    config: Config, suite: Suite, flags: RunFlags, inventory: Inventory, python: str
) -> Environment:
    from rigrun.envs import torch
    from rigrun.envs.locks import Lock
    from rigrun.envs.project import Project

    project = Project(Path(suite.root).absolute(), suite.groups, suite.extras)
    if not project.exists:
        project = Project(Path(suite.cwd).absolute(), suite.groups, suite.extras)
    lock = Lock.at(Path(suite.lock), project) if suite.lock else None

    asked = flags.torch or suite.torch_axis
    build = asked or (lock and lock.versions.get("torch")) or config.torch.build or ""
    if torch.is_wheel(build) and "://" not in build and not flags.torch:
        build = str(Path(config.root, build))
    choice = Torch(build, flags.torch_index or config.torch.index, config.torch.cpu_index)
    picked = flags.torch_index or asked or ""
    abi = suite.implied_abi if flags.abi is None else flags.abi
    return Environment(
        python,
        torch.sources(choice, inventory, python, abi) if suite.torch or picked else [],
        [*suite.requires, *(["pytest"] if suite.pytest is not None or suite.bundled else [])],
        Path(suite.cwd),
        project,
        lock,
        over_lock=picked if lock else "",
        download=_download(flags),
    )


def _download(flags: RunFlags) -> Download:
    """Under nox, its own setting. Otherwise the variable that nox would read."""
    setting = flags.download_python or os.environ.get(_DOWNLOAD) or "auto"
    if setting not in get_args(Download):
        raise UsageError(f"{_DOWNLOAD}: {unknown('value', setting, get_args(Download))}")
    return cast("Download", setting)


def locate(python: str, site: Site) -> str:
    """The program that `--interpreter` means: a name on PATH, a path, or an environment."""
    if not isinstance(site, Local):
        return python
    found = shutil.which(f"{python}/bin/python" if Path(python).is_dir() else python)
    if not found:
        raise MachineError(f"the interpreter {python} was not found; give the path of a Python")
    return str(Path(found).absolute())


def prepare(
    chosen: Interpreter | Environment, suite: Suite, flags: RunFlags, device: DeviceKind
) -> tuple[Interpreter, list[str]]:
    """The interpreter, built if need be and checked, and what the user should know of it."""
    managed = isinstance(chosen, Environment)
    found, notice = chosen.ensure() if isinstance(chosen, Environment) else (chosen, "")
    _verify(found, suite, flags, device, managed=managed)
    notices = [notice, lock_notes.note(suite, found, managed=managed)]
    if suite.torch_axis == "latest" and not managed:
        notices.append(f"this run installs nothing, so torch {found.torch} stands for the latest")
    if found.torch and not vendors.torch_serves(device, found.torch_version_keys):
        notices.append(f"torch {found.torch} was not built for {device}")
    return found, [notice for notice in notices if notice]


def _verify(
    found: Interpreter, suite: Suite, flags: RunFlags, device: DeviceKind, *, managed: bool
) -> None:
    """A run under another Python, ABI or torch than it claims is a false green."""
    if flags.python not in (None, found.minor):
        raise MachineError(
            f"Python {flags.python} was asked for, but {found.path} is {found.version};"
            " choose another --interpreter or --python"
        )
    if suite.torch and not found.torch:
        raise MachineError(
            f"suite {suite.name} needs torch, which {found.path} does not have;"
            " install it, or choose another --interpreter"
        )
    if suite.torch_axis or suite.varied:
        _verify_axes(found, suite, managed=managed)
    if suite.pytest is not None and not found.pytest:
        raise MachineError(
            f"{found.path} has no pytest; install it, or choose another --interpreter"
        )
    major = found.pytest_version.partition(".")[0]
    # A checkout of pytest that has no tags calls itself 0.1.
    if suite.pytest is not None and major.isdigit() and 0 < int(major) < _OLDEST_PYTEST:
        raise MachineError(
            f"rigrun needs pytest {_OLDEST_PYTEST} or later, and {found.path} has"
            f" {found.pytest_version}; upgrade it, or choose another --interpreter"
        )
    if found.torch and flags.abi not in (None, found.abi):
        raise MachineError(
            f"C++ ABI {flags.abi} was asked for, but torch {found.torch} in {found.path}"
            f" has ABI {'unknown' if found.abi is None else found.abi}; choose another torch or ABI"
        )
    if suite.torch and not vendors.torch_serves(device, found.torch_version_keys):
        raise MachineError(
            f"torch {found.torch} in {found.path} was not built for {device};"
            " install a build that is, or choose another --device"
        )


def _verify_axes(found: Interpreter, suite: Suite, *, managed: bool) -> None:
    from rigrun.envs import fit

    if misfit := next(fit.misfits(suite, found, managed=managed), None):
        raise MachineError(
            f"this cell is for {misfit};"
            " choose another with --axis, or let a nox session install it"
        )
