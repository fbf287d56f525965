"""At a deadline, log every thread's stack, and then unwind as Ctrl-C would."""

import faulthandler
import os
import signal
import time

from .. import process_tree
from ..channel import UNWIND_SECONDS, UNWIND_SIGNAL

_PEERS_SECONDS = 0.25
_sleep = time.sleep  # Bound early: tests patch it.


class TimeoutHandler:
    """Uses a signal of its own, because tests and libraries take SIGINT over."""

    def __init__(self) -> None:
        self.fired = False
        signal.signal(UNWIND_SIGNAL, self._interrupt)
        # faulthandler prints at once, even if the GIL is held. The copy of stderr escapes capfd.
        faulthandler.register(UNWIND_SIGNAL, file=os.dup(2), all_threads=True, chain=True)

    def _interrupt(self, *_: object) -> None:
        self.fired = True
        if "RANK" in os.environ:  # Leaving would release its peers before they log their stacks.
            _sleep(_PEERS_SECONDS)
        # Our children have been interrupted too. Unwinding would kill them before they have
        # unwound or logged their stacks.
        process_tree.wait(process_tree.descendants, UNWIND_SECONDS + 0.3)
        raise KeyboardInterrupt("the time limit has passed")
