"""Whether an interpreter has what a combination of a suite's matrix stands for."""

from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rigrun.config.schema import Suite
from rigrun.envs import torch
from rigrun.envs.interpreters import Interpreter, markers_of


def misfits(suite: Suite, found: Interpreter, *, managed: bool) -> Iterator[str]:
    """Each thing that the cell is for, and that the interpreter is not known to have.

    uv's settings can override a version, so versions are checked in a managed environment too.
    """
    axis = suite.torch_axis
    if axis and (not managed or torch.versions_of(axis)) and not torch.could_be(axis, found.torch):
        yield f"torch {axis}, but {found.path} has torch {found.torch}"
    for key, entries in suite.varied.items():
        for entry in entries:
            if wanted := key == "requires" and _by_version(entry):
                yield from _unmet(wanted, found)
            elif not managed:
                yield f"{key} {entry}, but {found.path} does not tell whether it has that"


def _by_version(entry: str) -> Requirement | None:
    """None for a file, a folder or a URL."""
    try:
        wanted = Requirement(entry)
    except InvalidRequirement:
        return None
    return None if wanted.url else wanted


def _unmet(wanted: Requirement, found: Interpreter) -> Iterator[str]:
    if wanted.marker and not wanted.marker.evaluate(markers_of(found.version)):
        return
    installed = {canonicalize_name(name): version for name, version in found.versions.items()}
    version = installed.get(canonicalize_name(wanted.name))
    if not version:
        yield f"{wanted}, but {found.path} has no {wanted.name}"
    elif not torch.contains(wanted.specifier, version):
        yield f"{wanted}, but {found.path} has {wanted.name} {version}"
