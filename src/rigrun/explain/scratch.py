"""Temporary folders that go even if this process is killed."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rigrun.base import deadlines, files

# `read` fails when our end of the pipe closes. The agents notice that too, and end the workers.
_WATCH = 'read -r _ || { sleep 1; rm -rf -- "$0"; }'


@contextmanager
def folder(within: Path | None = None) -> Iterator[Path]:
    with deadlines.uninterrupted():
        with files.writing(within or Path(tempfile.gettempdir())):
            made = Path(tempfile.mkdtemp(prefix="rigrun-", dir=within))
        with removed_in_the_end(made):
            yield made


@contextmanager
def removed_in_the_end(path: Path) -> Iterator[None]:
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", _WATCH, path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    try:
        yield
    finally:
        shutil.rmtree(path, ignore_errors=True)
        watcher.communicate(b"\n")
