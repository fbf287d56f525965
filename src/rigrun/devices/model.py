"""A device, and what each vendor's module provides."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import msgspec

from rigrun.base import commands, text
from rigrun.base.errors import MachineError
from rigrun.config.values import DeviceKind, Duration

T = TypeVar("T")


class Device(msgspec.Struct, frozen=True):
    kind: DeviceKind
    mask: str
    """How the vendor's mask variable spells it: as inherited, else its index."""
    uuid: str
    model: str
    total_mib: int | None = None
    used_mib: int | None = None
    driver: str = ""
    bus: str = ""
    """Its PCI address, where the vendor's tool gives it."""
    tiles: tuple[int, ...] = ()
    """Which tiles of the card `uuid` it covers, if that card has several."""
    fault: str = ""
    """Why the vendor's tool says that it cannot be used."""

    @property
    def keys(self) -> tuple[str, ...]:
        """What to lease, so that a card and one of its tiles are never held by two runs."""
        return tuple(f"{self.uuid}.{tile}" for tile in self.tiles) or (self.uuid,)

    @property
    def label(self) -> str:
        return f"{self.kind}:{self.mask}"


class Vendor(Protocol):
    TOOL: str
    MASKS: tuple[str, ...]
    """The variables that limit what a process sees."""
    DRIVER_FILE: str
    """Exists where the vendor's compute driver is loaded, if any file tells that."""

    def discover(self, env: Mapping[str, str]) -> list[Device]:
        """The devices that the masks in `env` leave, in their order."""

    def pin(self, devices: Sequence[Device]) -> dict[str, str]:
        """The variables that show a process only these devices."""

    def users(self, device: Device) -> list[str]:
        """The processes that use a device, as far as the tool tells."""


def ask_tool(*argv: str) -> str:
    """What a vendor's tool prints. Silence is a fault, never an idle or absent device."""
    limit = Duration.from_variable("RIGRUN_TOOL_TIMEOUT", "20s")
    output = commands.ask(argv, timeout=limit).stdout
    if not output.strip():
        raise MachineError(f"{argv[0]} printed nothing; check the driver")
    return output


def ask_json(*argv: str) -> Any:
    output = ask_tool(*argv)
    try:
        return json.loads(output)
    except ValueError:
        raise unreadable(argv[0], output) from None


def optional(question: Callable[[], T]) -> T | None:
    """An answer that some versions of a tool cannot give. A hang is still a fault."""
    try:
        return question()
    except commands.Hung:
        raise
    except MachineError:
        return None


def unreadable(tool: str, output: object) -> MachineError:
    return MachineError(f"{tool} did not list devices; it said: {text.first_line(str(output))}")


def number(cell: object) -> int | None:
    """A quantity that may be unknown. `[N/A]` and its like are not zero."""
    try:
        return int(float(str(cell).removesuffix(" MiB")))
    except (ValueError, OverflowError):
        return None


def narrow(
    devices: Sequence[Device], env: Mapping[str, str], variable: str, names: Mapping[str, Device]
) -> list[Device]:
    """Apply a mask: unset means all, empty means none. `names` are the legal spellings."""
    if variable not in env:
        return list(devices)
    chosen: dict[tuple[str, ...], Device] = {}
    for entry in (entry.strip() for entry in env[variable].split(",")):
        if entry in ("", "-1", "NoDevFiles", "none", "void"):
            break  # The drivers read no further either.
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
