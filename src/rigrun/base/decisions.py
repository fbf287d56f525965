"""rigrun's log of its own decisions, which a user can attach to the report of a fault."""

import logging
import os
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from rigrun.base import text

_MOST_EARLY_LINES = 1000
_path: ContextVar[Path | None] = ContextVar("path", default=None)


class _Handler(logging.Handler):
    """Writes to the innermost `kept_in` file. Lines wait in memory until there is one."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[str] = deque(maxlen=_MOST_EARLY_LINES)
        self.setFormatter(logging.Formatter("%(asctime)s %(module)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(self.format(record) + "\n")
        if path := _path.get():
            # A full disk or a deleted folder is reported by the journal, which matters more.
            with suppress(OSError), path.open("a", encoding="utf-8") as file:
                file.write(text.shown("".join(self._lines)))
            self._lines.clear()


log = logging.getLogger("rigrun")
log.setLevel(logging.INFO)
log.addHandler(_Handler())
log.propagate = False  # Nox would print every line.


@contextmanager
def kept_in(path: Path) -> Iterator[None]:
    token = _path.set(path)
    try:
        yield
    finally:
        _path.reset(token)


def unlogged() -> AbstractContextManager[None]:
    """For work that is repeated all through a run, and would bury the decisions."""
    return kept_in(Path(os.devnull))
