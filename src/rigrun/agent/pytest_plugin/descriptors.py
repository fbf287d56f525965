"""The files that this process has open."""

import fcntl
import gc
import io
import os
import stat
from contextlib import suppress
from pathlib import Path


def open_files() -> dict[int, str]:
    files = {}
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError):
            files[int(link.name)] = str(link.readlink())
    return files


def copies_of_stdout() -> list[int]:
    return [descriptor for descriptor in open_files() if os.path.sameopenfile(descriptor, 1)]


def outputs() -> list[int]:
    """The regular files, apart from the log, that are open only for writing: reports and logs.

    Forks can share these. They also share the position, so nothing is overwritten.
    """
    return [
        descriptor
        for descriptor in open_files().keys() - copies_of_stdout()
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
        and stat.S_ISREG(os.fstat(descriptor).st_mode)
    ]


def buffered_outputs() -> list[io.IOBase]:
    """The objects that may hold unwritten data for `outputs`, which each fork would repeat."""
    if not (shared := outputs()):
        return []
    found = []
    for candidate in gc.get_objects():
        if type(candidate) in (io.TextIOWrapper, io.BufferedWriter):
            with suppress(OSError, ValueError):
                if candidate.fileno() in shared:
                    found.append(candidate)
    return found


def flush(files: list[io.IOBase]) -> None:
    for file in files:
        with suppress(OSError, ValueError):
            file.flush()
