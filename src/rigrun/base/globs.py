"""Match relative paths against a list of patterns. The last that fits decides, and `!` negates."""

import fnmatch
import functools
import posixpath
import re
from collections.abc import Callable, Sequence

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_PIECE = re.compile(r"\\.|\*\*/|\*\*|\[[^\]/]+\]|.", re.DOTALL)
_INSIDE = "(?:/.*)?"


def matches(path: str, patterns: Sequence[str]) -> bool:
    """As in a .gitignore file: any pattern that fits a folder covers all that is under it."""
    return _decide(path, patterns, _with_contents)


def in_filter(path: str, patterns: Sequence[str]) -> bool:
    """As in a workflow's path filter, where `*` stops at a slash.

    A pattern also covers a folder's contents, if it spells the folder's name out or ends in `/`.
    """
    return _decide(path, patterns, _as_filter)


def _decide(path: str, patterns: Sequence[str], expression: Callable[[str], str]) -> bool:
    for pattern in reversed(patterns):
        if re.fullmatch(expression(pattern.removeprefix("!")), path, re.DOTALL):
            return not pattern.startswith("!")
    return False


@functools.cache
def _with_contents(pattern: str) -> str:
    return "".join(map(_translate, _pieces(pattern))) + _INSIDE


@functools.cache
def _as_filter(pattern: str) -> str:
    pieces = _pieces(pattern)
    if pattern.endswith("/"):
        return _with_repeats(pieces) + _INSIDE
    cut = max((n + 1 for n, piece in enumerate(pieces) if piece.endswith("/")), default=0)
    folder = re.escape("".join(piece.removeprefix("\\") for piece in pieces[cut:]))
    return f"{_with_repeats(pieces[:cut])}(?:{_with_repeats(pieces[cut:])}|{folder}{_INSIDE})"


def _with_repeats(pieces: Sequence[str]) -> str:
    """To GitHub, `?` makes the character before it optional and `+` repeats it. Both also keep the
    meaning that a shell gives them."""
    parts: list[str] = []
    for before, piece in zip(["/", *pieces], pieces, strict=False):
        if piece in ("?", "+") and before not in ("/", "+", *_WILDCARDS):
            one = parts.pop()
            parts.append(f"(?:{one}{piece}|{one}{_translate(piece)})")
        else:
            parts.append(_translate(piece))
    return "".join(parts)


def _pieces(pattern: str) -> list[str]:
    plain = posixpath.normpath(pattern).strip("/") if pattern else ""
    return _PIECE.findall("**" if plain == "." else plain)


def _translate(piece: str) -> str:
    if len(piece) > 2 and piece.startswith("["):
        one = fnmatch.translate(re.sub(r"^\[\^", "[!", piece))[:-2]  # without its end anchor
        return f"(?:(?!/){one}|{re.escape(piece)})"  # Some files do have brackets in their names.
    return _WILDCARDS.get(piece) or re.escape(piece[-1])
