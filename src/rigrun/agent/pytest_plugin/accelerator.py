"""Ask about the device without initialising it, which would take memory and rule out forking.

Nothing here imports torch. Suites that use another framework are served by the CUDA driver.
"""

import sys
from contextlib import suppress
from typing import Any, NamedTuple

from .. import libcuda
from . import compat


def _torch_backends() -> list[Any]:
    """Those of torch's accelerator modules that are in use."""
    return list(filter(compat.is_really_initialized, compat.torch_backends()))


def torch_is_using_it() -> bool:
    return bool(_torch_backends())


def in_use() -> bool:
    """Whether this process has initialised a device.

    The driver is asked too: `torch.cuda.is_available()` starts CUDA, and torch does not note it.
    """
    return torch_is_using_it() or libcuda.is_initialised()


def fatal_error() -> str:
    """Wait for the device's work, and return the error that has ruined its context, if any."""
    try:
        for backend in _torch_backends():
            backend.synchronize()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return libcuda.fatal_error()


class Reserved(NamedTuple):
    """What torch has taken from its device, in MiB. Of several devices, each figure is the most."""

    now: int = 0
    peak: int = 0
    ever: int = 0
    """The sum of all that it has taken, whether or not it gave it back."""


def reserved() -> Reserved:
    found = []
    for backend in _torch_backends():
        with suppress(Exception):
            for device in range(backend.device_count()):
                size = backend.memory_stats_as_nested_dict(device)["reserved_bytes"]["all"]
                found.append([size[key] >> 20 for key in ("current", "peak", "allocated")])
    return Reserved(*map(max, zip(*found, strict=True)))


def release_memory() -> None:
    """Give the device back what torch has cached."""
    for backend in _torch_backends():
        with suppress(Exception):
            backend.empty_cache()


def process_group_is_up() -> bool:
    return bool(getattr(sys.modules.get("torch.distributed"), "is_initialized", lambda: False)())
