"""Decide which rank has the terminal, when several stop at a debugger's prompt."""

from collections import deque

_KEPT_SECONDS = 1.0


class TerminalQueue:
    """A rank keeps the terminal while it steps through code, and ranks that stop meanwhile wait.

    One that does not stop again within a second loses it: it may be in a collective, waiting for
    a rank that waits for the terminal.
    """

    def __init__(self) -> None:
        self.holder: int | None = None
        """The rank that is at a prompt."""
        self.last: int | None = None
        """The rank that is at a prompt, or was the last to be."""
        self._kept_until = 0.0
        self._waiting: deque[int] = deque()

    @property
    def busy(self) -> bool:
        return self.holder is not None or bool(self._waiting)

    def ask(self, rank: int) -> None:
        if rank == self.holder:  # pdb's `debug` command opens a prompt within a prompt.
            self.holder = None
        if rank == self.last:
            self._waiting.appendleft(rank)
        else:
            self._waiting.append(rank)

    def resume(self, rank: int, now: float) -> None:
        if rank == self.holder:
            self.holder, self._kept_until = None, now + _KEPT_SECONDS

    def leave(self, rank: int) -> None:
        """The rank's test, or its process, has ended."""
        if rank in self._waiting:
            self._waiting.remove(rank)
        if rank == self.last:
            self.holder, self._kept_until = None, 0

    def grant(self, now: float) -> int | None:
        """The rank that gets the terminal now, if one does."""
        if self.holder is not None or not self._waiting:
            return None
        if self._waiting[0] != self.last and now < self._kept_until:
            return None
        self.holder = self.last = self._waiting.popleft()
        return self.holder
