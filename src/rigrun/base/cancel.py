"""Turn SIGINT, SIGTERM and SIGHUP into one orderly cancellation.

Nox and Invoke die of SIGTERM without running `finally`, so the front doors install these
handlers. Only the first signal counts: CI systems follow it with others while we clean up.
"""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_received: int | None = None
_deferrals: list[Callable[[], object] | None] = []


class Cancelled(BaseException):
    """The run was asked to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(f"cancelled by {signal.Signals(number).name}")
        self.exit_code = 128 + number


def pending() -> Cancelled | None:
    """The cancellation that has been asked for, if any."""
    return Cancelled(_received) if _received else None


def check() -> None:
    """Raise a cancellation that arrived while it was deferred."""
    if cancelled := pending():
        raise cancelled


def _handle(number: int, _frame: FrameType | None) -> None:
    global _received
    if _received:
        return
    _received = number
    if not _deferrals:
        raise Cancelled(number)
    for notify in filter(None, _deferrals):
        notify()


@contextmanager
def on_signals() -> Iterator[None]:
    """Raise `Cancelled` in this block when a signal arrives."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, _handle) for number in numbers}
    try:
        yield
        check()
    finally:
        # A cancelled process is on its way out, and a second signal must not change its status.
        if not _received:
            for number, handler in previous.items():
                signal.signal(number, handler)


@contextmanager
def deferred(notify: Callable[[], object] | None = None) -> Iterator[None]:
    """Let this block finish. A signal calls `notify`, and is left for `check` to raise."""
    _deferrals.append(notify)
    try:
        yield
    finally:
        _deferrals.pop()
