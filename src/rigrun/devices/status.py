"""Show how busy the devices are, and wait until they are idle."""

from collections.abc import Sequence

from rigrun.base import console, deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError
from rigrun.config.devices import DeviceKind
from rigrun.devices import leases
from rigrun.devices.device import Device
from rigrun.devices.inventory import Inventory, take_stock
from rigrun.devices.tools import optional
from rigrun.devices.vendors import VENDORS


def show(kind: DeviceKind | None) -> None:
    inventory = take_stock(kind)
    for note in inventory.notes:
        console.error(note)
    if not inventory.devices:
        console.say("cpu (no accelerator is visible)")
        return
    rows = [("DEVICE", "MODEL", "MEMORY", "UUID", "STATE")]
    for device in inventory.devices:
        holder = leases.holder(device)
        state = device.fault or (f"leased by {holder}" if holder else "free")
        rows.append((device.label, device.model, _memory(device), device.uuid, state))
    console.table(rows)


def wait_until_idle(
    kind: DeviceKind | None,
    *,
    max_memory: float,
    timeout: float,
    interval: float = 5,
    count: int | None = None,
    leased: Sequence[Device] = (),
) -> None:
    """Wait until `count` devices (default: all) are unleased and within `max_memory` percent.

    A caller that holds a lease passes its devices as `leased`, and waits for those alone.
    """
    deadline = Deadline.after(timeout)
    own = {device.keys for device in leased}
    announced: list[str] = []
    while True:
        found = take_stock(kind)
        wanted = tuple(device for device in found.devices if not own or device.keys in own)
        devices = _sound(Inventory(found.kind, wanted), announce=not announced)
        if count and count > len(devices):
            raise MachineError(f"asked for {count} idle devices, but {len(devices)} are usable")
        busy = list(filter(None, (_why_busy(d, max_memory, d.keys in own) for d in devices)))
        idle = len(devices) - len(busy)
        if idle >= (count or len(devices)):
            console.say(f"{text.plural(idle, 'device')} idle" if devices else "cpu: no wait")
            return
        if deadline.passed:
            raise MachineError(f"still busy after {text.duration(timeout)}: {'; '.join(busy)}")
        if busy != announced:
            console.say(f"waiting: {'; '.join(busy)}")
            announced = busy
        deadlines.sleep(min(interval, deadline.left))


def _sound(inventory: Inventory, *, announce: bool) -> Sequence[Device]:
    """A run would set a broken device aside, so there is no use in waiting for it."""
    if inventory.devices and not inventory.sound:
        raise MachineError(f"no device is left to wait for: {'; '.join(inventory.faults)}")
    if announce:
        for fault in inventory.faults:
            console.say(fault)
    return inventory.sound


def _why_busy(device: Device, max_memory: float, ours: bool) -> str | None:
    if not ours and (holder := leases.holder(device)):
        return f"{device.label} is leased by {holder}"
    vendor = VENDORS[device.kind]
    if not vendor.TELLS_MEMORY:
        return None
    if device.used_mib is None or not device.total_mib:
        return f"{device.label} does not tell how much of its memory is in use"
    if 100 * device.used_mib / device.total_mib <= max_memory:
        return None
    found = optional(lambda: vendor.users(device))
    users = ", ".join(found or ["a process that is not visible here"])
    return f"{device.label} has {_memory(device)} in use by {users}"


def _memory(device: Device) -> str:
    used, total = ("?" if mib is None else mib for mib in (device.used_mib, device.total_mib))
    return f"{used} of {total} MiB"
