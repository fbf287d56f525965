"""Check that the one visible device computes. Exits 0 if it does, or `UNCHECKED`.

The vendor's module chooses the arguments: `libcuda`, or `torch MODULE VERSION_KEY PLUGIN`.
"""

import importlib
import importlib.util
import os
from typing import Any

from . import libcuda

UNCHECKED = 77
"""This interpreter has no means to reach the device."""

_WORDS = 1 << 18


def main(args: list[str]) -> int:
    checked = libcuda.check_device() if args == ["libcuda"] else _through_torch(*args[1:])
    os._exit(0 if checked else UNCHECKED)


def _through_torch(device: str, version_key: str, plugin: str) -> bool:
    if not importlib.util.find_spec("torch"):
        return False
    torch = importlib.import_module("torch")
    if plugin:
        importlib.import_module(plugin)
    elif not getattr(torch.version, version_key, None):
        return False
    add_up(torch, device)
    return True


def add_up(torch: Any, device: str) -> None:
    if torch.ones(_WORDS, device=device).sum().item() != _WORDS:
        raise RuntimeError("a sum on the device came out wrong")
