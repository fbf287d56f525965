"""An output folder while a run has it."""

import itertools
import platform
import shlex
import socket
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rigrun.base import decisions, files
from rigrun.model.events import Event, Header, Origin
from rigrun.model.span import Span
from rigrun.process.logs import Logs
from rigrun.results.journal import FolderBusy, Journal, logs_among
from rigrun.run.resume import Earlier


@dataclass(frozen=True)
class Output:
    """The journal and the logs of a folder that this run has locked."""

    journal: Journal
    logs: Logs


@contextmanager
def take(
    folder: Path,
    header: Header,
    fallback: Path | None,
    origin: Origin | None,
    earlier: Earlier | None,
) -> Iterator[Output]:
    """Lock a folder, and start a journal and rigrun's own log in it.

    If another run has it, take `fallback` with a number after it. Without one, that is an error.
    The journal starts with what is left of an `earlier` attempt, and is then the same run.
    """
    header = replace(header, run=uuid.uuid4().hex, host=socket.gethostname())
    kept: list[Event] = [origin] if origin else []
    if earlier:
        kept, fallback = [*kept, *earlier.events], None
        if earlier.seconds is None:
            kept.append(Span("resume").between(header.started, header.started))
        header = replace(header, run=earlier.header.run, started=earlier.header.started)
    with ExitStack() as stack:
        for number in itertools.count(2):
            try:
                journal = stack.enter_context(closing(Journal(folder, header, kept)))
                break
            except FolderBusy:
                if not fallback:
                    raise
                folder = Path(f"{fallback}-{number}")
        journal.seconds = earlier.seconds if earlier else None
        logs = Logs(folder, journal.write, logs_among(kept, folder))
        stack.enter_context(decisions.kept_in(logs.link(logs.new("rigrun"))))
        where = f"Python {platform.python_version()} on Linux {platform.release()}"
        decisions.log.info("rigrun %s, %s: %s", files.version(), where, shlex.join(sys.argv))
        yield Output(journal, logs)
