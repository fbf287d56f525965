"""A short check of each leased device, which runs while the tests are being collected."""

import asyncio
from collections.abc import Sequence

from rigrun.agent.health import UNCHECKED
from rigrun.base import text
from rigrun.base.deadlines import Deadline
from rigrun.devices import vendors
from rigrun.devices.device import Device
from rigrun.process import logs
from rigrun.process.site import AGENT
from rigrun.runners.context import Context

_SECONDS = 90


async def check(context: Context, devices: Sequence[Device]) -> dict[Device, str]:
    """The devices that failed, and how."""
    faults = await asyncio.gather(*(_check(context, device) for device in devices))
    return {device: fault for device, fault in zip(devices, faults, strict=True) if fault}


async def _check(context: Context, device: Device) -> str:
    cell = context.cell
    built_in = ("python", str(AGENT), "health", *vendors.health_args(cell.device))
    argv = cell.expand(cell.suite.health or built_in)
    process = context.spawn(argv, vendors.pin(cell.device, [device]), "health")
    limit = min(_SECONDS, context.overhead_seconds)
    if overdue := await context.wait(process, Deadline.after(limit)):
        return f"its health check {overdue}"
    assert process.exit is not None
    if process.exit.status == UNCHECKED:
        context.note(f"no health check ran: this interpreter cannot reach a {cell.device} device")
    elif process.exit.status:
        said = text.last_lines(logs.excerpt(process.log), 1)
        return f"its health check {process.fate}: {said or 'no output'}"
    return ""
