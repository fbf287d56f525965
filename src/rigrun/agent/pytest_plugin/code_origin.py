"""Tell the project's code from the standard library's, installed packages' and our own."""

import io
import linecache
import os
import re
import socket
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pytest

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_AGENT = str(Path(__file__).parent.parent)
_TARGETS = tuple(
    f"{folder}/"
    for folder in (Path(each).absolute() for each in os.getenv("PYTHONPATH", "").split(os.pathsep))
    if not Path.cwd().is_relative_to(folder) and any(folder.glob("*.dist-info/INSTALLER"))
)
"""Folders that `pip install --target` has filled. They are as foreign as site-packages."""
_FOR_ITSELF = ("<module>", "gettempdir", "_gettempdir")
"""Standard code that takes a pid or a random name for its own needs, and hands neither on."""


def file_of(function: object) -> str:
    return str(getattr(getattr(function, "__code__", None), "co_filename", ""))


class Caller(NamedTuple):
    """The nearest caller outside the standard library and the agent."""

    file: str = ""
    called: str = ""
    """The standard function or class through which it came, if any."""

    @property
    def in_project(self) -> bool:
        return is_project(self.file)


def caller() -> Caller:
    called = ""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if _is_standard(file):
            if name in _FOR_ITSELF or "/logging/" in file:
                break
            called = type(frame.f_locals.get("self")).__name__ if name == "__init__" else name
        elif not (is_ours(file) or file.startswith("<")):  # Generated code is its caller's.
            return Caller(file, called)
    return Caller()


def project_line() -> str:
    """The line of the project that is running now, or that is importing what is."""
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        if is_project(file := frame.f_code.co_filename) and not file.startswith("<"):
            return f"{os.path.relpath(file)}:{line}"
    return "a plugin"


def line_that_keeps(descriptor: int) -> str:
    """Where a module of the project sets the global that holds an open file, if one does."""
    for module in list(sys.modules.values()):
        names = object.__getattribute__(module, "__dict__") if type(module) is ModuleType else {}
        if not is_project(file := str(names.get("__file__") or "")):
            continue
        for name, value in names.items():
            with suppress(OSError, ValueError):
                is_file = issubclass(type(value), io.IOBase | socket.socket)
                if is_file and value.fileno() == descriptor:
                    sets = re.compile(rf"\b{name}\b[^=(]*=").search
                    lines = enumerate(linecache.getlines(file), 1)
                    return f"{os.path.relpath(file)}:{next((n for n, s in lines if sets(s)), 1)}"
    return ""


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages/" not in file


def is_ours(file: str) -> bool:
    return file.startswith(_AGENT)


def is_project(file: str) -> bool:
    name = file.rpartition("/")[2]
    if name == "conftest.py" or name.startswith("test_"):
        return True
    installed = "-packages/" in file or "/_pytest/" in file or file.startswith(_TARGETS)
    foreign = installed or _is_standard(file) or is_ours(file)
    return bool(file) and not foreign and not file.endswith("/rigrun/plugin.py")


def implementations(config: pytest.Config, hooks: Iterable[str]) -> list[Any]:
    """pluggy's records for these hooks. One that no plugin declares has none."""
    relay = config.pluginmanager.hook  # pytest 7 wraps some of `config.hook` in functions.
    callers = (getattr(relay, hook) for hook in hooks if hasattr(relay, hook))
    return [each for hook in callers for each in hook.get_hookimpls()]


def is_project_hook(implementation: Any) -> bool:
    return is_project(file_of(implementation.function))
