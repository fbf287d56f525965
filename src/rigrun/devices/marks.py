"""Marks: the part of a lease that still holds after its lock file is deleted.

A flock belongs to a file, not to its name. Once a tmp cleaner has deleted the file, the next run
makes a new one and locks that. So a holder also marks the lock folder and each folder above it.
Whatever is deleted, the folders that remain keep their marks.

A mark is an open-file-description lock on one byte of a folder. Like a flock it is inherited,
ends with its last descriptor, and shows to every user and container that can open the folder.
The byte's offset is a hash of the lock file's path from that folder, followed by the holder's pid.

A folder can take only read locks, which do not exclude one another. A taker therefore places its
marks first and then looks for others: of two takers at once, at least one sees the other.
"""

import fcntl
import hashlib
import os
import struct
from pathlib import Path

# Linux's numbers. Pythons that were built against an old C library lack the names.
_F_OFD_GETLK, _F_OFD_SETLK = 36, 37
_FLOCK = struct.Struct("hhqqi0q")  # type, whence, start, length, pid
_PIDS = 1 << 22  # Linux's upper limit


def place(descriptor: int, name: Path) -> None:
    """Mark an open folder for the lock file that is `name` from there."""
    mark = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, _offset(name) + os.getpid(), 1, 0)
    fcntl.fcntl(descriptor, _F_OFD_SETLK, mark)


def lift(descriptor: int) -> None:
    """Remove an open folder's marks, also for the processes that inherited the descriptor."""
    fcntl.fcntl(descriptor, _F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, 0, 0, 0))


def find(descriptor: int, name: Path) -> int | None:
    """The pid in a mark for `name` that another descriptor of this folder holds. Locks nothing."""
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, _offset(name), _PIDS, 0)
    kind, _, start, length, _ = _FLOCK.unpack(fcntl.fcntl(descriptor, _F_OFD_GETLK, question))
    # A longer lock is another program's.
    return int(start % _PIDS) if kind != fcntl.F_UNLCK and length == 1 else None


def _offset(name: Path) -> int:
    return int.from_bytes(hashlib.sha256(bytes(name)).digest()[:5], "big") * _PIDS
