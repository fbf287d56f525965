"""Which torch build a cell gets, as a list of ways to install it, best first."""

import datetime
import os
import re
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from rigrun.base.errors import UsageError
from rigrun.config.devices import DeviceKind
from rigrun.config.environments import Torch
from rigrun.devices.vendors import VENDORS

# Linux wheels changed ABI during 2.6, whose builds differ among themselves.
_VERSIONS_BY_ABI = {0: "<2.6", 1: ">=2.7", None: ""}
_NIGHTLY = ("nightly", "nightly_wheel")


class Source(NamedTuple):
    """One way to install torch. It is part of the hash that names a managed environment."""

    requirement: str
    options: tuple[str, ...] = ()
    """Where uv is to look, for torch and for what torch needs."""
    origin: str = ""
    """If set, torch itself comes from here and nowhere else, so that no other build slips in."""
    stamp: str = ""
    """A date, or a wheel's size and time: it changes when the requirement means another build."""
    notice: str = ""
    """What to tell the user if torch came from here."""


def sources(choice: Torch, device: DeviceKind, python: str, abi: int | None) -> list[Source]:
    build, index = (
        (choice.build or "").strip(),
        choice.index or os.environ.get("RIGRUN_TORCH_INDEX"),
    )
    if re.search(r"\.whl([?#]|$)", build):
        return [_wheel(build)]
    if "://" in build:
        build, index = "", build
    if build in _NIGHTLY:
        if not index:
            raise UsageError(
                "nightly torch needs the index of your device's nightlies: --torch-index"
            )
        nightly = ("--prerelease", "allow", "--index", index)
        return [Source("torch", nightly, index, stamp=str(datetime.date.today()))]

    versions = _versions(build) if build else SpecifierSet(_VERSIONS_BY_ABI[abi])
    requirement = f"torch{versions}"
    if index:
        return [Source(requirement, ("--index", index), index)]
    local = _local_cpu_wheels(python)
    if device != "cpu":
        # A CPU wheel in a find-links folder would outrank the index's build of its version.
        others = SpecifierSet(",".join(f"!={version}" for version in local))
        return [Source(f"torch{versions & others}", VENDORS[device].TORCH.install_options)]
    if matching := sorted(versions.filter(local), reverse=True):
        return [_wheel(str(local[matching[0]]))]
    cpu_index = choice.cpu_index or os.environ.get("RIGRUN_TORCH_CPU_INDEX", "")
    options = ("--index", cpu_index) if cpu_index else ("--torch-backend", "cpu")
    notice = "no CPU build of torch was within reach, so it came from the default index"
    return [Source(requirement, options, cpu_index), Source(requirement, notice=notice)]


def _versions(build: str) -> SpecifierSet:
    """2.11 means any 2.11.x."""
    words = build.removeprefix("torch")
    if words[:1].isdigit():
        words = f"=={words}.*" if re.fullmatch(r"\d+(\.\d+)?", words) else f"=={words}"
    try:
        return SpecifierSet(words)
    except InvalidSpecifier:
        raise UsageError(
            f"torch: {build!r} is not a version, a wheel, an index or nightly"
        ) from None


def _wheel(location: str) -> Source:
    if "://" in location:
        return Source(f"torch @ {location}")
    try:
        stat = Path(location).stat()
    except OSError as error:
        raise UsageError(f"torch: {location}: {error.strerror}") from None
    uri = Path(location).absolute().as_uri()
    return Source(f"torch @ {uri}", stamp=f"{stat.st_size} {stat.st_mtime_ns}")


def _local_cpu_wheels(python: str) -> dict[Version, Path]:
    """The CPU builds for this Python in the folders that pip or uv is told to look in."""
    links = os.environ.get("PIP_FIND_LINKS", "").split() + os.environ.get(
        "UV_FIND_LINKS", ""
    ).split(",")
    pattern = f"torch-*+cpu-cp{python.replace('.', '')}-*{os.uname().machine}.whl"
    wheels = {}
    for folder in filter(None, links):
        for wheel in Path(folder.removeprefix("file://")).glob(pattern):
            try:
                wheels[parse_wheel_filename(wheel.name)[1]] = wheel
            except InvalidWheelFilename:
                continue
    return wheels
