"""Prove that the suite's own torch can use a device, while the tests are being collected.

A sound device is not enough. Under a driver that is too old for its torch, most suites skip or
fall back to the CPU, and pass. A proof takes an import of torch, so one that holds is remembered.
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from rigrun.agent.health import UNCHECKED
from rigrun.base import files, text
from rigrun.base.deadlines import Deadline
from rigrun.devices import vendors
from rigrun.devices.device import Device
from rigrun.plan.cell import Cell
from rigrun.process import logs
from rigrun.process.site import AGENT, InContainer
from rigrun.runners.context import Context

_SECONDS = 300
"""Whatever the tests' limit is: the first import of torch from a network disk takes minutes."""
_DECISIVE = re.compile(r"LD_|PYTHON(PATH|HOME)|(PY)?TORCH_|CUDA_|NVIDIA_|HIP_|HSA_|ROC|ZE_|ONEAPI_")
"""How the variables start that decide which libraries torch loads, and how they behave."""


async def check(context: Context, device: Device) -> str:
    """Why torch cannot use the device. Empty if it can, or if no torch here was built for it."""
    cell, torch = context.cell, f"torch {context.cell.interpreter.torch}"
    if cell.interpreter.torch_device != device.kind or (proof := _proof(cell, device)).exists():
        return ""
    support = vendors.VENDORS[device.kind].TORCH
    if not cell.suite.health and vendors.health_args(device.kind) == support.health_args:
        return ""  # This vendor's health check goes through torch already.
    argv = (cell.interpreter.path, str(AGENT), "torch_check", "computes", support.module)
    process = context.spawn(argv, vendors.pin(cell.device, [device]), "torch-check", check=True)
    if overdue := await context.wait(process, Deadline.after(_SECONDS).or_sooner(context.deadline)):
        context.logs.link(process.log)
        return f"starting it through {torch} {overdue}"
    assert process.exit is not None
    if process.exit.status == UNCHECKED:
        context.note(f"{torch} lacks the functions with which rigrun tries a device", minor=True)
    elif process.exit.status:
        said = text.last_lines(logs.excerpt(context.logs.link(process.log)), 1)
        why = said if process.exit.status == 1 else process.fate
        driver = f"driver {device.driver}" if device.driver else "its driver"
        return f"{torch} cannot use it: {why}; install a build for {device.model} and {driver}"
    else:
        with suppress(OSError):
            proof.parent.mkdir(parents=True, exist_ok=True)
            proof.touch()
    return ""


def _proof(cell: Cell, device: Device) -> Path:
    """The file that exists once this torch has worked here, until the machine is restarted."""
    interpreter, boot = cell.interpreter, Path("/proc/sys/kernel/random/boot_id")
    facts = [
        *(interpreter.torch_dir, interpreter.torch_stamp, interpreter.packages),
        *(device.keys, device.driver, boot.read_text() if boot.exists() else ""),
        cell.site.image if isinstance(cell.site, InContainer) else "",
        sorted(pair for pair in cell.env.items() if _DECISIVE.match(pair[0])),
    ]
    name = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
    return files.cache_dir() / "torch-checks" / name
