"""Linux's view of graphics cards, for vendors whose cards are reached through /dev/dri."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from rigrun.base.errors import MachineError
from rigrun.devices.device import Device

DEV = Path("/dev")
SYS = Path("/sys")


def by_path() -> Path:
    return DEV / "dri/by-path"


def cards(drivers: Collection[str]) -> dict[Path, Path]:
    """The render node and the folder in /sys of each card that one of these kernel drivers runs.

    A container sees all the host's cards in /sys, so only those with a device file count.
    """
    nodes = sorted(DEV.glob("dri/renderD*"))
    folders = {node: (SYS / "class/drm" / node.name / "device").resolve() for node in nodes}
    return {n: folder for n, folder in folders.items() if _driver(folder) in drivers}


def _driver(folder: Path) -> str:
    return (folder / "driver").resolve().name


def read(file: Path) -> str:
    """A file in /sys, or nothing if this kernel has none."""
    with suppress(OSError):
        return file.read_text()
    return ""


def files(device: Device) -> list[Path]:
    """The nodes that the vendor's tool has named, or else those of the card at its PCI address."""
    if device.nodes:
        render, *others = (DEV / "dri" / node for node in device.nodes)
    elif device.partition:
        raise MachineError(
            f"{device.label} is a partition, and its device file is unknown;"
            " upgrade the vendor's tool to one that names render nodes"
        )
    elif not device.bus:
        raise MachineError(f"{device.label} has no PCI address, so its device file is unknown")
    else:
        render, *others = (_node(device.bus.lower(), kind) for kind in ("render", "card"))
    return [render, *filter(Path.exists, others)]


def _node(bus: str, kind: str) -> Path:
    """Without udev, as in many containers, there are no links under /dev/dri/by-path."""
    for entry in (SYS / "bus/pci/devices" / bus).glob(f"drm/{kind}*"):
        return DEV / "dri" / entry.name
    return (by_path() / f"pci-{bus}-{kind}").resolve()
