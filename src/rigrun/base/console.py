"""Print at once, with secrets masked, in a way that no CI system takes for a command."""

import os
import re
import select
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

from rigrun.base import deadlines, text

_COLOURS = {"red": "31", "green": "32", "yellow": "33", "bold": "1", "dim": "2"}
# GitHub obeys "::name::" at the start of a line, and the older "##[name]" anywhere in it.
_WORKFLOW_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=\[|vso\[)", re.MULTILINE)
_BUILDKITE_HEADING = re.compile(r"^(?=(?:---|\+\+\+|~~~|\^\^\^)\s)", re.MULTILINE)

# A pipe that has any room takes PIPE_BUF bytes without blocking, and a character is at most four.
_PIECE = select.PIPE_BUF // 4
_POLL_SECONDS = 0.25
_OVERRUN_SECONDS = 3

_grouping = False
_label = ContextVar("label", default="")

turn = threading.RLock()
"""Hold this to print several lines together, while overlapping cells print too."""


def replace_closed_streams() -> None:
    """Call this before any file is opened, which would otherwise take a closed stream's number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115


def in_ci() -> bool:
    flags = (os.environ.get(name, "").lower() for name in ("CI", "GITHUB_ACTIONS", "BUILDKITE"))
    return any(flag not in ("", "0", "false") for flag in flags)


def on_buildkite() -> bool:
    return os.environ.get("BUILDKITE") == "true"


def interactive() -> bool:
    return sys.stdout.isatty() and not in_ci() and os.environ.get("TERM") != "dumb"


def inert(message: str) -> str:
    """`message` as plain text that holds no secret, control code or workflow command."""
    plain = text.shown(message).replace("\r\n", "\n").replace("\r", "\n")
    if on_buildkite():
        plain = _BUILDKITE_HEADING.sub(" ", plain)
    return _WORKFLOW_COMMAND.sub(r"\1\2 ", plain)


def write(line: str, *, to_stderr: bool = False) -> None:
    """Print a line as it is. Text that a user or a test wrote goes through `say`."""
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    line = line.encode(encoding, "replace").decode(encoding) + "\n"
    size = len(line) if stream.isatty() else _PIECE
    try:
        with turn:
            for start in range(0, len(line), size):
                _wait_for_reader(stream)
                stream.write(line[start : start + size])
                stream.flush()
    except OSError:
        # Nobody is reading any more, which is no reason to lose the run or its reports.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _wait_for_reader(stream: TextIO) -> None:
    """A slow reader is waited for, but must not hold up a cancellation or a time limit."""
    with suppress(ValueError):  # A stream without a descriptor never blocks.
        while not select.select([], [stream], [], _POLL_SECONDS)[1]:
            if deadlines.cancelled() or deadlines.stopped(overrun=_OVERRUN_SECONDS):
                raise TimeoutError


def say(message: str = "", colour: str | None = None) -> None:
    line = inert(_with_label(message))
    if colour and interactive() and not os.environ.get("NO_COLOR"):
        line = f"\x1b[{_COLOURS[colour]}m{line}\x1b[0m"
    write(line)


def _with_label(message: str) -> str:
    label = _label.get()
    return "\n".join(f"{label}> {line}" for line in message.split("\n")) if label else message


def is_labelled() -> bool:
    return bool(_label.get())


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Start each line of this block with `label`, because other threads print too."""
    token = _label.set(label)
    try:
        yield
    finally:
        _label.reset(token)


def quote(output: str) -> None:
    """Print what a test or a tool wrote, set off from rigrun's own words."""
    if lines := output.strip("\n").splitlines():
        say("\n".join(f"  | {line}" for line in lines))


def table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def error(message: str) -> None:
    write(inert(_with_label(f"rigrun: {message}")), to_stderr=True)


@contextmanager
def group(title: str) -> Iterator[None]:
    """Fold this block's output in a CI log. Groups do not nest, so an inner one is ignored."""
    global _grouping
    if _grouping or is_labelled() or not in_ci():
        yield
        return
    title = inert(title).replace("\n", " ")
    write(_group_mark(title, start=True))
    _grouping = True
    try:
        yield
    finally:
        _grouping = False
        write(_group_mark(title, start=False))


def _group_mark(title: str, *, start: bool) -> str:
    if on_buildkite():  # Only another heading ends a group, and `+++` is one that stays open.
        return f"--- {title}" if start else f"+++ after {title}"
    if "GITLAB_CI" in os.environ:
        section = f"{int(time.time())}:" + re.sub(r"[^\w.-]", "_", title, flags=re.ASCII)
        if start:
            return f"\x1b[0Ksection_start:{section}[collapsed=true]\r\x1b[0K{title}"
        return f"\x1b[0Ksection_end:{section}\r\x1b[0K"
    return f"::group::{title.replace('%', '%25')}" if start else "::endgroup::"
