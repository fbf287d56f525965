"""One accelerator, as every vendor's module describes it."""

from collections.abc import Mapping

import msgspec

from rigrun.config.devices import DeviceKind


class Device(msgspec.Struct, frozen=True):
    """What a job can be pinned to and a run can lease: a card, or a part of one."""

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
    note: str = ""
    """What the vendor's tool warned of while it listed it."""
    key: str = ""
    """What tells it from the machine's other devices, where `uuid` may not."""
    partition: int = 0
    """Which part of the card at `bus` it is, where each part has device files of its own."""
    nodes: tuple[str, ...] = ()
    """Its files in /dev/dri, the render node first, where the vendor's tool names them."""
    exclusive: bool = False
    """Only one process at a time can use it."""
    isolated: bool = False
    """A process can use no other device beside it, and its vendor's back end reaches none."""

    @property
    def card(self) -> str:
        """What names its card: the same for each of the card's tiles."""
        return self.key or self.uuid

    @property
    def keys(self) -> tuple[str, ...]:
        """What to lease, so that a card and one of its tiles are never held by two runs."""
        return tuple(f"{self.card}.{tile}" for tile in self.tiles) or (self.card,)

    @property
    def label(self) -> str:
        return f"{self.kind}:{self.mask}"

    def set_aside_note(self, fault: str) -> str:
        return f"{self.label} ({self.uuid}) was set aside: {fault}"


class Load(msgspec.Struct, frozen=True):
    """How a device is being used at one moment. None is unknown."""

    used_mib: int | None = None
    busy_percent: int | None = None
    """Of the time just past, how much it spent running kernels."""
    by_pid: Mapping[int, int] = {}
    """The MiB that each process holds."""
