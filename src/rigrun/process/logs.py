"""Name log files, and read parts of them without ever holding a whole one."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from rigrun.agent.scrub import blot
from rigrun.base import files, secrets, text
from rigrun.model.events import Wrote

_EXCERPT = 32_000
_BRIEF_EXCERPT = 2_000
_CHUNK = 1 << 20
_LONGEST_LINE = 1 << 16


class Logs:
    def __init__(self, out: Path, emit: Callable[[Wrote], None]) -> None:
        self._folder = out / "logs"
        self._emit = emit
        self._counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def unique(self, stem: str) -> str:
        return f"{stem}-{next(self._counters[f'{stem}-'])}"

    def new(self, name: str, suffix: str = ".log") -> Path:
        """A new, empty file. It gets a number if the name is taken, by us or by the user."""
        stem = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[-120:]
        with files.writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            while True:
                number = next(self._counters[stem])
                path = self._folder / (stem + (f"-{number}" if number > 1 else "") + suffix)
                with suppress(FileExistsError):
                    path.touch(exist_ok=False)
                    self._emit(Wrote(f"logs/{path.name}"))
                    return path


def excerpt(log: Path, start: int = 0, end: int | None = None, *, brief: bool = False) -> str:
    """The head and tail of what lies between two offsets."""
    if start == end:
        return ""
    limit = _BRIEF_EXCERPT if brief else _EXCERPT
    try:
        with log.open("rb") as file:
            end = os.fstat(file.fileno()).st_size if end is None else end
            size, half = max(0, end - start), limit // 2
            if size <= limit:
                data = os.pread(file.fileno(), size, start)
            else:
                cut = f"\n[... {size - limit:,} bytes cut; all are in logs/{log.name} ...]\n"
                # A secret that a cut runs through is whole in the margin, and is masked there.
                margin = min(half, 4 * max(map(len, secrets.values()), default=0))
                places = start, end - half - margin
                head, tail = (os.pread(file.fileno(), half + margin, at) for at in places)
                head, tail = (blot(piece, secrets.values()) for piece in (head, tail))
                data = head[:half] + cut.encode() + tail[-half:]
    except OSError:
        return ""
    return text.clean(data.decode(errors="replace"))


class Tail:
    """Reads a log as it grows."""

    def __init__(self, log: Path) -> None:
        self.offset = 0
        self._log = log
        self._partial = b""

    def read(self) -> Iterator[tuple[int, bytes]]:
        """What is new, in pieces with their offsets. An unfinished line comes again next time."""
        with suppress(OSError), self._log.open("rb") as file:
            file.seek(self.offset)
            while data := file.read(_CHUNK):
                piece = self._partial + data
                self.offset += len(data)
                self._partial = piece.rpartition(b"\n")[2][-_LONGEST_LINE:]
                yield self.offset - len(piece), piece


def search(log: Path, pattern: re.Pattern[str]) -> bool:
    pieces = (piece.decode(errors="replace") for _, piece in Tail(log).read())
    return any(pattern.search(text.clean(piece)) for piece in pieces)
