"""Run uv on one virtual environment."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from rigrun.base import commands, text
from rigrun.base.errors import MachineError, UsageError

_SECONDS = 3600
_INDEXES = re.compile(
    r"(PIP|UV)_(EXTRA_INDEX_URL|INDEX(_URL)?|DEFAULT_INDEX|FIND_LINKS|TORCH_BACKEND)"
)
# These would skip the check of a lock file, or contradict the flags that uv is given.
_NOT_OBEYED = ("UV_FROZEN", "UV_LOCKED", "UV_QUIET", "VIRTUAL_ENV")
_PLANNED = re.compile(r"^ \+ ([\w.-]+)(?:==(\S+))?", re.MULTILINE)
_OUT_OF_REACH = re.compile(r"Failed to (fetch|download)")


@dataclass(frozen=True)
class Uv:
    """uv, aimed at the environment in `folder`. If it fails, that is a `MachineError`."""

    folder: Path
    cwd: Path
    env: Mapping[str, str] = field(default_factory=lambda: os.environ)

    def run(self, *args: str) -> str:
        """Returns what uv says of its work."""
        from uv import find_uv_bin

        env = {name: value for name, value in self.env.items() if name not in _NOT_OBEYED}
        env["UV_PROJECT_ENVIRONMENT"] = str(self.folder)
        argv = [find_uv_bin(), "--color=never", *args]
        answer = commands.ask(argv, timeout=_SECONDS, check=False, env=env, cwd=self.cwd)
        if answer.status:
            error = re.search(r"^error: (.*)", answer.stderr, re.MULTILINE | re.DOTALL)
            said = text.clip(error[1].strip(), 4000) if error else answer.complaint
            raise MachineError(
                f"uv {commands.describe(answer.status)}: {said}", output=answer.stderr
            )
        return answer.stderr

    @property
    def python(self) -> str:
        """The option that names the environment's interpreter."""
        return f"--python={self.folder}/bin/python"

    def install(self, *args: str) -> None:
        self.run("pip", "install", self.python, *args)

    def plan(self, *args: str) -> dict[str, str]:
        """The packages that a command would install. One from a URL or a folder has no version."""
        return dict(_PLANNED.findall(self.run(*args, self.python, "--dry-run")))

    def with_pips_settings(self) -> "Uv":
        """uv does not read them, and most CI machines name their mirror there."""
        env = dict(self.env)
        for pips, uvs in (("INDEX_URL", "DEFAULT_INDEX"), ("FIND_LINKS", "FIND_LINKS")):
            if (value := env.get(f"PIP_{pips}")) and "UV_INDEX_URL" not in env:
                env.setdefault(f"UV_{uvs}", ",".join(value.split()))
        return replace(self, env=env)

    def for_driver(self, version: str) -> "Uv":
        """A uv that chooses builds of torch for this NVIDIA driver, if one is given."""
        env = {**self.env, "UV_CUDA_DRIVER_VERSION": version}
        return replace(self, env=env) if version else self

    def with_only(self, index: str) -> "Uv":
        """A uv that knows of no other place for packages."""
        env = {name: value for name, value in self.env.items() if not _INDEXES.fullmatch(name)}
        return replace(self, env=env | {"UV_DEFAULT_INDEX": index, "UV_NO_CONFIG": "1"})


@contextmanager
def blaming_the_user(what: str) -> Iterator[None]:
    """If uv fails in this block, the user's files are at fault, unless a server was not reached."""
    try:
        yield
    except MachineError as error:
        if isinstance(error, commands.Hung) or _OUT_OF_REACH.search(str(error)):
            raise
        raise UsageError(f"{what}\n{error}") from None
