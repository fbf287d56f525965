"""Read and write masks: the variables, such as CUDA_VISIBLE_DEVICES, that hide devices."""

import os
from collections.abc import Collection, Mapping, Sequence

import msgspec

from rigrun.base import text
from rigrun.base.errors import MachineError
from rigrun.devices.device import Device

NOTHING = ("-1", "NoDevFiles", "none", "void")
"""Entries that name no device."""


def unmasked(masks: Collection[str]) -> dict[str, str]:
    """This process's environment without these variables."""
    return {name: value for name, value in os.environ.items() if name not in masks}


def entries(mask: str) -> list[str]:
    return [entry.strip() for entry in mask.split(",")]


def narrow(
    devices: Sequence[Device], env: Mapping[str, str], variable: str, names: Mapping[str, Device]
) -> list[Device]:
    """Apply a mask: unset means all, empty means none. `names` are the legal spellings."""
    if variable not in env:
        return list(devices)
    chosen: dict[tuple[str, ...], Device] = {}
    for entry in entries(env[variable]):
        if not entry or entry in NOTHING:
            break  # The drivers, too, ignore the rest of a mask after such an entry.
        # A UUID may be cut short, as long as it stays unique.
        is_uuid = entry.startswith(("GPU-", "MIG-"))
        matches = [name for name in names if is_uuid and name.startswith(entry)]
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


def seen_inside(
    devices: Sequence[Device], on_host: Sequence[Device], *, privileged: bool
) -> tuple[Device, ...]:
    """`devices` as numbered in a container that has their cards, or all cards if `privileged`."""
    cards = {device.card for device in devices}
    seen = [device for device in on_host if privileged or device.card in cards]
    return tuple(msgspec.structs.replace(each, mask=_ordinal(each, seen)) for each in devices)


def _ordinal(device: Device, seen: Sequence[Device]) -> str:
    for index, other in enumerate(seen):
        if other.keys == device.keys:
            return str(index)
        if set(device.keys) < set(other.keys):
            return f"{index}.{device.tiles[0]}"
    raise MachineError(f"{device.label} ({device.uuid}) is no longer listed")


def joined(devices: Sequence[Device]) -> str:
    return ",".join(device.mask for device in devices)
