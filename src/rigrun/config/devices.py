"""The kinds of device, and the keys of a `[devices.NAME]` table. docs/devices.md describes each."""

from collections.abc import Mapping
from typing import Annotated

from rigrun.config.decode import one_of
from rigrun.config.values import Argv, Record

BUILT_IN = ("cpu", "cuda", "rocm", "xpu")
DEVICE_CHOICES = f"{', '.join(BUILT_IN)}, or a name from [devices]"


class DeviceTable(Record, frozen=True):
    """A `[devices.NAME]` table: a vendor that rigrun has no module for."""

    list: Argv
    mask: str


_described: dict[str, DeviceTable] = {}


def learn(tables: Mapping[str, DeviceTable]) -> None:
    """Make a project's own kinds of device known to this process, in place of any earlier ones."""
    _described.clear()
    _described.update(tables)


def described() -> Mapping[str, DeviceTable]:
    return _described


def device_kinds() -> tuple[str, ...]:
    return (*BUILT_IN, *_described)


DeviceKind = Annotated[str, one_of(device_kinds)]
