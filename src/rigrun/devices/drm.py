"""Give a container cards by their files under /dev/dri, for vendors with no container runtime.

A card is passed whole, and a mask keeps a job to its tiles.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rigrun.base.errors import MachineError
from rigrun.devices.device import Device

BY_PATH = Path("/dev/dri/by-path")


def options(devices: Sequence[Device], *driver_files: Path) -> list[str]:
    """The engine's options for the cards' files, and for the groups that may open them."""
    files = list(driver_files)
    for card in {device.uuid: device for device in devices}.values():
        if not card.bus:
            raise MachineError(f"{card.label} has no PCI address, so its device file is unknown")
        files.append((BY_PATH / f"pci-{card.bus.lower()}-render").resolve())
        if (display := BY_PATH / f"pci-{card.bus.lower()}-card").exists():
            files.append(display.resolve())
    groups = sorted({file.stat().st_gid for file in files if file.exists()})
    return [*(f"--device={file}" for file in files), *(f"--group-add={gid}" for gid in groups)]


def seen_inside(
    devices: Sequence[Device], on_host: Sequence[Device], *, privileged: bool
) -> tuple[Device, ...]:
    """`devices` as the container counts them. A privileged one sees every card of the host."""
    cards = {device.uuid for device in devices}
    seen = [device for device in on_host if privileged or device.uuid in cards]
    return tuple(replace(device, mask=_ordinal(device, seen)) for device in devices)


def _ordinal(device: Device, seen: Sequence[Device]) -> str:
    for index, other in enumerate(seen):
        if other.keys == device.keys:
            return str(index)
        if set(device.keys) < set(other.keys):
            return f"{index}.{device.tiles[0]}"
    raise MachineError(f"{device.label} ({device.uuid}) is no longer listed")
