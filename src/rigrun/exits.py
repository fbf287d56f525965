"""The one place where an action's end becomes an exit code. Both front doors go through it."""

import atexit
import gc
import sys
from collections.abc import Callable
from typing import NamedTuple

from rigrun.base import NEEDS_LINUX, console, deadlines
from rigrun.base.errors import MachineError
from rigrun.model.problem import Problem


class Ending(NamedTuple):
    """How a task or a session ended."""

    code: int
    cancelled: bool
    """Whether a signal arrived, even if it came too late to change the verdict."""


def perform(action: Callable[[], int | None]) -> Ending:
    """An action that returns a code has reported it, so a later signal does not change it."""
    atexit.register(gc.freeze)  # The interpreter's last collections cost a fifth of our overhead.
    # Invoke turns this on, so what a task imports would be compiled again in every run.
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
    console.replace_closed_streams()
    with deadlines.on_signals():
        try:
            if sys.platform != "linux":
                raise MachineError(NEEDS_LINUX)
            if (code := action()) is None:
                deadlines.check()
        except (Exception, deadlines.Stopped) as error:
            problem = Problem.of(error)
            with deadlines.cleaning_up():
                console.error(problem.text)
                console.quote(problem.unsaid)
            code = problem.exit_code
        return Ending(code or 0, bool(deadlines.cancelled()))
