"""Upload files, several at once, and print a link for each one that arrived."""

import os
import queue
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rigrun.agent.scrub import blot
from rigrun.base import console, deadlines, globs, secrets, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError
from rigrun.config.upload import Upload
from rigrun.results import journal
from rigrun.upload import stores

T = TypeVar("T")

_AT_ONCE = 8
_MOST_FAILURES = 16
"""If so many files fail before any arrives, the upload stops: each failure takes its retries."""


def gather(folder: Path, upload: Upload, prefix: str = "") -> dict[str, Path]:
    """The files under `folder` by their keys. What is left out, unless by `exclude`, is named."""
    inside, target = folder.resolve(), stores.folder_of(upload)
    found = {}

    def leave_out(path: object, why: object) -> None:
        console.say(f"left out {path}: {why}", "yellow")

    for parent, inner, names in os.walk(
        folder, onerror=lambda e: leave_out(e.filename, e.strerror)
    ):
        links = [name for name in inner if Path(parent, name).is_symlink()]
        for name in set(inner).difference(links):
            if target and Path(parent, name).resolve() == target.resolve():
                inner.remove(name)
                leave_out(Path(parent, name), "the upload goes there")
        for path in sorted(Path(parent, name) for name in (*names, *links)):
            key = path.relative_to(folder).as_posix()
            if is_excluded(key, upload):
                continue
            if not path.is_file():
                leave_out(path, "a link to a folder" if path.name in links else "not a file")
            elif not path.resolve().is_relative_to(inside):
                # A test could otherwise publish any file on the machine.
                leave_out(path, f"a link to a file outside {folder}")
            else:
                found[text.shown(f"{prefix}/{key}".lstrip("/"))] = path
    return found


def is_excluded(key: str, upload: Upload) -> bool:
    return globs.matches(key, [_at_any_depth(pattern) for pattern in upload.exclude if pattern])


def _at_any_depth(pattern: str) -> str:
    """That is where a pattern without a slash applies."""
    return pattern if "/" in pattern.rstrip("/") else re.sub(r"^!?", r"\g<0>**/", pattern)


def check(upload: Upload, timeout: float) -> None:
    """Write and delete a small file there, or raise what is wrong."""
    deadline, key = Deadline.after(timeout), f".rigrun-check-{os.getpid()}"
    store = _bounded("the login", lambda: stores.connect(upload), deadline)
    _bounded("a trial file", lambda: store.put(key, iter([b"rigrun\n"])), deadline)
    with suppress(MachineError):  # Many CI accounts may add files and not delete them.
        _bounded("its removal", lambda: store.delete(key), deadline)


def send(found: Mapping[str, Path], upload: Upload, timeout: float, *, quiet: bool = False) -> None:
    """Raises `MachineError` if any file did not arrive. The local files are never touched."""
    deadline = Deadline.after(timeout)
    store = _bounded("the login", lambda: stores.connect(upload), deadline)
    # Threads take from the end, so the reports go first, in case there is no time for more.
    waiting = sorted(found, key=lambda key: key in journal.REPORTS)
    results: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
    given_up = threading.Event()

    def work() -> None:
        with suppress(IndexError):
            while key := waiting.pop():
                try:
                    store.put(key, _masked(found[key], given_up))
                    results.put((key, ""))
                except (MachineError, OSError) as error:
                    results.put((key, str(error)))

    # Daemons, because a transfer cannot be interrupted and must not hold up a cancellation.
    for _ in range(_AT_ONCE):
        threading.Thread(target=work, daemon=True).start()
    faults: list[str] = []
    sent, stopped = 0, ""
    try:
        while sent + len(faults) < len(found):
            if isinstance(reason := deadlines.stopped(), deadlines.Cancelled):
                raise reason
            if stopped := str(reason or (deadline.why if deadline.passed else "")):
                break
            with suppress(queue.Empty):
                key, fault = results.get(timeout=0.1)
                if fault:
                    faults.append(f"{key}: {fault}")
                else:
                    sent += 1
                    if not quiet:
                        console.say(f"{key}: {store.link(key)}")
            if not sent and len(faults) >= _MOST_FAILURES:
                break
    finally:
        waiting.clear()
        given_up.set()
    if sent < len(found):
        why = "; ".join(filter(None, [stopped, *faults[:1]]))
        lost = f"{len(found) - sent} of {text.plural(len(found), 'file')}"
        raise MachineError(f"upload: {lost} did not arrive: {why}")
    if not quiet:
        console.say(f"uploaded {text.plural(sent, 'file')}")


def _bounded(what: str, call: Callable[[], T], deadline: Deadline) -> T:
    """In a thread, since the call may run a program or ask a service that never answers."""
    outcome = deadlines.aside(call)
    deadlines.wait_for(outcome, deadline, f"upload: {what} ")
    return outcome.result()


def _masked(path: Path, given_up: threading.Event) -> Iterator[bytes]:
    """A file in pieces, without secrets: rigrun has cleaned only the logs that it wrote itself."""
    hidden, held = secrets.values(), b""
    overlap = max((len(os.fsencode(secret)) for secret in hidden), default=0)
    with path.open("rb") as file:
        while data := file.read(stores.CHUNK):
            if given_up.is_set():  # Masking would take the processor from the clean-up.
                raise MachineError("the upload was given up")
            data = blot(held + data, hidden)
            if not file.peek(1):
                yield data
                return
            cut = max(0, len(data) - overlap)
            held = data[cut:]
            yield data[:cut]
