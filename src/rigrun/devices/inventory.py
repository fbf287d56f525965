"""Choose a kind of device, and list those that this process may use."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rigrun.base.errors import MachineError
from rigrun.config.devices import DeviceKind
from rigrun.devices import vendors
from rigrun.devices.device import Device
from rigrun.devices.masking import NOTHING, entries, unmasked
from rigrun.devices.protocol import Vendor
from rigrun.devices.vendors import VENDORS


@dataclass(frozen=True)
class Inventory:
    """The devices that a run may choose from, all of one kind. The CPU has none."""

    kind: DeviceKind
    devices: tuple[Device, ...] = ()
    automatic: bool = False
    """Whether rigrun chose the kind, rather than the user."""
    passed_over: tuple[str, ...] = ()
    """Why the CPU was chosen, on a machine that may have something better."""

    @property
    def sound(self) -> tuple[Device, ...]:
        """Those in which the vendor's tool has found no fault."""
        return tuple(device for device in self.devices if not device.fault)

    @property
    def faults(self) -> list[str]:
        """A line for each of the others."""
        return [device.set_aside_note(device.fault) for device in self.devices if device.fault]

    @property
    def notes(self) -> list[str]:
        """What the user should be told of this choice."""
        warnings = (device.note for device in self.devices if device.note)
        return [*self.passed_over, *dict.fromkeys(warnings)]

    @property
    def model(self) -> str:
        """The devices' models, or else the processor's."""
        if self.devices:
            return " + ".join(dict.fromkeys(device.model for device in self.devices))
        with suppress(OSError):
            if name := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
                return name[1]
        return platform.machine()

    @property
    def exclusive(self) -> bool:
        """Whether each device is kept to one process. It is enough that one demands it."""
        return any(device.exclusive for device in self.devices)


def take_stock(kind: DeviceKind | None, *, inherit_mask: bool = True) -> Inventory:
    """The devices of `kind`; with no kind, this machine's accelerators, else the CPU."""
    if kind == "cpu":
        return Inventory(kind)
    if kind:
        if devices := discover(kind, inherit_mask=inherit_mask):
            return Inventory(kind, devices)
        why = _why_none(VENDORS[kind], inherit_mask)
        raise MachineError(f"device {kind} was asked for, but {why}; --device cpu runs without it")
    passed_over = []
    for candidate, vendor in vendors.plausible().items():
        if devices := discover(candidate, inherit_mask=inherit_mask):
            return Inventory(candidate, devices, automatic=True)
        if (seen := vendor.sighting()) and not (inherit_mask and is_hidden(vendor)):
            why = f"{seen.file} suggests --device {candidate}, but {_why_none(vendor, False)}"
            if seen.certain:
                raise MachineError(f"{why}; --device cpu runs without it")
            passed_over.append(f"the cpu was chosen: {why}")
    return Inventory("cpu", automatic=True, passed_over=tuple(passed_over))


def discover(kind: DeviceKind, *, inherit_mask: bool = True) -> tuple[Device, ...]:
    """Ask the vendor's tool. A tool that is there and fails is a fault, not an empty list."""
    vendor = VENDORS[kind]
    if not vendors.has_tool(vendor):
        return ()
    return tuple(vendor.discover(os.environ if inherit_mask else unmasked(vendor.MASKS)))


def is_hidden(vendor: Vendor) -> bool:
    """Whether the user has masked all of a vendor's devices, and so has asked for none."""
    nothing = {*NOTHING, *vendor.HIDE_FROM_PROCESS.values()}
    masks = (os.environ[name] for name in vendor.MASKS if name in os.environ)
    return any(entries(mask)[0] in nothing for mask in masks)


def lack_of_tool(vendor: Vendor) -> str:
    lack = "does not exist" if "/" in vendor.TOOL else "is not on PATH"
    return f"{vendor.TOOL} {lack} ({vendor.TOOL_ADVICE})"


def _why_none(vendor: Vendor, inherit_mask: bool) -> str:
    if not vendors.has_tool(vendor):
        return lack_of_tool(vendor)
    if inherit_mask and is_hidden(vendor):
        masks = [f"{name}={os.environ[name]!r}" for name in vendor.MASKS if name in os.environ]
        return f"{' and '.join(masks)} leaves none"
    return f"{vendor.TOOL} lists none; check the driver, and this user's right to the device files"
