"""Folders for compiled kernels. Each is used by one run at a time, and all are bounded in size.

A folder is compiled/KEY-N in the cache. It holds state.json, and a folder for each compiler.
"""

import hashlib
import itertools
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.caches import compilers
from rigrun.config.decode import FORMAT

_LIMIT = "RIGRUN_CACHES_MIB"
_DEFAULT_MIB = 10_240
_CLOCK_SLACK = 0.05
"""File times come from a coarser clock."""


class _State(msgspec.Struct, frozen=True):
    """A folder's state.json."""

    format: int = FORMAT
    used: float = 0
    """When a run last took it."""
    size: int | None = None
    """In bytes. None while a run has it, and so also after that run was killed."""


@dataclass
class Store:
    """The folder that a run has taken."""

    folder: Path
    damaged: bool = False
    """Set this if a process may have died while it compiled."""


def root() -> Path:
    return files.cache_dir() / "compiled"


@contextmanager
def taken(key: object, *, keep: bool) -> Iterator[Store]:
    """A folder that only runs with the same `key` have written to. Without `keep`, an empty one."""
    limit = _limit()
    name = hashlib.sha256(repr(key).encode(errors="replace")).hexdigest()[:16] if keep else "fresh"
    for number in itertools.count(1):
        folder = root() / f"{name}-{number}"
        with files.writing(folder), _locked(folder) as ours:
            if not ours:
                continue
            began = time.time() - _CLOCK_SLACK
            _mend(folder, _read(folder) if keep else None)
            _write(folder, _State(used=began))
            store = Store(folder)
            try:
                yield store
            finally:
                with suppress(OSError):
                    _close(store, began, limit if keep else 0)
        break
    with suppress(OSError):
        _trim(limit)


def _limit() -> int:
    if not (given := os.environ.get(_LIMIT) or str(_DEFAULT_MIB)).isdecimal():
        raise UsageError(f"{_LIMIT}: {given!r} is not a whole number of MiB")
    return int(given) << 20


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield files.try_lock(descriptor)
    finally:
        os.close(descriptor)


def _read(folder: Path) -> _State | None:
    with suppress(OSError, ValueError):
        state = msgspec.json.decode((folder / "state.json").read_bytes(), type=_State)
        return state if state.format == FORMAT else None
    return None


def _write(folder: Path, state: _State) -> None:
    with files.replacing(folder / "state.json") as file:
        file.write(msgspec.json.encode(state).decode())


def _mend(folder: Path, state: _State | None) -> None:
    """Remove what the folder's last run may have left half done. Without a state, that is all."""
    if not state:
        _empty(folder)
    elif state.size is None:
        compilers.roll_back(folder, state.used)
    compilers.drop_doubtful_extensions(folder)


def _empty(folder: Path) -> None:
    """The folder itself stays, since it is the lock."""
    (folder / "state.json").unlink(missing_ok=True)
    for name in compilers.FOLDERS.values():
        shutil.rmtree(folder / name, ignore_errors=True)


def _close(store: Store, began: float, limit: int) -> None:
    """Record the folder's size, or empty it if that is over the limit."""
    if store.damaged:
        compilers.drop_libraries(store.folder, began)
    if limit and (size := _size(store.folder)) <= limit:
        _write(store.folder, _State(used=began, size=size))
    else:
        _empty(store.folder)


def _size(folder: Path) -> int:
    return sum(facts.st_size for _, facts in compilers.files_in(folder))


def _trim(limit: int) -> None:
    """Empty the folders that have been unused for longest, until the rest fit."""
    states = {folder: state for folder in root().iterdir() if (state := _read(folder))}
    total = 0
    for folder in sorted(states, key=lambda folder: -states[folder].used):
        with _locked(folder) as idle:
            size = states[folder].size
            if idle and size is None:
                size = _size(folder)
            total += size or 0
            if idle and total > limit:
                _empty(folder)
