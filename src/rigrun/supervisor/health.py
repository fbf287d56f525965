"""A short check of each leased device, which runs while the tests are being collected."""

import asyncio
from collections.abc import Sequence

from rigrun.agent.health import UNCHECKED
from rigrun.base import text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError
from rigrun.devices import inventory, vendors
from rigrun.devices.device import Device
from rigrun.process import logs
from rigrun.process.site import AGENT
from rigrun.runners.context import Context
from rigrun.supervisor import preflight

_SECONDS = 90


async def check(context: Context, devices: Sequence[Device]) -> dict[Device, str]:
    """The devices that failed, and how."""
    faults = await asyncio.gather(*(_check(context, device) for device in devices))
    return {device: fault for device, fault in zip(devices, faults, strict=True) if fault}


async def check_the_choice_of_cpu(context: Context) -> None:
    """A torch that was built for some device may see one, where no tool was there to list it."""
    cell, kind = context.cell, context.cell.interpreter.torch_device
    if cell.device != "cpu" or not cell.inventory.automatic or kind == "cpu":
        return
    vendor = vendors.VENDORS[kind]
    if vendors.has_tool(vendor) or inventory.is_hidden(vendor):
        return
    lack = inventory.lack_of_tool(vendor)
    # An import takes seconds. The default build is not asked, since many machines without a GPU
    # have it, and its vendor's device files always give a GPU away.
    if vendor.TORCH.install_options:
        argv = cell.expand(["python", str(AGENT), "torch_check", "sees", vendor.TORCH.module])
        process = context.spawn(argv, {}, "health")
        await context.wait(process, Deadline.after(_SECONDS))
        if process.exit and not process.exit.status:
            raise MachineError(
                f"torch can use {kind} here, but {lack}; --device cpu runs without it"
            )
    context.note(f"the cpu was chosen: torch is built for {kind}, but {lack}")


async def _check(context: Context, device: Device) -> str:
    if device.exclusive:  # It takes one process at a time.
        return await _health(context, device) or await preflight.check(context, device)
    health, torch = await asyncio.gather(_health(context, device), preflight.check(context, device))
    return health or torch


async def _health(context: Context, device: Device) -> str:
    cell = context.cell
    argv = cell.suite.health or vendors.health_command(device, AGENT)
    if not argv:
        context.note(f"no health check ran: devices.{cell.device} describes none", minor=True)
        return ""
    env = vendors.pin(cell.device, [device])
    process = context.spawn(cell.expand(argv), env, "health", check=True)
    limit = min(_SECONDS, context.overhead_seconds)
    if overdue := await context.wait(process, Deadline.after(limit)):
        context.logs.link(process.log)
        return f"its health check {overdue}"
    assert process.exit is not None
    if process.exit.status == UNCHECKED:
        context.note(f"no health check ran: this interpreter cannot reach a {cell.device} device")
    elif process.exit.status:
        said = text.last_lines(logs.excerpt(context.logs.link(process.log)), 1)
        return f"its health check {process.fate}: {said or 'no output'}"
    return ""
