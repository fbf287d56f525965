"""The one place where an action's end becomes an exit code. Both front doors go through it."""

import atexit
import gc
import traceback
from collections.abc import Callable

from rigrun.base import cancel, console
from rigrun.base.errors import MachineError, RigrunError


def exit_code(action: Callable[[], int | None]) -> int:
    atexit.register(gc.freeze)  # The interpreter's last collections cost a fifth of our overhead.
    try:
        with cancel.on_signals():
            return action() or 0
    except (RigrunError, cancel.Cancelled) as error:
        console.error(str(error))
        return error.exit_code
    except Exception:
        # Python's own status would be 1, which says that tests failed.
        console.error(f"internal error; please report it\n{traceback.format_exc()}")
        return MachineError.exit_code
