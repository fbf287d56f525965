"""How long a step may go on: by its own limit, by the pipeline's, and after a cancellation."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rigrun.base import cancel, text
from rigrun.process.connection import Deadline

# GitHub kills a job 10 s after it cancels it, and the container must be gone well before that.
_GRACE_SECONDS = 2.5
_OVERRUN_SECONDS = 30


class Clock:
    """For the pipeline's work, which a cancellation ends at once."""

    def __init__(self, limit: float | None = None) -> None:
        why = "the pipeline passed its limit of {}"
        self.end = Deadline.after(limit, why) if limit else None

    def limit(self, seconds: float | None) -> float | None:
        """`seconds`, or what is left of the pipeline's time if that is less."""
        if not self.end:
            return seconds
        left = max(self.end.at - time.monotonic(), 0.01)
        return min(seconds or left, left)

    def overdue(self, deadline: Deadline | None = None) -> str:
        """Why work must stop now, or ""."""
        if cancelled := cancel.pending():
            return str(cancelled)
        passed = (d.why for d in (self.end, deadline) if d and time.monotonic() >= d.at)
        return next(passed, "")

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Cancel the run if work that takes no limit, such as an install, goes far past it."""
        if not self.end:
            yield
            return
        delay = min(self.end.at - time.monotonic() + _OVERRUN_SECONDS, threading.TIMEOUT_MAX)
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGTERM))
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


class Grace(Clock):
    """For clean-up, which outlasts the pipeline's limit, and a cancellation by a few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._noticed: float | None = None
        self.share = 1.0
        """How much of the grace may have gone by the time that the present step ends."""

    def overdue(self, deadline: Deadline | None = None) -> str:
        if not (cancelled := cancel.pending()):
            return super().overdue(deadline)
        self._noticed = self._noticed or time.monotonic()
        allowed = _GRACE_SECONDS * self.share
        late = time.monotonic() >= self._noticed + allowed
        return f"cut short {text.duration(allowed)} after the job was {cancelled}" if late else ""
