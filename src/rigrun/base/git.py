"""Ask git about the user's checkout, without changing it."""

import os
from pathlib import Path

from rigrun.base import commands
from rigrun.base.errors import MachineError

_SECONDS = 120


def ask(folder: Path, *args: str) -> str:
    """What git prints. It is a `MachineError` if git is missing, hangs or fails."""
    env = os.environ | {"GIT_OPTIONAL_LOCKS": "0"}
    return commands.ask(["git", *args], timeout=_SECONDS, cwd=folder, env=env).stdout


def ask_or_empty(folder: Path, *args: str) -> str:
    """What git prints, stripped, or "" if it cannot tell, as outside a checkout."""
    try:
        return ask(folder, *args).strip()
    except MachineError:
        return ""
