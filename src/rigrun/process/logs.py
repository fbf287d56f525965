"""Name log files, and read parts of them without ever holding a whole one."""

import itertools
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rigrun.agent.scrub import blot, scrub
from rigrun.base import deadlines, files, secrets, text
from rigrun.model.events import Emit, Linked, Wrote

_EXCERPT = 32_000
_BRIEF_EXCERPT = 2_000
_CHUNK = 1 << 20
_LONGEST_LINE = 1 << 16
_MASKING_SECONDS = 6
"""How long after a cancellation logs may still be masked. GitHub kills the job at 10 s."""


class Logs:
    """The `logs` folder of one journal. Processes write to these files directly."""

    def __init__(self, out: Path, emit: Emit, kept: Iterable[Path] = ()) -> None:
        """`kept` are an earlier attempt's files, which it may not have lived to mask."""
        self._folder = out / "logs"
        self._emit = emit
        self._counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._clean = dict.fromkeys(kept, 0)
        """For each file, the offset up to which it holds none of `_secrets`."""
        self._secrets: list[str] = []

    def new(self, name: str, suffix: str = ".log") -> Path:
        """A new, empty file. It gets a number if the name is taken, by us or by the user."""
        stem = re.sub(r"[^\w.-]", "_", secrets.mask(name), flags=re.ASCII)[-120:]
        with files.writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            while True:
                number = next(self._counters[stem])
                path = self._folder / (stem + (f"-{number}" if number > 1 else "") + suffix)
                with suppress(FileExistsError):
                    path.touch(exist_ok=False)
                    self._emit(Wrote(relative(path)))
                    self._clean[path] = 0
                    return path

    def link(self, log: Path) -> Path:
        """Have the report link to a file that belongs to no test, step or problem."""
        self._emit(Linked(relative(log)))
        return log

    def mask(self, grace: float = 0.5) -> None:
        """Overwrite the secrets that are in the files so far. A later call goes on from there.

        A cancellation ends this after `grace` seconds, since the reports are more urgent.
        """
        if self._secrets != secrets.values():
            self._secrets, self._clean = secrets.values(), dict.fromkeys(self._clean, 0)
        with deadlines.cleaning_up(grace):
            for path in sorted(self._clean, key=self._unmasked) if self._secrets else ():
                for self._clean[path] in scrub(path, self._secrets, self._clean[path]):  # noqa: B020
                    if self._unmasked(path) and deadlines.stopped():
                        return

    def finish_masking(self) -> None:
        """Leave no secret. What there is no time to mask after a cancellation is cut out."""
        cancelled = deadlines.cancelled()
        used = time.monotonic() - cancelled.at if cancelled else 0
        self.mask(max(0.1, _MASKING_SECONDS - used))
        for path, offset in self._clean.items() if self._secrets else ():
            if self._unmasked(path) > _CHUNK:
                _cut_out(path, offset)
        self.mask(math.inf)

    def _unmasked(self, path: Path) -> int:
        try:
            return max(0, path.stat().st_size - self._clean[path])
        except OSError:
            return 0


def relative(log: Path) -> str:
    """A log's path as cases and problems have it: from the folder of its run."""
    return f"logs/{log.name}"


def store(log: Path, output: str) -> str:
    """Fill a log with output that was only in memory. Returns its `relative` path."""
    with files.writing(log):
        log.write_text(text.shown(output), encoding="utf-8")
    return relative(log)


def _cut_out(log: Path, offset: int) -> None:
    """Replace all from `offset` on with a notice and the log's end."""
    with suppress(OSError), log.open("r+b") as file:
        start, margin = file.seek(-_CHUNK, os.SEEK_END), 4 * secrets.longest()
        tail = blot(file.read(), secrets.values())[margin:]
        file.seek(offset)
        lost = (
            f"{start + margin - offset:,} bytes cut: the run was cancelled before they were masked"
        )
        file.write(f"\n[... {lost} ...]\n".encode() + tail)
        file.truncate()


def excerpt(
    log: Path, start: int = 0, end: int | None = None, *, brief: bool = False, limit: int = _EXCERPT
) -> str:
    """The head and tail of what lies between two offsets."""
    if start == end:
        return ""
    limit = _BRIEF_EXCERPT if brief else limit
    try:
        with log.open("rb") as file:
            end = os.fstat(file.fileno()).st_size if end is None else end
            size, half = max(0, end - start), limit // 2
            if size <= limit:
                data = os.pread(file.fileno(), size, start)
            else:
                cut = f"\n[... {size - limit:,} bytes cut; all are in {relative(log)} ...]\n"
                # A secret that a cut runs through is whole in the margin, and is masked there.
                margin = min(half, 4 * secrets.longest())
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
