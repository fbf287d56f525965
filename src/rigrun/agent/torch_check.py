"""Try the visible device through torch.

`torch_check sees MODULE [PLUGIN]` only asks whether torch has such a device, and takes no memory.
`torch_check computes MODULE` also starts it, and computes on it.
Either exits 0 if that works, and otherwise ends its output with one line that says why not.
"""

import importlib
import os
import warnings
from typing import Any

from .health import UNCHECKED, add_up


def main(args: list[str]) -> int:
    question, module, *plugins = args
    # With this, torch only counts the devices, and calls them available under any driver.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    status = 0
    try:
        torch = importlib.import_module("torch")
        for plugin in filter(None, plugins):
            importlib.import_module(plugin)
        if question == "computes":
            status = 0 if _computes(torch, module) else UNCHECKED
        elif module != "cpu":
            _require_device(torch, module)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        print(f"\n{type(error).__name__}: {reason}", flush=True)
        status = 1
    os._exit(status)


def _require_device(torch: Any, module: str) -> None:
    with warnings.catch_warnings(record=True) as reasons:  # torch gives its reason as a warning.
        warnings.simplefilter("always")
        if not getattr(torch, module).is_available():
            unavailable = f"torch.{module}.is_available() is False"
            raise RuntimeError(reasons[-1].message if reasons else unavailable)


def _computes(torch: Any, module: str) -> bool:
    """False for a package that has torch's name and not its functions, such as a mock."""
    try:
        _require_device(torch, module)
        getattr(torch, module).synchronize()
        add_up(torch, module)  # A build that has no kernels for this model fails only here.
    except (AttributeError, TypeError):
        return False
    return True
