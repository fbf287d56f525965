"""Temporary folders and other clean-up that happen even if rigrun gets `kill -9`."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rigrun.base import files

# `read` fails if its input closes without a line. The agents need a moment to end the workers.
_GUARD = 'read -r _ || { sleep 1; exec "$@"; }'


@contextmanager
def folder(within: Path | None = None) -> Iterator[Path]:
    with files.writing(within or Path(tempfile.gettempdir())):
        made = tempfile.TemporaryDirectory(prefix="rigrun-", dir=within, ignore_cleanup_errors=True)
    with if_killed("rm", "-rf", "--", made.name), made:
        yield Path(made.name).absolute()


@contextmanager
def if_killed(*argv: str) -> Iterator[None]:
    """Have a command run if this process dies within the block."""
    guard = subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "sh", *argv],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    try:
        yield
    finally:
        guard.communicate(b"\n")
