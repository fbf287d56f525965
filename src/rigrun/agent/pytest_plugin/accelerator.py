"""Ask about the device without initialising it, which would take memory and rule out forking.

Nothing here imports torch. Suites that use another framework are served by the CUDA driver.
"""

import sys
from contextlib import suppress
from typing import Any

from .. import libcuda
from . import compat


def _torch_backends() -> list[Any]:
    """Those of torch's accelerator modules that are in use."""
    return list(filter(compat.is_really_initialized, compat.torch_backends()))


def in_use() -> bool:
    """Whether this process has initialised a device.

    The driver is asked too: `torch.cuda.is_available()` starts CUDA, and torch does not note it.
    """
    return bool(_torch_backends() or libcuda.is_initialised())


def poison() -> str:
    """Wait for the device's work, and return the error that has ruined its context, if any."""
    try:
        for backend in _torch_backends():
            backend.synchronize()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return libcuda.poison()


def peak_mib() -> int:
    try:
        return max((int(b.max_memory_reserved()) >> 20 for b in _torch_backends()), default=0)
    except Exception:
        return 0


def release_memory() -> None:
    """Give the device back what torch has cached, in a process that lives on after its tests."""
    for backend in _torch_backends():
        with suppress(Exception):
            backend.empty_cache()


def process_group_is_up() -> bool:
    return bool(getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)())
