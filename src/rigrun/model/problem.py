"""What keeps a run from passing, other than a test's result."""

import traceback
from collections.abc import Iterable
from typing import Literal, get_args

import msgspec

from rigrun.base.deadlines import Cancelled, OutOfTime
from rigrun.base.errors import MachineError, UsageError
from rigrun.model.event import BaseEvent

ProblemKind = Literal["cancelled", "failure", "usage", "machine"]
"""In order of precedence: of a run's problems, the one whose kind comes first gives the verdict."""

_PRECEDENCE = get_args(ProblemKind)
_EXIT_CODES = {"cancelled": 130, "failure": 1, "usage": 2, "machine": 3}


class Problem(BaseEvent, frozen=True):
    """For example an empty selection (a failure), or a missing GPU (the machine)."""

    text: str
    kind: ProblemKind = "failure"
    exit_code: int = 0
    """Follows from the kind, except that a cancellation's code names its signal."""

    def __post_init__(self) -> None:
        if not self.exit_code:
            msgspec.structs.force_setattr(self, "exit_code", _EXIT_CODES[self.kind])

    @classmethod
    def of(cls, error: BaseException) -> "Problem":
        match error:
            case Cancelled():
                return cls(str(error), "cancelled", error.exit_code)
            case UsageError():
                return cls(str(error), "usage")
            case MachineError() | OutOfTime():
                return cls(str(error), "machine")
        # A bug of rigrun's must not read as a failed test, as Python's own status of 1 would.
        trace = "".join(traceback.format_exception(error))
        return cls(f"internal error; please report it, with logs/rigrun.log\n{trace}", "machine")

    def causing(self, text: str) -> "Problem":
        """A problem that follows from this one, and so is of the same kind."""
        return Problem(text, self.kind, self.exit_code)


def decisive(problems: Iterable[Problem]) -> Problem | None:
    """The problem that gives the verdict."""
    return min(problems, key=lambda problem: _PRECEDENCE.index(problem.kind), default=None)
