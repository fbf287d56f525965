"""Ask a vendor's command-line tool, and read its answers."""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rigrun.base import commands, text
from rigrun.base.errors import MachineError
from rigrun.config.values import Duration
from rigrun.devices.masking import unmasked

T = TypeVar("T")


@dataclass(frozen=True)
class Tool:
    """A vendor's program. It never sees the masks: some obey them, and then count from 0."""

    name: str
    masks: Collection[str]
    cwd: Path | None = None

    def run(self, *args: str) -> commands.Answer:
        """How it ended, for a caller that can use an answer from a failed run."""
        limit = Duration.from_variable("RIGRUN_TOOL_TIMEOUT", "20s")
        env = unmasked(self.masks)
        return commands.ask([self.name, *args], timeout=limit, check=False, env=env, cwd=self.cwd)

    def output(self, answer: commands.Answer) -> str:
        """What it printed. Silence is a fault, never an idle or absent device."""
        if answer.status:
            fate = commands.describe(answer.status)
            raise MachineError(f"{self.name} {fate}: {answer.complaint}")
        if not answer.stdout.strip():
            raise MachineError(f"{self.name} printed nothing; check the driver")
        return answer.stdout

    def ask(self, *args: str) -> str:
        return self.output(self.run(*args))

    def ask_json(self, *args: str) -> tuple[Any, str]:
        """The document that it printed, and any warning that it printed around that."""
        output = self.ask(*args)
        for start in (match.start() for match in re.finditer(r"^[{\[]", output, re.MULTILINE)):
            with suppress(ValueError):
                data, end = json.JSONDecoder().raw_decode(output, start)
                if not output[end:].partition("\n")[0].strip():
                    return data, " ".join(f"{output[:start]} {output[end:]}".split())
        raise self.unreadable(output)

    def unreadable(self, output: object) -> MachineError:
        said = text.first_line(str(output))
        return MachineError(f"{self.name} did not list devices; it said: {said}")


def optional(question: Callable[[], T]) -> T | None:
    """An answer that some versions of a tool cannot give. A hang is still a fault."""
    try:
        return question()
    except commands.Hung:
        raise
    except MachineError:
        return None


def number(cell: object) -> int | None:
    """A quantity that may be unknown. `[N/A]` and its like are not zero."""
    try:
        return int(float(str(cell).removesuffix(" MiB")))
    except (ValueError, OverflowError):
        return None
