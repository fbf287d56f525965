"""One accelerator, as every vendor's module describes it."""

from collections.abc import Mapping

import msgspec

from rigrun.config.devices import DeviceKind


class Device(msgspec.Struct, frozen=True):
    """What a job can be pinned to and a run can lease: a card, a tile of one, or a MIG slice."""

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


class Load(msgspec.Struct, frozen=True):
    """How a device is being used at one moment. None is unknown."""

    used_mib: int | None = None
    busy_percent: int | None = None
    """Of the time just past, how much it spent running kernels."""
    by_pid: Mapping[int, int] = {}
    """The MiB that each process holds."""
