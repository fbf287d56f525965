"""What every form of list is read into, and what it may depend on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rigrun.base import text
from rigrun.base.errors import UsageError


class Entry(NamedTuple):
    """One name, word or pattern of a list."""

    path: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{Path(self.path).name}:{self.line} {text.first_line(self.text, 120)}"

    def refused(self, why: str) -> UsageError:
        return UsageError(f"{self.path}:{self.line}: {why}")


@dataclass(frozen=True)
class Setting:
    """The facts of a cell on which the meaning of a list's entries can depend."""

    cwd: Path | None = None
    device: str = "cpu"
    env: Mapping[str, str] = field(default_factory=dict)
    args: Sequence[str] = ()
    """pytest's."""
