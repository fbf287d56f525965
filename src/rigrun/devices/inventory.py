"""Choose a kind of device, and list those that this process may use."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from rigrun.base.errors import MachineError
from rigrun.config.devices import DeviceKind
from rigrun.devices.device import Device
from rigrun.devices.masking import unmasked
from rigrun.devices.protocol import Vendor
from rigrun.devices.vendors import VENDORS


@dataclass(frozen=True)
class Inventory:
    """The devices that a run may choose from, all of one kind. The CPU has none."""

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
    return tuple(vendor.discover(os.environ if inherit_mask else unmasked(vendor.MASKS)))


def _why_none(vendor: Vendor) -> str:
    if not shutil.which(vendor.TOOL):
        return f"{vendor.TOOL} is not on PATH; install the driver, or use --device cpu"
    if masks := [f"{name}={os.environ[name]!r}" for name in vendor.MASKS if name in os.environ]:
        return f"{' and '.join(masks)} leaves none"
    return f"{vendor.TOOL} lists none"
