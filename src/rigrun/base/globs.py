"""Match relative paths as CI systems' path filters do."""

import fnmatch
import functools
import posixpath
import re
from collections.abc import Sequence

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_PIECE = re.compile(r"\\.|\*\*/|\*\*|\[[^\]/]+\]|.", re.DOTALL)


def matches(path: str, patterns: Sequence[str]) -> bool:
    """A pattern covers all that is under it. The last one that fits decides, and `!` negates."""
    for pattern in reversed(patterns):
        if re.fullmatch(_expression(pattern.removeprefix("!")), path, re.DOTALL):
            return not pattern.startswith("!")
    return False


@functools.cache
def _expression(pattern: str) -> str:
    plain = posixpath.normpath(pattern).strip("/") if pattern else ""
    pieces = _PIECE.findall("**" if plain == "." else plain)
    return "".join(map(_translate, pieces)) + "(?:/.*)?"


def _translate(piece: str) -> str:
    if len(piece) > 2 and piece.startswith("["):
        one = fnmatch.translate(re.sub(r"^\[\^", "[!", piece))[:-2]  # without its end anchor
        return f"(?:(?!/){one}|{re.escape(piece)})"  # Some files do have brackets in their names.
    return _WILDCARDS.get(piece) or re.escape(piece[-1])
