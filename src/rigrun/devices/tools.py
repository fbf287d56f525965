"""Ask a vendor's command-line tool, and read its answers."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from rigrun.base import commands, text
from rigrun.base.errors import MachineError
from rigrun.config.values import Duration

T = TypeVar("T")


def ask_tool(*argv: str) -> str:
    """What a vendor's tool prints. Silence is a fault, never an idle or absent device."""
    limit = Duration.from_variable("RIGRUN_TOOL_TIMEOUT", "20s")
    output = commands.ask(argv, timeout=limit).stdout
    if not output.strip():
        raise MachineError(f"{argv[0]} printed nothing; check the driver")
    return output


def ask_json(*argv: str) -> Any:
    output = ask_tool(*argv)
    try:
        return json.loads(output)
    except ValueError:
        raise unreadable(argv[0], output) from None


def optional(question: Callable[[], T]) -> T | None:
    """An answer that some versions of a tool cannot give. A hang is still a fault."""
    try:
        return question()
    except commands.Hung:
        raise
    except MachineError:
        return None


def unreadable(tool: str, output: object) -> MachineError:
    return MachineError(f"{tool} did not list devices; it said: {text.first_line(str(output))}")


def number(cell: object) -> int | None:
    """A quantity that may be unknown. `[N/A]` and its like are not zero."""
    try:
        return int(float(str(cell).removesuffix(" MiB")))
    except (ValueError, OverflowError):
        return None
