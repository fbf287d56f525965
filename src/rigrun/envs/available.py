"""List the versions of torch that could be installed, by asking uv what it would choose."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import unquote

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from rigrun.base.errors import MachineError
from rigrun.envs import torch
from rigrun.envs.torch import Source
from rigrun.envs.uv import Uv


def versions(uv: Uv, sources: Sequence[Source], oldest: Version, newest: Version) -> list[Version]:
    """What the sources of this range have for uv's Python and machine, oldest first.

    uv tells only the newest, so each question leaves out the last answer. In return, indexes,
    folders, logins, tags and yanked files count exactly as in an installation.
    """
    prereleases = oldest.is_prerelease or newest.is_prerelease
    found: set[Version] = set()
    for source in sources:
        if source.notice and {oldest, newest} <= found:  # A last resort has other builds.
            break
        with suppress(MachineError):  # It has no more, or is out of reach.
            for version in _newest_first(uv, source, prereleases=prereleases):
                found.add(version)
    return sorted(found)


def _newest_first(uv: Uv, source: Source, *, prereleases: bool) -> Iterator[Version]:
    if torch.is_wheel(source.requirement):
        name = unquote(source.requirement.rpartition("/")[2])
        yield Version(parse_wheel_filename(name)[1].public)
        return
    uv = (uv.with_only(source.origin) if source.origin else uv).for_driver(source.driver)
    policy = f"--prerelease={'allow' if prereleases else 'disallow'}"
    request = ["pip", "install", "--no-deps", policy, source.requirement, *source.options]
    older: list[str] = []
    while newest := uv.plan(*request, *older).get("torch"):
        yield (version := Version(Version(newest).public))
        older = [f"torch<={version},!={version}"]  # `<` would pass over its own nightlies.
