"""Find the listed tests in a process that has collected for itself.

An id need not mean the same there. It may hold an address, or number the members of a set of
objects, which each process orders in its own way. So a function's cases are matched by their
parameters' values, then by id, and last by position.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType

import pytest

from ..channel import DEVICE_COUNT, SCRATCH
from . import compat

_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_DEPTH = 3
_MOST_MEMBERS = 24

_Cases = dict[str, str]
"""A function's ids, each with a description of its parameters."""


def _path() -> Path:
    return Path(os.environ[SCRATCH], "parameters.json")


def publish(items: Mapping[str, pytest.Item]) -> None:
    """In the process whose collection is the selection."""
    draft = _path().with_suffix(".new")
    draft.write_text(json.dumps([os.environ.get(DEVICE_COUNT), _by_function(items)]))
    draft.replace(_path())


def match(items: Mapping[str, pytest.Item]) -> dict[str, pytest.Item]:
    """This process's items, by the ids that they have in the selection."""
    if not _path().exists():  # It is on another node.
        return dict(items)
    their_count, listed = json.loads(_path().read_text())
    count = os.environ.get(DEVICE_COUNT)
    matched = dict(items)
    for function, ours in _by_function(items).items():
        theirs = listed.get(function, {})
        # A case such as `[8]`, where the selection has `[1]`, is another test, on more devices.
        numbers = re.findall(
            r"\d+", " ".join(key.partition("[")[2] for key in ours.keys() - theirs)
        )
        if len(theirs) == len(ours) and theirs != ours and count not in {*numbers} - {their_count}:
            pairs = {key: own for key, own in _pair(theirs, ours).items() if key != own}
            for key, own in pairs.items():
                compat.rename(items[own], key)  # Plugins in this process name it too.
                del matched[own]
            matched |= {key: items[own] for key, own in pairs.items()}
    return matched


def _pair(theirs: _Cases, ours: _Cases) -> dict[str, str]:
    if len(set(ours.values())) > 1 and sorted(theirs.values()) == sorted(ours.values()):
        # Sorting is stable, so cases that look alike keep their order.
        by_value = (sorted(cases, key=cases.__getitem__) for cases in (theirs, ours))
        return dict(zip(*by_value, strict=True))
    left = [key for key in theirs if key not in ours], [key for key in ours if key not in theirs]
    return dict(zip(*left, strict=True))


def _by_function(items: Mapping[str, pytest.Item]) -> dict[str, _Cases]:
    functions: dict[str, _Cases] = defaultdict(dict)
    known: dict[int, str] = {}
    for key, item in items.items():
        if "[" in key and (callspec := getattr(item, "callspec", None)):
            for value in callspec.params.values():
                if id(value) not in known:
                    known[id(value)] = _describe(value, _DEPTH)
            described = ",".join(known[id(value)] for value in callspec.params.values())
            functions[key.partition("[")[0]][key] = described
    return functions


def _describe(value: object, depth: int) -> str:
    """The same text for equal values in any process. A tensor's `repr` would use its device."""
    if isinstance(value, str | bytes):
        return repr(value[:200])
    if isinstance(value, type | ModuleType):
        return value.__name__
    with suppress(Exception):
        if isinstance(value, FunctionType):
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            value = (value.__name__, value.__code__.co_firstlineno, value.__defaults__, *captured)
        members = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        if getattr(value, "shape", None) and hasattr(value, "dtype"):
            return f"{value.dtype}{value.shape}"  # type: ignore[attr-defined]
        if isinstance(value, list | tuple):
            members = dict(enumerate(value[:_MOST_MEMBERS]))
        if not members:
            return _ADDRESS.sub("", repr(value)[:200])
        inner = list(members.values())[: _MOST_MEMBERS if depth else 0]
        return f"{type(value).__name__}({','.join(_describe(v, depth - 1) for v in inner)})"
    return type(value).__name__
