"""Let git in a container use the workspace, whose owner is often not the container's user."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rigrun.containers.mounts import outermost

VARIABLE = "GIT_CONFIG_SYSTEM"
"""Ubuntu 22.04's git ignores `safe.directory` in GIT_CONFIG_COUNT, which is also the user's."""

_IMAGES_OWN = ("/etc/gitconfig", "/usr/local/etc/gitconfig")


def config(folders: Iterable[Path], clones: Iterable[Path]) -> str:
    """A file for `VARIABLE`. Before git 2.46, each repository must be named by itself."""
    folders = list(folders)
    safe = [f"{folder}/*" for folder in outermost(folders)]
    safe += [str(path) for top in (*folders, *clones) for path in _with_submodules(top)]
    lines = ["[include]", *(f"path = {path}" for path in _IMAGES_OWN), "[safe]"]
    lines += [f"directory = {_quoted(path)}" for path in dict.fromkeys(safe)]
    return "\n".join(lines) + "\n"


def _with_submodules(top: Path) -> Iterator[Path]:
    yield top
    with suppress(OSError, ValueError):
        for name in re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", (top / ".gitmodules").read_text()):
            if top.resolve() in (top / name).resolve().parents:
                yield from _with_submodules(top / name)


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", value).replace("\n", r"\n") + '"'
