"""`devices.list` and `devices.wait`."""

from typing import Annotated

from msgspec import Meta

from rigrun.config.devices import DEVICE_CHOICES, DeviceKind
from rigrun.config.values import Duration, Positive, Record, about
from rigrun.tasks.define import task


class ListFlags(Record, frozen=True):
    """The command line of `devices.list`."""

    device: Annotated[DeviceKind | None, about(f"{DEVICE_CHOICES}. Default: what is here.")] = None


@task(ListFlags, name="list")
def list_(flags: ListFlags) -> None:
    """Show the devices that a run could use, and who holds them."""
    from rigrun.devices import status

    status.show(flags.device)


class WaitFlags(ListFlags, frozen=True):
    """The command line of `devices.wait`."""

    max_memory: Annotated[
        float, Meta(ge=0, le=100), about("Percent of its memory that an idle device may use (10).")
    ] = 10
    count: Annotated[Positive | None, about("How many must be idle. Default: all.")] = None
    timeout: Annotated[Duration, about("When to give up (30m).")] = Duration("30m")
    interval: Annotated[Duration, about("How often to look (5s).")] = Duration(5)


@task(WaitFlags)
def wait(flags: WaitFlags) -> None:
    """Wait until the devices are idle. Exits 3, naming who holds them, if they stay busy."""
    from rigrun.devices import status

    status.wait_until_idle(
        flags.device,
        max_memory=flags.max_memory,
        timeout=flags.timeout,
        interval=flags.interval,
        count=flags.count,
    )
