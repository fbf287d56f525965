"""The project under test, as far as its dependency groups and extras go."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from packaging.utils import canonicalize_name

from rigrun.base.errors import UsageError, unknown
from rigrun.config.decode import read_toml

T = TypeVar("T")

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


class _Metadata(msgspec.Struct, rename="kebab"):
    """The `[project]` table."""

    name: str = ""
    dynamic: list[str] = []
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class _PyProject(msgspec.Struct, rename="kebab"):
    """A pyproject.toml."""

    project: _Metadata | None = None
    dependency_groups: dict[str, list[Any]] = {}


@dataclass(frozen=True)
class Project:
    """A folder with a project, and the groups and extras that a suite wants of it."""

    folder: Path
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()

    @property
    def file(self) -> Path:
        return self.folder / "pyproject.toml"

    @property
    def exists(self) -> bool:
        return any((self.folder / name).is_file() for name in PROJECT_FILES)

    @cached_property
    def _declared(self) -> _PyProject:
        return read_as(self.file, _PyProject) if self.file.is_file() else _PyProject()

    @property
    def dependencies(self) -> list[str]:
        """Those that pyproject.toml gives outright."""
        return (self._declared.project or _Metadata()).dependencies

    def arguments(self) -> Iterator[list[str]]:
        """What makes `uv pip install` install the groups and the extras."""
        check_names("dependency group", self.groups, self._declared.dependency_groups, self.file)
        yield from (["--group", f"{self.file}:{group}"] for group in self.groups)
        if self.extras:
            if not self.exists:
                raise UsageError(f"extras: {self.folder} has no pyproject.toml or setup.py")
            metadata = self._declared.project
            # Those of a setup.py are known only once it has been run.
            if metadata and "optional-dependencies" not in metadata.dynamic:
                check_names("extra", self.extras, metadata.optional_dependencies, self.file)
            yield ["-e", f"{self.folder}[{','.join(self.extras)}]"]


def check_names(kind: str, wanted: Sequence[str], known: Collection[str], where: Path) -> None:
    """Refuse an extra or group that does not exist. uv would go on, and tests would then skip."""
    if missing := not_among(wanted, known):
        none = "" if known else "; it has none"
        raise UsageError(f"{where}: {unknown(kind, missing[0], known)}{none}")


def not_among(wanted: Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    """The `wanted` names that are not `known`, however either is spelt."""
    spelt = set(map(canonicalize_name, known))
    return tuple(name for name in wanted if canonicalize_name(name) not in spelt)


def read_as(path: Path, kind: type[T], advice: str = "") -> T:
    """Another tool's TOML file, of which `kind` names the keys that matter here."""
    try:
        return msgspec.convert(read_toml(path), kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {error}{advice}") from None
    except UsageError as error:
        raise UsageError(f"{error}{advice}") from None
