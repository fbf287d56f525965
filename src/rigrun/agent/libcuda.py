"""NVIDIA's driver library, which answers for every framework and needs no import of torch."""

import ctypes
import os

_NAME = "libcuda.so.1"
_NOT_INITIALIZED = 3
_PATTERN = 0x5A5A5A5A
_WORDS = 1 << 18


def is_initialised() -> bool:
    return _initialised_driver() is not None


def fatal_error() -> str:
    """Wait for the device's work, and return the error that has ruined its context, if any."""
    if driver := _initialised_driver():
        context = ctypes.c_void_p()
        driver.cuCtxGetCurrent(ctypes.byref(context))
        if context and (status := driver.cuCtxSynchronize()):
            return _error_name(driver, status)
    return ""


def check_device() -> bool:
    """Write to the first device's memory and read it back. False if there is no such library."""
    try:
        driver = ctypes.CDLL(_NAME)
    except OSError:
        return False

    def call(name: str, *args: object) -> None:
        if status := getattr(driver, name)(*args):
            raise SystemExit(f"{name}: {_error_name(driver, status)}")

    context, memory = ctypes.c_void_p(), ctypes.c_uint64()
    words, size = (ctypes.c_uint32 * _WORDS)(), ctypes.c_size_t(4 * _WORDS)
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    call("cuMemsetD32_v2", memory, _PATTERN, ctypes.c_size_t(_WORDS))
    call("cuMemcpyDtoH_v2", words, memory, size)
    if set(words) != {_PATTERN}:
        raise SystemExit("device memory did not read back as written")
    return True


def _initialised_driver() -> ctypes.CDLL | None:
    if os.environ.get("RIGRUN_DEVICE") != "cuda":
        return None
    try:
        driver = ctypes.CDLL(_NAME, mode=os.RTLD_NOLOAD)
    except OSError:
        return None
    status = driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p()))
    return None if status == _NOT_INITIALIZED else driver


def _error_name(driver: ctypes.CDLL, status: int) -> str:
    name = ctypes.c_char_p()
    driver.cuGetErrorName(status, ctypes.byref(name))
    return (name.value or b"CUDA error %d" % status).decode()
