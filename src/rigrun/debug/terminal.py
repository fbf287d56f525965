"""Lend this process's terminal, or whatever its standard streams are, to the tests."""

import asyncio
import os
import signal
import socket
import termios
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

from rigrun.agent.attach import Output
from rigrun.debug import sockets
from rigrun.plan.cell import Cell
from rigrun.process.site import AGENT

_INSISTING_SECONDS = 3
"""A second Ctrl-C within this time does not wait for the tests to heed the first."""


class Terminal:
    """Hands this process's standard streams and signals to the processes of the tests.

    The agent starts and ends them as in any run, but through `rigrun.agent.attach`.
    Those processes are in sessions of their own, so the terminal signals only this one. It passes
    Ctrl-C, Ctrl-Z and a change of size on. If they end after a Ctrl-C, the run is cancelled.
    """

    def __init__(self, cell: Cell) -> None:
        self.prompting: int | None = None
        """The rank that is at a debugger's prompt."""
        self.interrupted_at: float | None = None
        """When Ctrl-C was pressed, unless a debugger has taken it."""
        self._python, self._address = cell.interpreter.path, cell.out / "terminal"
        self._attached: dict[asyncio.StreamWriter, int] = {}

    def attach(self, argv: Sequence[str], rank: int, output: Output) -> list[str]:
        """The command that runs `argv` on the terminal."""
        return [self._python, str(AGENT), "attach", str(self._address), str(rank), output, *argv]

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            self._cancel = signal.getsignal(signal.SIGINT)
            for number, handler in (
                (signal.SIGINT, self._on_interrupt),
                (signal.SIGTSTP, self._on_suspend),
                (signal.SIGWINCH, lambda *_: self._signal(signal.SIGWINCH)),
            ):
                stack.callback(signal.signal, number, signal.signal(number, handler))
            await stack.enter_async_context(sockets.listening(self._address, self._serve))
            yield
        self._heed_interrupt()

    async def _serve(
        self, rank: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with socket.socket(fileno=os.dup(writer.get_extra_info("socket").fileno())) as connection:
            socket.send_fds(connection, [b"\0"], [0, 1, 2])
        self._attached[writer] = rank
        try:
            await reader.read()
        finally:
            del self._attached[writer]
            if not self._attached:
                self._heed_interrupt()

    def _signal(self, number: int, only: int | None = None) -> None:
        for writer, rank in list(self._attached.items()):
            if only in (None, rank):
                with suppress(OSError):  # A signal handler cannot go through the event loop.
                    os.write(writer.get_extra_info("socket").fileno(), bytes([number]))

    def _on_interrupt(self, *_: object) -> None:
        if self.prompting is not None:
            self._signal(signal.SIGINT, only=self.prompting)
            return
        before, self.interrupted_at = self.interrupted_at, time.monotonic()
        if not self._attached or (before and self.interrupted_at - before < _INSISTING_SECONDS):
            self._heed_interrupt()
        else:
            self._signal(signal.SIGINT)

    def _heed_interrupt(self) -> None:
        if self.interrupted_at and callable(self._cancel):
            self._cancel(signal.SIGINT, None)

    def _on_suspend(self, *_: object) -> None:
        """Otherwise a debugger would go on reading what is typed at the shell."""
        self._signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._on_suspend)
        self._signal(signal.SIGCONT)


@contextmanager
def modes_restored() -> Iterator[None]:
    """A debugger that is killed at its prompt leaves the terminal without echo."""
    modes = termios.tcgetattr(0) if _is_ours() else None
    try:
        yield
    finally:
        if modes and _is_ours():
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, modes)


def _is_ours() -> bool:
    """Whether input is a terminal, and this is its foreground job. Any other would be stopped."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
