"""Managed environments. One is named by a hash of its needs, so cells with equal needs share it."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rigrun.base import commands, console, deadlines, files
from rigrun.base.errors import MachineError
from rigrun.envs import interpreters
from rigrun.envs.interpreters import Interpreter

if TYPE_CHECKING:
    from rigrun.envs.torch import Source

_READY = ".rigrun-ready"
"""Written last, so an environment without it was interrupted. Holds the notice, if any."""
_UNUSED_DAYS = 30
_INSTALL_SECONDS = 3600
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_PATH = r"(?:\.|[\w.-]*/)"
_LOCAL_LINE = re.compile(rf"^[ \t]*((?:-e[ \t]*[\w./]|{_PATH})[^\s:;]*)\s*(?:#.*)?$", re.MULTILINE)
_ARCHIVE = re.compile(r"\.(whl|zip|tar\.gz)(\[.*\])?$")
_OTHER_INDEXES = re.compile(r"(PIP|UV)_(EXTRA_INDEX_URL|INDEX(_URL)?|DEFAULT_INDEX|FIND_LINKS)")


@dataclass(frozen=True)
class Environment:
    """A virtual environment in the cache, described by its needs. `ensure` builds it."""

    python: str
    torch: Sequence["Source"]
    """Tried in turn. Empty if torch is not needed."""
    requirements: Sequence[str]
    cwd: Path
    """What the requirements' paths are relative to."""

    @property
    def folder(self) -> Path:
        needs = [self.python, *self.torch, *sorted(map(tuple, self._arguments()))]
        digest = hashlib.sha256(repr(needs).encode())
        for path in self._defining_files():
            with suppress(OSError):
                digest.update(path.read_bytes())
        return files.cache_dir() / "envs" / f"py{self.python}-{digest.hexdigest()[:12]}"

    def _arguments(self) -> Iterator[list[str]]:
        """A project folder is installed editable, or the tests would run against a stale copy."""
        for requirement in self.requirements:
            yield (arguments := self._argument(requirement))
            if arguments[0] == "-r" and "://" not in arguments[1]:
                for path in _with_includes(Path(arguments[1]), set()):
                    yield from map(self._argument, _LOCAL_LINE.findall(files.read_text(path)))

    def _argument(self, requirement: str) -> list[str]:
        words = requirement.strip()
        option = words[:2] if words.startswith(("-r", "-c", "-e")) else ""
        target = words.removeprefix(option).strip()
        if "://" in target or not (option or re.match(_PATH, target)):
            return [*option.split(), target]
        option = option or ("" if _ARCHIVE.search(target) else "-e")
        return [*option.split(), os.path.normpath(self.cwd / target)]

    def _defining_files(self) -> Iterator[Path]:
        for *option, target in self._arguments():
            if "://" in target:
                continue
            if option == ["-e"]:
                yield from (Path(target.partition("[")[0], name) for name in _PROJECT_FILES)
            elif option:
                yield from _with_includes(Path(target), set())
            elif target.startswith("/"):
                yield Path(target)

    def ensure(self) -> tuple[Interpreter, str]:
        """The environment's interpreter, built if need be, and what the user should know of it."""
        folder = self.folder
        if found := _reuse(folder):
            return found
        from filelock import FileLock, Timeout

        base = interpreters.find(self.python)
        with files.writing(folder):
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
                if not _reuse(folder):
                    with console.group(f"build {folder.name}"):
                        self._build(base, folder)
            finally:
                lock.release()
        return interpreters.probe(str(folder / "bin/python")), (folder / _READY).read_text()

    def _build(self, base: Interpreter, folder: Path) -> None:
        console.say(f"building a Python {self.python} environment in {folder}")
        _prune(folder.parent)
        shutil.rmtree(folder, ignore_errors=True)
        self._uv("venv", "--no-project", "--python", base.path, str(folder))
        install = ("pip", "install", "--python", str(folder / "bin/python"))
        wanted = [argument for arguments in self._arguments() for argument in arguments]
        source = self._install_torch(install) if self.torch else None
        if wanted:
            console.say(f"installing {' '.join(wanted)}")
            # torch is named again, so that no other requirement replaces the chosen build.
            self._uv(*install, *wanted, *([*source.options, source.requirement] if source else []))
        (folder / _READY).write_text(source.notice if source else "")

    def _install_torch(self, install: Sequence[str]) -> "Source":
        for source in self.torch:
            console.say(f"installing {' '.join((source.requirement, *source.options))}")
            request = (*install, *source.options, source.requirement)
            try:
                if source.origin:
                    only = ("--no-config", "--no-deps", "--default-index", source.origin)
                    self._uv(*request, *only, isolated=True)
                self._uv(*request)
                break
            except MachineError:
                if source is self.torch[-1]:
                    raise
        return source

    def _uv(self, *args: str, isolated: bool = False) -> None:
        from uv import find_uv_bin

        env = dict(os.environ)
        if isolated:
            env = {name: value for name, value in env.items() if not _OTHER_INDEXES.fullmatch(name)}
        else:  # uv does not read pip's settings, in which most CI machines name their mirror.
            for pips, uvs in (("INDEX_URL", "DEFAULT_INDEX"), ("FIND_LINKS", "FIND_LINKS")):
                if (value := env.get(f"PIP_{pips}")) and "UV_INDEX_URL" not in env:
                    env.setdefault(f"UV_{uvs}", ",".join(value.split()))
        argv = [find_uv_bin(), *args]
        commands.ask(argv, timeout=_INSTALL_SECONDS, env=env, cwd=self.cwd)


def _with_includes(path: Path, seen: set[Path]) -> Iterator[Path]:
    if path not in seen:
        seen.add(path)
        yield path
        for included in re.findall(r"^\s*-[rc]\s*(\S+)", files.read_text(path), re.MULTILINE):
            if "://" not in included:
                yield from _with_includes((path.parent / included).resolve(), seen)


def _reuse(folder: Path) -> tuple[Interpreter, str] | None:
    """An environment that was finished, and whose base interpreter still exists."""
    try:
        found = interpreters.probe(str(folder / "bin/python")), (folder / _READY).read_text()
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
