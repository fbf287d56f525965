"""Read and write masks: the variables, such as CUDA_VISIBLE_DEVICES, that hide devices."""

import os
from collections.abc import Collection, Mapping, Sequence

import msgspec

from rigrun.base import text
from rigrun.base.errors import MachineError
from rigrun.devices.device import Device


def unmasked(masks: Collection[str]) -> dict[str, str]:
    """This process's environment without these variables."""
    return {name: value for name, value in os.environ.items() if name not in masks}


def narrow(
    devices: Sequence[Device], env: Mapping[str, str], variable: str, names: Mapping[str, Device]
) -> list[Device]:
    """Apply a mask: unset means all, empty means none. `names` are the legal spellings."""
    if variable not in env:
        return list(devices)
    chosen: dict[tuple[str, ...], Device] = {}
    for entry in (entry.strip() for entry in env[variable].split(",")):
        if entry in ("", "-1", "NoDevFiles", "none", "void"):
            break  # The drivers, too, ignore the rest of a mask after such an entry.
        # A UUID may be cut short, as long as it stays unique.
        matches = [name for name in names if not entry[0].isdigit() and name.startswith(entry)]
        device = names.get(matches[0] if len(matches) == 1 else entry)
        if device is None:
            found = text.plural(len(devices), "device")
            raise MachineError(f"{variable} names {entry!r}, which is not among the {found} here")
        chosen.setdefault(device.keys, msgspec.structs.replace(device, mask=entry))
    return list(chosen.values())


def by_mask(devices: Sequence[Device]) -> dict[str, Device]:
    return {device.mask: device for device in devices}


def renumber(devices: Sequence[Device]) -> list[Device]:
    """The devices as a process counts them when it sees no others."""
    return [msgspec.structs.replace(device, mask=str(i)) for i, device in enumerate(devices)]


def joined(devices: Sequence[Device]) -> str:
    return ",".join(device.mask for device in devices)
