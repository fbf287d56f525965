"""What keeps a run from passing, other than a test's result."""

import traceback
from collections.abc import Callable, Iterable
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace

from rigrun.base import text
from rigrun.base.deadlines import Cancelled, OutOfTime
from rigrun.base.errors import MachineError, RigrunError, UsageError
from rigrun.model.event import BaseEvent

ProblemKind = Literal["cancelled", "failure", "usage", "machine"]
"""In order of precedence: of a run's problems, the one whose kind comes first gives the verdict."""

_PRECEDENCE = get_args(ProblemKind)
_EXIT_CODES = {"cancelled": 130, "failure": 1, "usage": 2, "machine": 3}
_LAST_LINES, _LONGEST_OUTPUT = 60, 8000


class Problem(BaseEvent, frozen=True):
    """For example an empty selection (a failure), or a missing GPU (the machine)."""

    text: str
    kind: ProblemKind = "failure"
    exit_code: int = 0
    """Follows from the kind, except that a cancellation's code names its signal."""
    output: str = ""
    """The end of what the program that failed has printed."""
    logs: tuple[str, ...] = ()
    """Relative to the folder of the run, or of the report, that has this problem."""

    def __post_init__(self) -> None:
        if not self.exit_code:
            msgspec.structs.force_setattr(self, "exit_code", _EXIT_CODES[self.kind])

    @classmethod
    def of(cls, error: BaseException) -> "Problem":
        match error:
            case Cancelled():
                return cls(str(error), "cancelled", error.exit_code)
            case UsageError() | MachineError():
                kind: ProblemKind = "usage" if isinstance(error, UsageError) else "machine"
                first = original(error)
                return cls(str(error), kind).showing(first.output, first.logs)
            case OutOfTime():
                return cls(str(error), "machine")
        # A bug of rigrun's must not read as a failed test, as Python's own status of 1 would.
        trace = "".join(traceback.format_exception(error))
        return cls(f"internal error; please report it, with logs/rigrun.log\n{trace}", "machine")

    @property
    def unsaid(self) -> str:
        """The last lines of the output, for a terminal, unless the text has quoted what matters."""
        reason = self.text.partition(": ")[2] or self.text
        quoted = "\n" in self.text or self.output in self.text or reason in self.output
        return "" if quoted else text.last_lines(self.output, 12)

    def causing(self, text: str) -> "Problem":
        """A problem that follows from this one, and so is of the same kind."""
        return Problem(text, self.kind, self.exit_code)

    def saying(self, text: str) -> "Problem":
        """This problem in other words."""
        return replace(self, text=text)

    def showing(self, output: str, logs: tuple[str, ...]) -> "Problem":
        """This problem with the end of a program's output, and the logs that have the whole."""
        end = text.clip(text.last_lines(text.shown(output), _LAST_LINES), _LONGEST_OUTPUT)
        return replace(self, output=end, logs=logs)

    def with_logs(self, change: Callable[[str], str]) -> "Problem":
        return replace(self, logs=tuple(map(change, self.logs)))


def original(error: RigrunError) -> RigrunError:
    """The error with a program's output that this one only rewords, or else this one."""
    earlier = error.__context__ if error.__suppress_context__ else None
    has_its_own = error.output or error.logs
    return original(earlier) if isinstance(earlier, RigrunError) and not has_its_own else error


def decisive(problems: Iterable[Problem]) -> Problem | None:
    """The problem that gives the verdict."""
    return min(problems, key=lambda problem: _PRECEDENCE.index(problem.kind), default=None)
