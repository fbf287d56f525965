"""An output folder while a run has it."""

import itertools
import platform
import shlex
import socket
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import decisions, files
from rigrun.model.events import Header
from rigrun.process.logs import Logs
from rigrun.results.journal import FolderBusy, Journal


@dataclass(frozen=True)
class Output:
    """The journal and the logs of a folder that this run has locked."""

    journal: Journal
    logs: Logs


@contextmanager
def take(folder: Path, header: Header, fallback: Path | None) -> Iterator[Output]:
    """Lock a folder, and start a journal and rigrun's own log in it.

    If another run has it, take `fallback` with a number after it. Without one, that is an error.
    """
    header = replace(header, run=uuid.uuid4().hex, host=socket.gethostname(), started=time.time())
    with ExitStack() as stack:
        for number in itertools.count(2):
            try:
                journal = stack.enter_context(closing(Journal(folder, header)))
                break
            except FolderBusy:
                if not fallback:
                    raise
                folder = Path(f"{fallback}-{number}")
        logs = Logs(folder, journal.write)
        stack.enter_context(decisions.kept_in(logs.new("rigrun")))
        where = f"Python {platform.python_version()} on Linux {platform.release()}"
        decisions.log.info("rigrun %s, %s: %s", files.version(), where, shlex.join(sys.argv))
        yield Output(journal, logs)
