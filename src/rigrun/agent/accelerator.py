"""Ask about the device without initialising it, which would take memory and rule out forking.

Nothing here imports torch. Suites that use another framework are served by the CUDA driver.
"""

import ctypes
import os
import sys
from typing import Any

_NOT_INITIALIZED = 3
# Set from the vendors' modules. Read at import, because a test may clear the environment.
_TORCH_MODULES = os.environ.get("RIGRUN_TORCH_MODULES", "").split(",")


def torch_modules() -> list[Any]:
    """torch's module for each kind of accelerator, such as torch.cuda, if torch is imported."""
    modules = (getattr(sys.modules.get("torch"), name, None) for name in _TORCH_MODULES)
    return [module for module in modules if module is not None]


def _torch_backends() -> list[Any]:
    """Those of torch's accelerator modules that are in use."""
    # A test may mock `is_initialized`. The private flag still tells the truth then.
    real = (module for module in torch_modules() if getattr(module, "_initialized", True))
    return [module for module in real if getattr(module, "is_initialized", bool)() is True]


def _driver() -> ctypes.CDLL | None:
    """The CUDA driver, if this process has initialised it."""
    if os.environ.get("RIGRUN_DEVICE") != "cuda":
        return None
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None
    status = driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p()))
    return None if status == _NOT_INITIALIZED else driver


def in_use() -> bool:
    """Whether this process has initialised a device.

    The driver is asked too: `torch.cuda.is_available()` starts CUDA, and torch does not note it.
    """
    return bool(_torch_backends() or _driver())


def poison() -> str:
    """Wait for the device's work, and return the error that has ruined its context, if any."""
    try:
        for backend in _torch_backends():
            backend.synchronize()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    if driver := _driver():
        context = ctypes.c_void_p()
        driver.cuCtxGetCurrent(ctypes.byref(context))
        if context and (status := driver.cuCtxSynchronize()):
            return error_name(driver, status)
    return ""


def error_name(driver: ctypes.CDLL, status: int) -> str:
    name = ctypes.c_char_p()
    driver.cuGetErrorName(status, ctypes.byref(name))
    return (name.value or b"CUDA error %d" % status).decode()


def peak_mib() -> int:
    try:
        return max((int(b.max_memory_reserved()) >> 20 for b in _torch_backends()), default=0)
    except Exception:
        return 0


def process_group_is_up() -> bool:
    return bool(getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)())
