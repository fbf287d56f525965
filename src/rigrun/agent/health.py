"""Check that the one visible device computes. Exits 0 if it does, or `UNCHECKED`.

The vendor's module chooses the arguments: `libcuda`, or `torch MODULE VERSION_KEY`.
"""

import ctypes
import importlib
import importlib.util
import os

from .accelerator import error_name

UNCHECKED = 77
"""This interpreter has no means to reach the device."""

_PATTERN = 0x5A5A5A5A
_WORDS = 1 << 18


def main(args: list[str]) -> int:
    os._exit(_through_libcuda() if args == ["libcuda"] else _through_torch(*args[1:]))


def _through_libcuda() -> int:
    """A second quicker than importing torch, and the same for every framework."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return UNCHECKED

    def call(name: str, *args: object) -> None:
        if status := getattr(driver, name)(*args):
            raise SystemExit(f"{name}: {error_name(driver, status)}")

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
    return 0


def _through_torch(device: str, version_key: str) -> int:
    if not importlib.util.find_spec("torch"):
        return UNCHECKED
    torch = importlib.import_module("torch")
    if not getattr(torch.version, version_key, None):
        return UNCHECKED
    if torch.ones(_WORDS, device=device).sum().item() != _WORDS:
        raise SystemExit("a sum on the device came out wrong")
    return 0
