"""rigrun's log of its own decisions, which a user can attach to the report of a fault."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rigrun.base import text

_MOST_EARLY_LINES = 1000


class _Handler(logging.Handler):
    """Writes to the innermost `kept_in` file. Lines wait in memory until there is one."""

    def __init__(self) -> None:
        super().__init__()
        self.paths: list[Path] = []
        self._lines: deque[str] = deque(maxlen=_MOST_EARLY_LINES)
        self.setFormatter(logging.Formatter("%(asctime)s %(module)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(self.format(record) + "\n")
        if self.paths:
            # A full disk or a deleted folder is reported by the journal, which matters more.
            with suppress(OSError), self.paths[-1].open("a", encoding="utf-8") as file:
                file.write(text.shown("".join(self._lines)))
            self._lines.clear()


_handler = _Handler()

log = logging.getLogger("rigrun")
log.setLevel(logging.INFO)
log.addHandler(_handler)
log.propagate = False  # Nox would print every line.


@contextmanager
def kept_in(path: Path) -> Iterator[None]:
    _handler.paths.append(path)
    try:
        yield
    finally:
        _handler.paths.remove(path)
