"""Which torch build a cell gets, as a list of ways to install it, best first."""

import datetime
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from rigrun.base.errors import UsageError
from rigrun.config.environments import Torch
from rigrun.devices.inventory import Inventory
from rigrun.devices.vendors import VENDORS

# Linux wheels changed ABI during 2.6, whose builds differ among themselves.
_VERSIONS_BY_ABI = {0: "<2.6", 1: ">=2.7", None: ""}
_LATEST = "latest"
_NIGHTLY = ("nightly", "nightly_wheel")


class Source(NamedTuple):
    """One way to install torch. It is part of the hash that names a managed environment."""

    requirement: str
    options: tuple[str, ...] = ()
    """They make uv choose the index of torch and its companions."""
    origin: str = ""
    """The index of torch and its companions, if rigrun is to see to that."""
    prerelease: bool = False
    driver: str = ""
    """The version of NVIDIA's driver, by which uv chooses a build."""
    stamp: str = ""
    """A date, or a wheel's size and time: it changes when the requirement means another build."""
    notice: str = ""
    """What to tell the user if torch came from here."""

    def __str__(self) -> str:
        if self.origin:
            return f"{self.requirement} from {re.sub('//[^/]*@', '//', self.origin)}"
        if self.options:
            driver = f", for driver {self.driver}" if self.driver else ""
            return f"{self.requirement} from PyTorch's index ({' '.join(self.options)}{driver})"
        return self.requirement + ("" if "@" in self.requirement else " from the default index")


def sources(choice: Torch, inventory: Inventory, python: str, abi: int | None) -> list[Source]:
    build = (choice.build or "").strip()
    index = choice.index or os.environ.get("RIGRUN_TORCH_INDEX")
    if is_wheel(build):
        return [_wheel(build)]
    if "://" in build:
        build, index = "", build
    today = str(datetime.date.today())
    if build in _NIGHTLY:
        if not index:
            raise UsageError(
                "nightly torch needs the index of your device's nightlies: --torch-index"
            )
        return [Source("torch", origin=index, prerelease=True, stamp=today)]

    versions = versions_of(build)
    if versions is None:
        versions = SpecifierSet(_VERSIONS_BY_ABI[abi])
    if index:
        found = [Source(f"torch{versions}", origin=index, prerelease=bool(versions.prereleases))]
    elif inventory.kind == "cpu":
        found = _for_the_cpu(versions, python, choice.cpu_index)
    else:
        found = _for_a_device(_not_local(versions, _local_cpu_wheels(python)), inventory)
    if build == _LATEST:
        return [source._replace(stamp=source.stamp or today) for source in found]
    return found


def _for_the_cpu(versions: SpecifierSet, python: str, index: str | None) -> list[Source]:
    local, requirement = _local_cpu_wheels(python), f"torch{versions}"
    at_hand = [_wheel(str(local[v])) for v in sorted(versions.filter(local), reverse=True)]
    index = index or os.environ.get("RIGRUN_TORCH_CPU_INDEX", "")
    cpu = Source(requirement, () if index else ("--torch-backend", "cpu"), index)
    notice = "no CPU build of torch was within reach, so it came from the default index"
    return [*at_hand, cpu, Source(_not_local(versions, local), notice=notice)]


def _not_local(versions: SpecifierSet, local: Iterable[Version]) -> str:
    """A CPU wheel in a find-links folder would outrank the index's build of its version."""
    others = SpecifierSet(",".join(f"!={version}" for version in local))
    return f"torch{versions & others}"


def _for_a_device(requirement: str, inventory: Inventory) -> list[Source]:
    if inventory.kind != "cuda":
        return [Source(requirement, VENDORS[inventory.kind].TORCH.install_options)]
    # The default index has one build of each version, for a CUDA that this driver may not run.
    reported = (d.driver for d in inventory.devices if re.fullmatch(r"\d+(\.\d+)*", d.driver))
    driver = os.environ.get("UV_CUDA_DRIVER_VERSION") or next(reported, "")
    backend = ("--torch-backend", os.environ.get("UV_TORCH_BACKEND") or "auto")
    notice = "no build of torch for this driver was within reach, so it came from the default index"
    return [Source(requirement, backend, driver=driver), Source(requirement, notice=notice)]


def is_wheel(build: str) -> bool:
    return bool(re.search(r"\.whl([?#]|$)", build))


def is_version(build: str, installed: str) -> bool:
    """Whether `build` is a version or a range, and the `installed` version is in it."""
    versions = versions_of(build)
    return versions is not None and contains(versions, installed)


def could_be(build: str, installed: str) -> bool:
    """Whether a torch that rigrun did not install may pass for `build`, going by its version."""
    if is_wheel(build):
        named = re.search(r"torch-([^-/]+)-[^/]*\.whl", unquote(build))
        return named is not None and is_version(named[1], installed)
    if build in _NIGHTLY:
        return ".dev" in installed
    return build == _LATEST or is_version(build, installed)


def contains(versions: SpecifierSet, installed: str) -> bool:
    try:
        return versions.contains(Version(installed), prereleases=True)
    except InvalidVersion:
        return False


def versions_of(build: str) -> SpecifierSet | None:
    """2.11 means any 2.11.x. None, if `build` is of another kind than a version or a range."""
    if build in ("", _LATEST, *_NIGHTLY) or is_wheel(build) or "://" in build:
        return None
    words = build.removeprefix("torch")
    if words[:1].isdigit():
        words = f"=={words}.*" if re.fullmatch(r"\d+(\.\d+)?", words) else f"=={words}"
    try:
        return SpecifierSet(words)
    except InvalidSpecifier:
        raise UsageError(
            f"torch: {build!r} is not a version, a wheel, an index, latest or nightly"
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
    links = os.environ.get("PIP_FIND_LINKS", "").split()
    links += os.environ.get("UV_FIND_LINKS", "").split(",")
    pattern = f"torch-*+cpu-cp{python.replace('.', '')}-*{os.uname().machine}.whl"
    wheels = {}
    for folder in filter(None, links):
        for wheel in Path(folder.removeprefix("file://")).glob(pattern):
            with suppress(InvalidWheelFilename):
                wheels[parse_wheel_filename(wheel.name)[1]] = wheel
    return wheels
