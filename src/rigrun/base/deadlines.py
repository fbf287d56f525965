"""When work must stop: at a time limit, or because a signal has cancelled the run.

Code that waits calls `check` or `sleep`, which raise `Stopped` when it must not go on. What that
means is set by the blocks around it:

    with on_signals():              # SIGINT, SIGTERM and SIGHUP cancel the work
        try:
            with within(limit):     # and this part also ends at a time limit
                work()
        finally:
            with cleaning_up(2):    # this part outlasts the limit, and a cancellation by 2 s
                tear_down()

Each block restores what it found, so a process can make one run after another. Blocks are
kept in a context variable, so each thread has its own.
"""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import FrameType
from typing import TypeVar

from rigrun.base import text
from rigrun.base.errors import NoAnswer

T = TypeVar("T")

_LONGEST_NAP = 0.05


@dataclass(frozen=True)
class Deadline:
    """A moment on the monotonic clock, and what to say of work that is not done by then."""

    at: float
    why: str

    @classmethod
    def after(cls, seconds: float | None, why: str = "timed out after {}") -> "Deadline":
        """`{}` in `why` stands for the duration. With None, the deadline never passes."""
        if seconds is None:
            return NEVER
        return cls(time.monotonic() + seconds, why.format(text.duration(seconds)))

    def or_sooner(self, other: "Deadline") -> "Deadline":
        return other if other.at < self.at else self

    @property
    def left(self) -> float:
        return self.at - time.monotonic()

    @property
    def passed(self) -> bool:
        return self.left <= 0


NEVER = Deadline(math.inf, "")


class Stopped(BaseException):
    """The work must not go on. Like KeyboardInterrupt, it gets past `except Exception`."""


class OutOfTime(Stopped):
    """The limit of a `within` block has passed, or the grace of a `cleaning_up` block."""


class Cancelled(Stopped):
    """A signal asked the run to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(f"cancelled by {signal.Signals(number).name}")
        self.exit_code = 128 + number
        self.at = time.monotonic()


@dataclass(frozen=True)
class _Block:
    """What holds for the code that is running now."""

    limit: Deadline = NEVER
    grace: float = 0
    """How long the block may go on after a cancellation."""
    began: float = 0
    interruptible: bool = True
    """Whether a signal raises `Cancelled` at once, wherever the code is."""


_OUTERMOST = _Block()
_block = ContextVar("block", default=_OUTERMOST)
_cancelled: Cancelled | None = None


def cancelled() -> Cancelled | None:
    """The cancellation that has been asked for, if any, whatever block this is."""
    return _cancelled


def limit() -> Deadline:
    """The time limit of the present block."""
    return _block.get().limit


def stopped(overrun: float = 0) -> Stopped | None:
    """Why the present block must stop, if it must. It may pass its limit by `overrun` seconds."""
    block = _block.get()
    if _cancelled and not block.grace:
        return _cancelled
    if _cancelled and time.monotonic() >= max(_cancelled.at, block.began) + block.grace:
        return OutOfTime(f"cut short {text.duration(block.grace)} after the job was {_cancelled}")
    return OutOfTime(block.limit.why) if block.limit.left + overrun <= 0 else None


def check() -> None:
    if reason := stopped():
        raise reason


def sleep(seconds: float) -> None:
    """`time.sleep`, but raise `Stopped` as soon as the present block must stop."""
    end = time.monotonic() + seconds
    check()
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _LONGEST_NAP))
        check()


def aside(call: Callable[[], T]) -> futures.Future[T]:
    """Start a call that cannot be interrupted, in a thread that does not keep the process alive."""
    answer: futures.Future[T] = futures.Future()

    def work() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return answer


def wait_for(answer: futures.Future[T], deadline: Deadline, preface: str = "") -> None:
    """Until a call that was set `aside` has ended. At the deadline, raise `NoAnswer`."""
    while not futures.wait([answer], timeout=_LONGEST_NAP).done:
        check()
        if deadline.passed:
            raise NoAnswer(preface + deadline.why)


@contextmanager
def on_signals() -> Iterator[None]:
    """Let a signal cancel this block. Nox and Invoke would die of SIGTERM without cleaning up."""
    global _cancelled
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, _cancel) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _cancelled = None


def _cancel(number: int, _frame: FrameType | None) -> None:
    global _cancelled
    if not _cancelled:  # CI services follow their first signal with others while we clean up.
        _cancelled = Cancelled(number)
        if _block.get().interruptible:
            raise _cancelled


def within(deadline: Deadline) -> AbstractContextManager[None]:
    """Stop this block at `deadline`, unless an outer limit comes first."""
    return _entered(replace(_block.get(), limit=limit().or_sooner(deadline)))


def uninterrupted() -> AbstractContextManager[None]:
    """Stop this block only where it calls `check`, and not at whatever line a signal finds it."""
    return _entered(replace(_block.get(), interruptible=False))


def cleaning_up(grace: float = math.inf) -> AbstractContextManager[None]:
    """Let this block outlast every outer limit, and a cancellation by `grace` seconds."""
    return _entered(_Block(NEVER, grace, time.monotonic(), interruptible=False))


@contextmanager
def _entered(block: _Block) -> Iterator[None]:
    outer = _block.get()
    try:
        _block.set(block)
        yield
    finally:
        _block.set(outer)
