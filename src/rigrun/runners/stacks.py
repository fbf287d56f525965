"""Read where a Python process was when it was interrupted, from what it then printed."""

import re
from typing import NamedTuple

from rigrun.process import logs
from rigrun.process.mailbox import Process

_LONGEST = 1 << 20
_FRAME = re.compile(r'^  File "(.+)", line (\d+),? in (.+)$', re.MULTILINE)
_THREAD = re.compile(r"^.*\(most recent call first\):\n((?:  .*\n)*)", re.MULTILINE)
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n((?:  .*\n)*)")
_CHAINED = re.compile(r"^(?:During handling of the above|The above exception was)", re.MULTILINE)
_RANK_LABEL = re.compile(r"^\[rank(\d+)\]: ?(.*\n)", re.MULTILINE)
"""torch puts this before each line of a traceback, once there is a process group."""
_OF_PYTEST = r'  File ".*/(?:_pytest/|pluggy/|agent/pytest_plugin/|agent/__main__).*\n'
_PYTEST_FRAMES = re.compile(rf'^(  File ".*\n)((?:{_OF_PYTEST}){{3,}})', re.MULTILINE)


class Frame(NamedTuple):
    """One call in a stack."""

    file: str
    line: int
    function: str


Stack = list[Frame]
"""The innermost call comes first."""


def printed_since(process: Process, offset: int) -> str:
    return logs.excerpt(process.log, offset, limit=_LONGEST)


def read(printed: str) -> list[Stack]:
    """Each thread's stack, the main thread's first. Empty if nothing shows one.

    A pytest process dumps all of them when it is interrupted. Another program prints a traceback
    as it ends, or else dumps them when it is aborted.
    """
    printed = _RANK_LABEL.sub(r"\2", printed)
    unwinding, _, aborted = printed.partition("Fatal Python error: ")
    return _dump(unwinding) or _traceback(unwinding) or _dump(aborted)


def shortened(printed: str) -> str:
    """Forty of a test's frames are pytest's and rigrun's own, and bury the two that matter."""

    def counted(found: re.Match[str]) -> str:
        return f"{found[1]}  [{len(found[2].splitlines())} frames of pytest and rigrun]\n"

    return _PYTEST_FRAMES.sub(counted, printed)


def by_rank(printed: str) -> dict[int, str]:
    """What each rank printed, where a launcher such as torchrun has given them all one log."""
    found: dict[int, str] = {}
    for rank, line in _RANK_LABEL.findall(printed):
        found[int(rank)] = found.get(int(rank), "") + line
    return found


def _frames(lines: str) -> Stack:
    return [Frame(file, int(line), function) for file, line, function in _FRAME.findall(lines)]


def _dump(printed: str) -> list[Stack]:
    """faulthandler's first: it lists the main thread last, and escapes what is not ASCII."""
    threads: list[Stack] = []
    end = None
    for thread in _THREAD.finditer(printed):
        if end and printed[end : thread.start()] != "\n":
            break
        end = thread.end()
        lines = thread[1].encode("ascii", "backslashreplace").decode("unicode_escape", "replace")
        threads.insert(0, _frames(lines))
    return [stack for stack in threads if stack]


def _traceback(printed: str) -> list[Stack]:
    """That of the first exception. It ends where it was caught, and its successors go on."""
    stack: Stack = []
    end = 0
    for traceback in _TRACEBACK.finditer(printed):
        if stack and not _CHAINED.search(printed, end, traceback.start()):
            break
        frames, end = _frames(traceback[1])[::-1], traceback.end()
        calls = [(frame.file, frame.function) for frame in frames]
        if not stack:
            stack = frames
        elif (catcher := (stack[-1].file, stack[-1].function)) in calls:
            stack += frames[calls.index(catcher) + 1 :]
    return [stack] if stack else []
