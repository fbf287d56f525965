"""The failures that rigrun expects. Anything else is a bug."""

import difflib
from collections.abc import Iterable


class RigrunError(Exception):
    """A failure that is shown as one message, without a traceback."""

    exit_code: int

    def __init__(self, message: str, *, output: str = "", logs: tuple[str, ...] = ()) -> None:
        """`output` is that of the program which failed, and `logs` are as a `Problem` has them."""
        super().__init__(message)
        self.output, self.logs = output, logs


class UsageError(RigrunError):
    """The command line or a file of the user's is wrong."""

    exit_code = 2


class NotResumable(UsageError):
    """`--resume` would mix results that do not belong together."""

    def __init__(self, folder: object, why: str) -> None:
        super().__init__(
            f"cannot resume the run in {folder}: {why}; leave out --resume to start anew"
        )


class MachineError(RigrunError):
    """The machine is at fault: a device, a driver, docker, set-up or an upload."""

    exit_code = 3


class NoAnswer(MachineError):
    """A store or a service has kept us waiting for too long."""


def unknown(kind: str, name: str, choices: Iterable[str], advice: str = "") -> str:
    """Say that there is no such `kind` as `name`, and what was probably meant.

    If no choice is near, give the `advice`, or else list the choices.
    """
    names = sorted(choices)
    if not names:
        return f"unknown {kind} {name!r}"
    nearest = difflib.get_close_matches(name, names, n=1)
    nearest = nearest or [choice for choice in names if name and choice.startswith(name)]
    if nearest:
        return f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?"
    return f"unknown {kind} {name!r}; {advice or 'choose from ' + ', '.join(names)}"
