"""Read files as people save them, and write files whole or not at all."""

import fcntl
import glob
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from rigrun.base import deadlines
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError, UsageError

MAX_TEXT_BYTES = 64 << 20

_LOCK_SECONDS = 30
_PACKAGE = Path(__file__).parent.parent


def bundled() -> Path:
    """The folder that holds `suites/` and `ci/`: inside a wheel, or the checkout's root."""
    return _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent.parent


def version() -> str:
    from importlib import metadata  # Its import takes 20 ms, which `nox -l` can spare.

    try:
        return metadata.version("rigrun")
    except metadata.PackageNotFoundError:  # A noxfile may import rigrun from its checkout.
        return "(not installed)"


def cache_dir() -> Path:
    """Where history, bytecode and environments are kept. It may not exist yet."""
    if chosen := os.environ.get("RIGRUN_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rigrun"


def expand(pattern: str, folder: Path) -> list[Path]:
    """The paths that a glob matches. A path that exists is taken as it is, brackets and all."""
    if (folder / pattern).exists():
        return [folder / pattern]
    matches = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return [folder / match for match in sorted(matches)]


def read_text(path: Path) -> str:
    """The text of a user's file in UTF-8, UTF-16 or UTF-32, with any line endings."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: not UTF-8 or UTF-16 text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Blame the machine, with the cause, if `path` cannot be written in this block."""
    try:
        yield
    except OSError as error:
        raise MachineError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out while a file in `folder` is read, changed and written back."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        deadline = Deadline.after(1 if deadlines.cancelled() else _LOCK_SECONDS)
        while not try_lock(descriptor):
            if deadline.passed:
                raise MachineError(f"cannot write in {folder}: another run keeps it locked")
            deadlines.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Lock an open folder. False if another process has the lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # Some network file systems cannot lock a folder.
    return True


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write a text file that takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("w", encoding="utf-8", errors="replace") as file:
                yield file
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
