"""The journal: one JSON line for each event, written as it happens.

Reports are made by reading it back, so a run that was killed yields one the same way.
"""

import fcntl
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from rigrun.base import files, secrets, text
from rigrun.base.errors import UsageError
from rigrun.config.decode import check_format
from rigrun.model.events import (
    Began,
    Case,
    Ended,
    Event,
    Header,
    Note,
    Problem,
    Run,
    Selected,
    Wrote,
)

NAME = "journal.jsonl"
REPORTS = ("junit.xml", "summary.json", "report.html", "durations.json")

_decode = msgspec.json.Decoder(Event).decode


class FolderBusy(UsageError): ...


class Journal:
    """Takes over an output folder: locks it, and removes what an earlier run wrote there."""

    def __init__(self, folder: Path, header: Header) -> None:
        self.path = folder / NAME
        with files.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
        try:
            self._claim(folder)
            stale = _written(self.path)
            # The old reports go only once this folder has shown that it can take new ones.
            with files.replacing(self.path) as file:
                file.write(encode(header).decode() + "\n")
            with files.writing(folder):
                remove_reports(folder, ours=stale is not None)
                for path in stale or ():
                    path.unlink(missing_ok=True)
                self._file = self.path.open("ab", buffering=0)
        except BaseException:
            os.close(self._lock)
            raise

    def _claim(self, folder: Path) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderBusy(f"another run is writing to {folder}; choose another --out") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder.

    def write(self, event: Event) -> None:
        if not isinstance(event, Began):
            line = encode(event) + b"\n"
            with files.writing(self.path):
                while line:
                    line = line[self._file.write(line) :]

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        os.close(self._lock)


def encode(value: object) -> bytes:
    """JSON that holds no secret."""
    try:
        data = msgspec.json.encode(value)
        if not any(msgspec.json.encode(secret)[1:-1] in data for secret in secrets.values()):
            return data
    except UnicodeEncodeError:  # a path or an argument that is not UTF-8
        pass
    return msgspec.json.encode(_cleaned(msgspec.to_builtins(value)))


def _cleaned(value: object, key: str = "") -> object:
    if isinstance(value, dict):
        return {text.clean(name): _cleaned(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cleaned(item) for item in value]
    if isinstance(value, str) and key not in ("event", "outcome", "fault", "verdict"):
        return text.clean(secrets.mask(value))
    return value


def _written(journal: Path) -> list[Path] | None:
    """The logs that a journal lists, or None if there is no journal."""
    try:
        with journal.open("rb") as file:
            lines = [line for line in file if line.startswith(b'{"event":"wrote"')]
    except OSError:
        return None
    names = (Path(event.path).name for event in _events(lines) if isinstance(event, Wrote))
    return [journal.parent / "logs" / name for name in names]


def has_summary(folder: Path) -> bool:
    """Whether the folder's summary.json is one that rigrun wrote."""
    try:
        summary = msgspec.json.decode((folder / "summary.json").read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(summary, dict) and {"format", "verdict"} <= summary.keys()


def remove_reports(folder: Path, *, ours: bool = False) -> None:
    """Remove rigrun's earlier reports, which could be taken for those of a run that dies."""
    for name in REPORTS if ours or has_summary(folder) else ():
        with files.writing(folder / name):
            (folder / name).unlink(missing_ok=True)


def remove_run(folder: Path) -> None:
    """Remove all that rigrun wrote in a folder: reports, logs and the journal."""
    written = _written(folder / NAME)
    remove_reports(folder, ours=written is not None)
    with files.writing(folder):
        for path in () if written is None else (*written, folder / NAME):
            path.unlink(missing_ok=True)
    with suppress(OSError):
        (folder / "logs").rmdir()


def _events(lines: Iterable[bytes]) -> Iterator[Event]:
    for line in lines:
        # A line that a kill or a full disk cut short. Its test then counts as not run.
        with suppress(ValueError):
            yield _decode(line)


def read(path: Path) -> Run:
    """A journal's run, in which every selected test has a case."""
    try:
        with path.open("rb") as file:
            events = _events(file)
            header = next(events, None)
            if not isinstance(header, Header):
                raise UsageError(f"{path}: not a rigrun journal")
            check_format(header.format, path)
            return _assemble(Run(header, folder=str(path.parent)), events)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def _assemble(run: Run, events: Iterator[Event]) -> Run:
    ended = False
    for event in events:
        match event:
            case Case():
                run.cases.append(event)
            case Selected():
                run.selected = event
            case Note():
                run.notes.append(event)
            case Problem():
                run.problems.append(event)
            case Ended(seconds):
                run.seconds, ended = seconds, True
    if not ended:
        run.problems.append(
            Problem("the run was killed, or is still going: its journal has no end")
        )
    answered = Counter(case.parent or case.id for case in run.cases)
    for test, classname, name in run.selected.tests:
        if answered[test]:
            answered[test] -= 1
        else:
            message = "not run: the run ended first"
            run.cases.append(Case(test, classname, name, "errored", 0, message, fault="not-run"))
    order = {test[0]: index for index, test in enumerate(run.selected.tests)}
    run.cases.sort(key=lambda case: order.get(case.parent or case.id, -1))
    run.selected = msgspec.structs.replace(run.selected, tests=[])
    return run
