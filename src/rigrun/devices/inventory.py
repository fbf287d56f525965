"""Choose a kind of device, and list those that this process may use."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rigrun.base.errors import MachineError
from rigrun.config.values import DeviceKind
from rigrun.devices import amd, intel, nvidia
from rigrun.devices.model import Device, Vendor

VENDORS: dict[DeviceKind, Vendor] = {"cuda": nvidia, "rocm": amd, "xpu": intel}


@dataclass(frozen=True)
class Inventory:
    kind: DeviceKind
    devices: tuple[Device, ...] = ()
    automatic: bool = False
    """Whether rigrun chose the kind, rather than the user."""


def take_stock(kind: DeviceKind | None, *, inherit_mask: bool = True) -> Inventory:
    """The devices of `kind`; with no kind, this machine's accelerators, else the CPU."""
    if kind == "cpu":
        return Inventory(kind)
    if kind:
        if devices := discover(kind, inherit_mask=inherit_mask):
            return Inventory(kind, devices)
        raise MachineError(f"device {kind} was asked for, but {_why_none(VENDORS[kind])}")
    for candidate in VENDORS:
        if devices := discover(candidate, inherit_mask=inherit_mask):
            return Inventory(candidate, devices, automatic=True)
    return Inventory("cpu", automatic=True)


def discover(kind: DeviceKind, *, inherit_mask: bool = True) -> tuple[Device, ...]:
    """Ask the vendor's tool. A tool that is there and fails is a fault, not an empty list."""
    vendor = VENDORS[kind]
    if not shutil.which(vendor.TOOL):
        if vendor.DRIVER_FILE and Path(vendor.DRIVER_FILE).exists():
            raise MachineError(f"{vendor.DRIVER_FILE} exists, but {vendor.TOOL} is not on PATH")
        return ()
    hidden = () if inherit_mask else vendor.MASKS
    return tuple(vendor.discover({k: v for k, v in os.environ.items() if k not in hidden}))


def _why_none(vendor: Vendor) -> str:
    if not shutil.which(vendor.TOOL):
        return f"{vendor.TOOL} is not on PATH; install the driver, or use --device cpu"
    if masks := [f"{name}={os.environ[name]!r}" for name in vendor.MASKS if name in os.environ]:
        return f"{' and '.join(masks)} leaves none"
    return f"{vendor.TOOL} lists none"


def pin(kind: DeviceKind, devices: Sequence[Device]) -> dict[str, str]:
    """The variables that show a process these devices and no others."""
    if kind == "cpu":
        return {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    return VENDORS[kind].pin(devices)
