"""Give pytest's reports their captured output, although tests write straight to the log.

In the log, output survives a crash and can be followed as it comes. stdout and stderr both append
to it, each through an opening of its own, whose position tells where its last write ended.
"""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path

from .descriptors import copies_of_stdout

_LONGEST = 4 << 20
"""Of one stream in one phase of a test. The log has the rest."""
_STREAMS = (1, 2)
# Bound early: tests patch them.
_fstat, _lseek, _pread = os.fstat, os.lseek, os.pread


class Log:
    """This process's log, and which stream wrote each part of it."""

    def __init__(self) -> None:
        self._descriptors = {stream: os.dup(stream) for stream in _STREAMS}
        """Copies that capfd leaves alone."""
        self._spans: dict[int, list[list[int]]] = {stream: [] for stream in _STREAMS}
        self._capturing = False
        self._seen = 0
        self.move(str(Path("/proc/self/fd/1").readlink()))
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(_Raw(self, stream), "utf-8", "replace", write_through=True)
            for stream in _STREAMS
        )

    def move(self, path: str) -> None:
        """Point every copy of stdout and stderr, such as faulthandler's, at this file."""
        copies = copies_of_stdout()
        errors = (2, self._descriptors[2])
        with Path(path).open("a+b") as out, Path(path).open("ab") as err:
            for descriptor in copies:
                file = err if descriptor in errors else out
                os.dup2(file.fileno(), descriptor, os.get_inheritable(descriptor))
        self._seen = self.size()

    def size(self) -> int:
        return _fstat(self._descriptors[1]).st_size

    def write(self, words: str) -> None:
        with suppress(OSError), io.FileIO(self._descriptors[1], "a", closefd=False) as file:
            file.write(words.encode(errors="replace"))

    def capture(self, on: bool) -> None:
        if on and not self._capturing:
            self._seen = self.size()
        elif self._capturing and not on:
            self.attribute()
        self._capturing = on

    def attribute(self) -> None:
        """Share out what is new. If both streams wrote, one is taken to have followed the other."""
        if self._capturing and (size := self.size()) > self._seen:
            ends = sorted((_lseek(d, 0, os.SEEK_CUR), s) for s, d in self._descriptors.items())
            (earlier_end, earlier), (later_end, later) = ends
            self._add(earlier, min(earlier_end, size))
            self._add(later if later_end > self._seen else 1, size)

    def _add(self, stream: int, end: int) -> None:
        spans = self._spans[stream]
        if end <= self._seen:
            return
        if spans and spans[-1][1] == self._seen:
            spans[-1][1] = end
        else:
            spans.append([self._seen, end])
        self._seen = end

    def take(self, stream: int) -> str:
        """What a stream has written, while capturing was on, since this was last called."""
        self.attribute()
        spans, self._spans[stream] = self._spans[stream], []
        if not spans:
            return ""
        pieces, room = [], _LONGEST
        for start, end in spans:
            if room > 0:
                pieces.append(_pread(self._descriptors[1], min(end - start, room), start))
            room -= end - start
        cut = f"\n[... {-room:,} more bytes are in rigrun's log ...]\n" if room < 0 else ""
        return b"".join(pieces).decode(errors="replace") + cut


class _Raw(io.FileIO):
    """Under `sys.stdout` or `sys.stderr`. Python's own writes are always told apart."""

    def __init__(self, log: Log, stream: int) -> None:
        super().__init__(stream, "w", closefd=False)
        self._log = log

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._log.attribute()
        return super().write(data)


class Capture:
    """One stream, with the methods that pytest calls on its own kinds of capture."""

    def __init__(self, log: Log, stream: int) -> None:
        self._log, self._stream = log, stream

    def resume(self) -> None:
        self._log.capture(True)

    def suspend(self) -> None:
        self._log.capture(False)

    start, done = resume, suspend

    def snap(self) -> str:
        return self._log.take(self._stream)

    def writeorg(self, data: str) -> None:
        """pytest passes on what no report took. The log has it already."""
