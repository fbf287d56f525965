"""The journal: one JSON line for each event, written as it happens, with secrets masked.

A run is assembled from these events, so one that was killed still yields a report.
"""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from rigrun.base import deadlines, files
from rigrun.base.decisions import log
from rigrun.base.errors import MachineError, UsageError
from rigrun.model.case import Case
from rigrun.model.events import Began, Ended, Event, Header, Note, Wrote
from rigrun.model.problem import Problem
from rigrun.model.run import Run
from rigrun.results import explained, format1
from rigrun.results.assembly import Assembly
from rigrun.results.masked_json import encode

NAME = "journal.jsonl"
SUMMARY = "summary.json"
REPORTS = ("junit.xml", "durations.json", "report.html", SUMMARY)

_LONGEST_LINE = 64 << 20
_GROWING_WITH_THE_SUITE = (b'{"event":"selected"', b'{"event":"ended"')

_decode = msgspec.json.Decoder(Event).decode


class FolderBusy(UsageError):
    """Another run holds the output folder."""


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Have an output folder to ourselves, or raise `FolderBusy`."""
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
    try:
        if not files.try_lock(lock):
            raise FolderBusy(f"another run is writing to {folder}; choose another --out")
        yield
    finally:
        os.close(lock)


class Journal:
    """Takes over an output folder: locks it, and removes what an earlier run wrote there.

    It keeps the events in memory too. That copy is not masked, and is the one that is judged.
    """

    def __init__(self, folder: Path, header: Header, kept: Sequence[Event] = ()) -> None:
        """`kept` are the events to start with. The logs that they name stay."""
        self.folder, self.header = folder, header
        self.assembly = Assembly(header, str(folder))
        self.seconds: float | None = None
        """How long the run took, if it is one that had ended before."""
        self._path = folder / NAME
        with ExitStack() as stack:
            stack.enter_context(claimed(folder))
            stale = _written(self._path)
            # On a folder that cannot be written, this first removal fails, and the rest stays.
            remove_reports(folder, ours=stale is not None)
            _remove_explanations(folder)
            with files.replacing(self._path) as file:
                file.writelines(encode(event).decode() + "\n" for event in (header, *kept))
            for event in kept:
                self.assembly.add(event)
            with files.writing(folder):
                for path in {*(stale or ())} - {*logs_among(kept, folder)}:
                    path.unlink(missing_ok=True)
                self._file = stack.enter_context(self._path.open("ab", buffering=0))
            self._held = stack.pop_all()

    def write(self, event: Event) -> None:
        """The event counts in this process's verdict even if it cannot be stored."""
        if isinstance(event, Began):
            return
        self.assembly.add(event)
        if isinstance(event, Problem | Note):
            log.info("%s: %s", type(event).__name__.lower(), event.text)
        line = encode(event) + b"\n"
        with files.writing(self._path):
            while line:
                line = line[self._file.write(line) :]

    def blame(self, problem: Problem) -> None:
        """Record a problem. This never raises, since the problem may be a full disk."""
        if problem not in self.assembly.problems:
            with suppress(MachineError):
                self.write(problem)

    @contextmanager
    def blaming(self, prefix: str = "", passing: type[Exception] | None = None) -> Iterator[None]:
        """An error or a stop ends this block, and becomes the run's problem unless `passing`."""
        try:
            yield
        except (Exception, deadlines.Stopped) as error:
            if passing and isinstance(error, passing):
                raise
            problem = Problem.of(error)
            self.blame(problem.saying(prefix + problem.text))

    def as_ended(self) -> Run:
        """The run as it is if it ends now."""
        return self.assembly.run(self.seconds or round(time.time() - self.header.started, 3))

    def end(self, judged: Run) -> None:
        """`judged` is the gate's copy of `as_ended`."""
        cases = zip(self.assembly.places(), judged.cases, strict=False)
        excuses = {place: case.excuse for place, case in cases if case.excuse}
        self.write(Ended(judged.seconds, excuses, tuple(judged.regressions or ())))

    def close(self) -> None:
        self._held.close()


def read(path: Path) -> Run:
    try:
        with path.open("rb") as file:
            lines = _events(file)
            header = next(lines, None)
            if not isinstance(header, Header):
                raise UsageError(f"{path}: not a rigrun journal")
            old = format1.applies_to(header, path)
            assembly = Assembly(format1.header(header), str(path.parent))
            for event in lines:
                if old and isinstance(event, Case):
                    event = format1.case(event, header.suite)
                elif old and isinstance(event, Problem):
                    event = format1.problem(event)
                assembly.add(event or Problem(f"{path} is damaged: a line cannot be read"))
            return assembly.run()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def header_of(path: Path) -> Header | None:
    """None if there is no such file, or it is not a journal."""
    with suppress(OSError), path.open("rb") as file:
        if isinstance(first := next(_events(file), None), Header):
            return first
    return None


def events(path: Path) -> list[Event | None]:
    """None stands for a damaged line. Empty if there is no such file."""
    with suppress(OSError), path.open("rb") as file:
        return list(_events(file))
    return []


def _events(file: BinaryIO) -> Iterator[Event | None]:
    """None stands for a damaged line. An unfinished last line, as a kill leaves it, is ignored."""
    while line := file.readline(_LONGEST_LINE):
        if line.startswith(_GROWING_WITH_THE_SUITE) and not line.endswith(b"\n"):
            line += file.readline()
        try:
            yield _decode(line)
        except (ValueError, RecursionError):
            while line and not line.endswith(b"\n"):
                line = file.readline(_LONGEST_LINE)
            if line.strip():
                yield None


def _written(journal: Path) -> list[Path] | None:
    """The logs that a journal lists, or None if there is no journal."""
    try:
        with journal.open("rb") as file:
            return logs_among(_events(file), journal.parent)
    except OSError:
        return None


def logs_among(events: Iterable[Event | None], folder: Path) -> list[Path]:
    return [folder / "logs" / Path(e.path).name for e in events if isinstance(e, Wrote)]


def has_summary(folder: Path) -> bool:
    """Whether the folder's summary.json is one that rigrun wrote."""
    try:
        summary = msgspec.json.decode((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(summary, dict) and {"format", "verdict"} <= summary.keys()


def remove_reports(folder: Path, *, ours: bool = False) -> None:
    """Remove rigrun's earlier reports, which could be taken for those of a run that dies."""
    for name in reversed(REPORTS) if ours or has_summary(folder) else ():
        with files.writing(folder / name):
            (folder / name).unlink(missing_ok=True)


def _remove_explanations(folder: Path) -> None:
    """Those of the run in `folder` may lie in the folder above, with those of other cells."""
    explained.remove(folder)
    header = header_of(folder / NAME)
    with suppress(MachineError):
        explained.forget(folder.parent, header.run if header else "")


def remove_run(folder: Path) -> None:
    """Remove all that rigrun wrote in a folder: reports, logs and the journal."""
    written = _written(folder / NAME)
    remove_reports(folder, ours=written is not None)
    _remove_explanations(folder)
    with files.writing(folder):
        for path in () if written is None else (*written, folder / NAME):
            path.unlink(missing_ok=True)
    with suppress(OSError):
        (folder / "logs").rmdir()
