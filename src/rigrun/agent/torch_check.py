"""`torch_check MODULE`: start the one visible device through torch, and compute on it.

Exits 0 if that works, and otherwise ends its output with one line that says why not.
"""

import importlib
import os
import warnings
from typing import Any

from .health import UNCHECKED

_WORDS = 1024


def main(args: list[str]) -> int:
    # With this, torch only counts the devices, and calls them available under any driver.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    try:
        status = 0 if _computes(importlib.import_module("torch"), args[0]) else UNCHECKED
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        print(f"\n{type(error).__name__}: {reason}", flush=True)
        status = 1
    os._exit(status)


def _computes(torch: Any, module: str) -> bool:
    """False for a package that has torch's name and not its functions, such as a mock."""
    try:
        with warnings.catch_warnings(record=True) as reasons:  # torch gives its reason only so.
            warnings.simplefilter("always")
            if not getattr(torch, module).is_available():
                unavailable = f"torch.{module}.is_available() is False"
                raise RuntimeError(reasons[-1].message if reasons else unavailable)
        getattr(torch, module).synchronize()
        # A build that has no kernels for this model of device fails only here.
        total = torch.ones(_WORDS, device=module).sum().item()
    except (AttributeError, TypeError):
        return False
    if total != _WORDS:
        raise RuntimeError("a sum on the device came out wrong")
    return True
