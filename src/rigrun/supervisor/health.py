"""A short check of each leased device, which runs while the tests are being collected."""

import asyncio

from rigrun.agent.health import UNCHECKED
from rigrun.base import text
from rigrun.devices.device import Device
from rigrun.devices.vendors import health_args, pin
from rigrun.process import logs
from rigrun.process.connection import Deadline
from rigrun.process.site import AGENT
from rigrun.runners.context import Rig

_SECONDS = 90


async def check(rig: Rig) -> dict[Device, str]:
    """The devices that failed, and how."""
    faults = await asyncio.gather(*(_check(rig, device) for device in rig.devices))
    return {device: fault for device, fault in zip(rig.devices, faults, strict=True) if fault}


async def _check(rig: Rig, device: Device) -> str:
    cell = rig.cell
    argv = cell.expand(
        cell.suite.health or ("python", str(AGENT), "health", *health_args(cell.device))
    )
    process = rig.spawn(argv, pin(cell.device, [device]), "health")
    limit = min(_SECONDS, max(10, cell.suite.timeout or _SECONDS))
    if overdue := await rig.wait(process, Deadline.after(limit)):
        return f"its health check {overdue}"
    assert process.exit is not None
    if process.exit.status == UNCHECKED:
        rig.note(f"no health check ran: this interpreter cannot reach a {cell.device} device")
    elif process.exit.status:
        said = text.last_lines(logs.excerpt(process.log), 1)
        return f"its health check {process.fate}: {said or 'no output'}"
    return ""
