"""Read from a failure's traceback which exception began it, and at which line of the project."""

import re

from msgspec.structs import replace

from rigrun.model.case import Case

_CHAINED = "The above exception was the direct cause of the following exception"
_QUOTED = "(most recent call last)"
_ERROR_LINES = re.compile(r"^(?:E(?: .*)?(?:\n|$))+", re.MULTILINE)
_EXCEPTION_LINE = re.compile(r"^[\w.]*(?:Error|Exception): .*", re.MULTILINE)
# pytest spells a path from its working directory, so one outside the project starts with / or ../
_FRAME = re.compile(r"^(?![./]|\S*site-packages/)(\S+\.py:\d+): ", re.MULTILINE)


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


def own_traceback(case: Case) -> str:
    """That of the first exception, or "" if the frames only show who passed it on."""
    return "" if _QUOTED in case.message else case.detail.partition(_CHAINED)[0]


def raised_at(case: Case) -> str:
    """The innermost `file:line` in the project, of the first exception. "" if none is shown."""
    frames = _FRAME.findall(case.detail.partition(_CHAINED)[0])
    return str(frames[-1]) if frames else ""
