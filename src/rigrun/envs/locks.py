"""Lock files: uv.lock, and the standard pylock.toml. uv installs from both."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rigrun.base.errors import MachineError, UsageError
from rigrun.envs.interpreters import markers_of
from rigrun.envs.project import Project, check_names, not_among, read_as
from rigrun.envs.uv import Uv, blaming_the_user

_PYLOCK = re.compile(r"pylock(\.[^.]+)?\.toml")
_WRITE_IT = "; write the lock file again, with the tool that made it"


class _Package(msgspec.Struct, rename="kebab"):
    """An entry of either kind of file."""

    name: str
    version: str = ""
    source: dict[str, Any] = {}
    directory: dict[str, Any] = {}

    @property
    def folder(self) -> str | None:
        """Where it is, if it is a project on this disk."""
        paths = [self.source.get(kind) for kind in ("editable", "virtual", "directory")]
        return next((str(path) for path in (*paths, self.directory.get("path")) if path), None)


class _UvFile(msgspec.Struct):
    """A uv.lock."""

    version: int
    packages: list[_Package] = msgspec.field(default_factory=list, name="package")


class _PyFile(msgspec.Struct, rename="kebab"):
    """A pylock.toml."""

    lock_version: str
    packages: list[_Package] = []
    extras: list[str] = []
    dependency_groups: list[str] = []


@dataclass(frozen=True)
class Lock(ABC):
    """A lock file, and what a suite wants of its project. Nothing here writes to either."""

    path: Path
    project: Project

    @staticmethod
    def at(path: Path, project: Project) -> "Lock":
        if path.name != "uv.lock" and not _PYLOCK.fullmatch(path.name):
            raise UsageError(
                f"lock: {path} is not a uv.lock, pylock.toml or pylock.NAME.toml;"
                " export one of those, or put a requirements file in `requires`"
            )
        if not path.is_file():
            raise UsageError(f"lock: {path} does not exist; `uv lock` writes a uv.lock")
        return UvLock(path, project) if path.name == "uv.lock" else PyLock(path, project)

    @property
    @abstractmethod
    def packages(self) -> list[_Package]: ...

    @property
    @abstractmethod
    def unlocked(self) -> Project:
        """With the groups and extras that are left to be installed from the project itself."""

    @abstractmethod
    def plan(self, uv: Uv, python: str) -> dict[str, str]:
        """Check the file. Returns the packages that it has for this environment."""

    @abstractmethod
    def install(self, uv: Uv, without: list[str]) -> None:
        """Install those packages, except the ones in `without`."""

    @property
    def folders(self) -> list[Path]:
        """Of the projects on this disk that it locks."""
        paths = filter(None, (package.folder for package in self.packages))
        return [(self.path.parent / path).resolve() for path in paths]

    @property
    def versions(self) -> dict[str, str]:
        """Of the packages that it has in one version only, whichever group they are in."""
        found = {(canonicalize_name(p.name), p.version.partition("+")[0]) for p in self.packages}
        counts = Counter(name for name, _ in found)
        return {name: version for name, version in found if version and counts[name] == 1}

    def _install_checked(self, uv: Uv, *args: str) -> None:
        """Run uv's command that installs from this file, whose wrong hash is the user's fault."""
        try:
            uv.run(*args, uv.python)
        except MachineError as error:
            if "Hash mismatch" not in str(error):
                raise
            raise UsageError(f"{self.path} has a wrong hash{_WRITE_IT}\n{error}") from None


class UvLock(Lock):
    """uv's own lock file, which holds every group and extra of a workspace."""

    @cached_property
    def packages(self) -> list[_Package]:
        return read_as(self.path, _UvFile, "; `uv lock` writes it anew").packages

    @property
    def unlocked(self) -> Project:
        return Project(self.project.folder)

    @property
    def _sync(self) -> list[str]:
        """In a workspace, the suite's project may be a member below the lock file."""
        project, root = self.project, self.path.parent.resolve()
        folder = project.folder.resolve()
        member = folder if folder in self.folders and root in folder.parents else root
        return [
            *("sync", "--frozen", f"--project={member}"),
            *(["--no-default-groups"] if project.groups else []),
            *(f"--group={group}" for group in project.groups),
            *(f"--extra={extra}" for extra in project.extras),
        ]

    def plan(self, uv: Uv, python: str) -> dict[str, str]:
        if not self.path.with_name("pyproject.toml").is_file():
            raise UsageError(f"{self.path} needs the pyproject.toml that it locks beside it")
        # Without pip's settings: to uv, a lock from another index than the present one is stale.
        with blaming_the_user(f"{self.path} is stale, or does not fit Python {python}:"):
            Uv(uv.folder, uv.cwd).run("lock", "--check", f"--project={self.path.parent}", uv.python)
        with blaming_the_user(f"{self.path} cannot be followed as the suite asks:"):
            return uv.plan(*self._sync)

    def install(self, uv: Uv, without: list[str]) -> None:
        left_out = [f"--no-install-package={name}" for name in without]
        self._install_checked(uv, *self._sync, *left_out)


class PyLock(Lock):
    """The standard's lock file. Most hold one selection, and name no groups or extras."""

    @cached_property
    def _file(self) -> _PyFile:
        return read_as(self.path, _PyFile, _WRITE_IT)

    @property
    def packages(self) -> list[_Package]:
        return self._file.packages

    @property
    def unlocked(self) -> Project:
        project, file = self.project, self._file
        if file.dependency_groups:
            check_names("dependency group", project.groups, file.dependency_groups, self.path)
        if file.extras:
            check_names("extra", project.extras, file.extras, self.path)
        groups = not_among(project.groups, file.dependency_groups)
        return replace(project, groups=groups, extras=not_among(project.extras, file.extras))

    @property
    def _install(self) -> list[str]:
        project, file = self.project, self._file
        return [
            # uv looks for a group's pylock file in its working folder.
            *("pip", "install", f"--directory={self.path.parent}", "-r", self.path.name),
            *(f"--group={group}" for group in project.groups if file.dependency_groups),
            *(f"--extra={extra}" for extra in project.extras if file.extras),
        ]

    def plan(self, uv: Uv, python: str) -> dict[str, str]:
        if requirement := next(self._unmet(python), None):
            raise UsageError(
                f"{self.path} is stale: it does not meet {requirement},"
                f" which {self.project.file} asks for{_WRITE_IT}"
            )
        with blaming_the_user(f"{self.path} is broken, or does not fit Python {python} here:"):
            return uv.plan(*self._install)

    def _unmet(self, python: str) -> Iterator[Requirement]:
        """The project's dependencies that the file does not meet. It records none of its inputs.

        One with a name, such as pylock.docs.toml, need not have the project's dependencies.
        """
        for line in self.project.dependencies:
            try:
                wanted = Requirement(line)
            except InvalidRequirement as error:
                raise UsageError(f"{self.project.file}: {error}") from None
            if wanted.marker and not wanted.marker.evaluate(markers_of(python)):
                continue
            name = canonicalize_name(wanted.name)
            locked = [p.version for p in self.packages if canonicalize_name(p.name) == name]
            fits = any(not v or wanted.specifier.contains(v, prereleases=True) for v in locked)
            if not fits and (locked or self.path.name == "pylock.toml"):
                yield wanted

    def install(self, uv: Uv, without: list[str]) -> None:
        self._install_checked(uv, *self._install)
        if without:
            uv.run("pip", "uninstall", uv.python, *without)
