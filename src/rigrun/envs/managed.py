"""Managed environments. One is named by a hash of its needs, so cells with equal needs share it."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rigrun.base import console, deadlines, files
from rigrun.base.errors import MachineError
from rigrun.config.values import Download
from rigrun.envs import interpreters, requirements
from rigrun.envs.interpreters import Interpreter

if TYPE_CHECKING:  # These import packaging, which a run without a managed environment can spare.
    from rigrun.envs.locks import Lock
    from rigrun.envs.project import Project
    from rigrun.envs.torch import Source

_READY = ".rigrun-ready"
"""Written last, so an environment without it was interrupted. Holds the notice, if any."""
_UNUSED_DAYS = 30


@dataclass(frozen=True)
class Environment:
    """A virtual environment in the cache, described by its needs. `ensure` builds it."""

    python: str
    torch: Sequence["Source"]
    """Tried in turn. Empty if torch is not needed."""
    requirements: Sequence[str]
    cwd: Path
    """What the requirements' paths are relative to."""
    project: "Project"
    lock: "Lock | None" = None
    over_lock: str = ""
    """The build of torch that was asked for, if it outranks the lock file's."""
    download: Download = "auto"
    parent: Path | None = None
    cache: Path | None = None
    """For one that is not to last: the folder that holds it, and the one for uv's downloads."""

    @property
    def folder(self) -> Path:
        needs: list[object] = [self.python, *self.torch, *sorted(map(tuple, self._arguments()))]
        if self.lock:
            needs += [self.lock, self.over_lock]
        if self.download == "always":
            needs.append(self.download)
        digest = hashlib.sha256(repr(needs).encode())
        for path in self._defining_files():
            with suppress(OSError):
                digest.update(path.read_bytes())
        parent = self.parent or files.cache_dir() / "envs"
        return parent / f"py{self.python}-{digest.hexdigest()[:12]}"

    @property
    def has_projects(self) -> bool:
        """Whether it may install a project from its folder, which writes there."""
        return bool(self.lock) or any(words[0] == "-e" for words in self._arguments())

    @property
    def contents(self) -> list[str]:
        """What it is made of, in words."""
        locked = [self.lock.path.name] if self.lock else []
        torch = [str(source) for source in self.torch[:1]]
        groups = [f"group {group}" for group in self.project.groups]
        extras = [f"extra {extra}" for extra in self.project.extras]
        if self.lock and not self.over_lock and "torch" in self.lock.versions:
            torch = []
        return [*locked, *torch, *groups, *extras, *self.requirements]

    @property
    def _unlocked(self) -> "Project":
        return self.lock.unlocked if self.lock else self.project

    def _arguments(self) -> Iterator[list[str]]:
        yield from self._unlocked.arguments()
        yield from requirements.arguments(self.requirements, self.cwd)

    def _defining_files(self) -> Iterator[Path]:
        """The files whose contents are among its needs, so that an edit gets a new environment."""
        from rigrun.envs.project import PROJECT_FILES

        if self.lock:
            yield self.lock.path
            for folder in (self.project.folder, self.lock.path.parent, *self.lock.folders):
                yield from (folder / name for name in PROJECT_FILES)
        for *option, target in self._arguments():
            if "://" in target:
                continue
            if option == ["-e"]:
                yield from (Path(target.partition("[")[0], name) for name in PROJECT_FILES)
            elif option == ["--group"]:
                yield self.project.file
            elif option:
                yield from requirements.with_includes(Path(target))
            elif target.startswith("/"):
                yield Path(target)

    def ensure(self) -> tuple[Interpreter, str]:
        """The environment's interpreter, built if need be, and what the user should know of it."""
        folder = self.folder
        if found := _reuse(folder):
            return found
        base = interpreters.to_build_from(self.python, self.download)
        with files.writing(folder), _only_builder(folder):
            if not _reuse(folder):
                with console.group(f"build {folder.name}"):
                    self._build(base, folder)
        return _finished(folder)

    def _build(self, base: Interpreter | None, folder: Path) -> None:
        from rigrun.envs.install import Installation, create

        console.say(f"building a Python {self.python} environment in {folder}")
        _prune(folder.parent)
        shutil.rmtree(folder, ignore_errors=True)
        uv = create(folder, self.cwd, base.path if base else None, self.python, self.cache)
        wanted = [argument for arguments in self._arguments() for argument in arguments]
        installation = Installation(uv, self.torch, wanted, self.lock, self.over_lock)
        notices = installation.run()
        installation.check_extras(self._unlocked)
        (folder / _READY).write_text("; ".join(notices))


def holds(interpreter: Interpreter) -> bool:
    """Whether the interpreter is that of a managed environment."""
    return (Path(interpreter.path).parent.parent / _READY).exists()


@contextmanager
def _only_builder(folder: Path) -> Iterator[None]:
    """Wait until no other run is building in `folder`, and keep others out meanwhile."""
    from filelock import FileLock, Timeout

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{folder}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        console.say(f"waiting for another run to build {folder}")
        while not lock.is_locked:
            deadlines.check()
            with suppress(Timeout):
                lock.acquire(timeout=0.1)
    try:
        yield
    finally:
        lock.release()


def _finished(folder: Path) -> tuple[Interpreter, str]:
    return interpreters.probe(str(folder / "bin/python")), (folder / _READY).read_text()


def _reuse(folder: Path) -> tuple[Interpreter, str] | None:
    """An environment that was finished, and whose base interpreter still exists."""
    try:
        found = _finished(folder)
    except (OSError, MachineError):
        return None
    with suppress(OSError):
        os.utime(folder / _READY)
    return found


def _prune(parent: Path) -> None:
    """Remove environments that have long been unused. Each nightly leaves several gigabytes."""
    for marker in parent.glob(f"*/{_READY}"):
        with suppress(OSError):
            if time.time() - marker.stat().st_mtime > _UNUSED_DAYS * 86400:
                marker.unlink()
                shutil.rmtree(marker.parent)
