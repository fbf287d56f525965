"""Read from a failure's traceback which exception began it, and at which line of the project."""

import re

from msgspec.structs import replace

from rigrun.model.case import Case

_CHAINED = "The above exception was the direct cause of the following exception"
_QUOTED = "(most recent call last)"
_ERROR_LINES = re.compile(r"^(?:E(?: .*)?(?:\n|$))+", re.MULTILINE)
_EXCEPTION_LINE = re.compile(r"^[\w.]*(?:Error|Exception): .*", re.MULTILINE)
# A frame's place, and its line of source, in pytest's long and short tracebacks.
_FRAME = re.compile(r"^(\S+:\d+):(?: in \S+| [\w.]*)?$", re.MULTILINE)
_SOURCE = re.compile(r"^(?:>|\S.*:\d+: in \S+\n) +(\S.*)", re.MULTILINE)


def frames(traceback: str) -> list[str]:
    """Each as `file:line`, the outermost first."""
    return _FRAME.findall(traceback)


def sources(traceback: str) -> list[str]:
    """The line of source in each frame."""
    return _SOURCE.findall(traceback)


def unwrapped(case: Case) -> Case:
    """The case with the message of its first exception, if later ones only pass that on.

    Helpers do so with `raise ... from`. TorchScript, DataLoader and `spawn` quote a traceback.
    """
    message = case.message
    first, chained, _ = case.detail.partition(_CHAINED)
    if chained and len(errors := _ERROR_LINES.findall(first)) == 1:
        message = "\n".join(line[1:].strip() for line in errors[0].splitlines())
    _, quoted, rest = message.rpartition(_QUOTED)
    if quoted and (last := _EXCEPTION_LINE.search(rest)):
        message = last[0]
    return case if message == case.message else replace(case, message=message)


def raise_statement(case: Case) -> str:
    """The `file:line` of the `raise` that began the failure, or "" if none is shown."""
    first = case.detail.partition(_CHAINED)[0]
    # Where the message quotes a traceback, the frames only show who passed that on.
    if "raise " not in first or _QUOTED in case.message:
        return ""
    lines, places = sources(first), frames(first)
    return places[-1] if places and lines and "raise " in lines[-1] else ""


def raised_at(case: Case) -> str:
    """The innermost `file:line` in the project, of the first exception. "" if none is shown."""
    # pytest spells a path from its working directory, so one outside starts with / or ../
    own = [
        frame
        for frame in frames(case.detail.partition(_CHAINED)[0])
        if not frame.startswith(("/", "../", "<")) and "site-packages/" not in frame
    ]
    return own[-1] if own else ""
