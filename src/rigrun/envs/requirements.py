"""Turn a suite's `requires` into arguments of `uv pip install`."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rigrun.base import files

_PATH = r"(?:\.|[\w.-]*/)"
_LOCAL_LINE = re.compile(rf"^[ \t]*((?:-e[ \t]*[\w./]|{_PATH})[^\s:;]*)\s*(?:#.*)?$", re.MULTILINE)
_ARCHIVE = re.compile(r"\.(whl|zip|tar\.gz)(\[.*\])?$")
_INCLUDE = re.compile(r"^\s*-[rc]\s*(\S+)", re.MULTILINE)


def arguments(requirements: Iterable[str], cwd: Path) -> Iterator[list[str]]:
    """A list for each requirement, and one for each local path in a requirements file.

    A project's folder is installed editable, or the tests would run against a stale copy.
    """
    for requirement in requirements:
        yield (words := _argument(requirement, cwd))
        if words[0] == "-r" and "://" not in words[1]:
            for path in with_includes(Path(words[1])):
                for line in _LOCAL_LINE.findall(files.read_text(path)):
                    yield _argument(line, cwd)


def _argument(requirement: str, cwd: Path) -> list[str]:
    words = requirement.strip()
    option = words[:2] if words.startswith(("-r", "-c", "-e")) else ""
    target = words.removeprefix(option).strip()
    if "://" not in target and (option or re.match(_PATH, target)):
        option = option or ("" if _ARCHIVE.search(target) else "-e")
        target = os.path.normpath(cwd / target)
    return [option, target] if option else [target]


def with_includes(path: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    """A requirements file, and each file that it names with `-r` or `-c`, however deeply."""
    seen = set() if seen is None else seen
    if path not in seen:
        seen.add(path)
        yield path
        for included in _INCLUDE.findall(files.read_text(path)):
            if "://" not in included:
                yield from with_includes((path.parent / included).resolve(), seen)
