"""Tell the project's code from the standard library's, installed packages' and our own."""

import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_AGENT = str(Path(__file__).parent.parent)


def file_of(function: object) -> str:
    return str(getattr(getattr(function, "__code__", None), "co_filename", ""))


def caller() -> str:
    """The file of the nearest caller outside the standard library and the agent."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (_is_standard(file := frame.f_code.co_filename) or is_ours(file)):
        if frame.f_code.co_name == "<module>":
            return ""  # A standard module is setting itself up, whoever imported it.
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages/" not in file


def is_ours(file: str) -> bool:
    return file.startswith(_AGENT)


def is_project(file: str) -> bool:
    name = file.rpartition("/")[2]
    if name == "conftest.py" or name.startswith("test_"):
        return True
    foreign = _is_standard(file) or is_ours(file) or "-packages/" in file or "/_pytest/" in file
    return bool(file) and not foreign and not file.endswith("/rigrun/plugin.py")


def implementations(config: pytest.Config, hooks: Iterable[str]) -> list[Any]:
    """pluggy's records for these hooks. One that no plugin declares has none."""
    relay = config.pluginmanager.hook  # pytest 7 wraps some of `config.hook` in functions.
    callers = (getattr(relay, hook) for hook in hooks if hasattr(relay, hook))
    return [each for hook in callers for each in hook.get_hookimpls()]


def is_projects(implementation: Any) -> bool:
    return is_project(file_of(implementation.function))
