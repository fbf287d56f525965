"""Who runs where, among all the cells that share one machine's devices, cores and memory."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field

MOST_TO_A_DEVICE = 16

Key = Hashable
"""Names a device."""


@dataclass(eq=False)
class Seat:
    """What one worker takes up."""

    devices: tuple[Key, ...] = ()
    """Empty on the CPU."""
    processes: int = 1
    alone: bool = False
    """No other worker may be on its devices."""
    apart: bool = False
    """No other worker may run at all."""
    device_mib: int = 0
    """Booked, on each of its devices."""
    seen_mib: int = 0
    """What it held there when it was last measured, which may be more."""
    host_mib: int = 0
    most: int = MOST_TO_A_DEVICE
    """How many workers, itself included, may share one of its devices."""
    shared: bool = False
    """Another worker has been on one of its devices."""
    accompanied: bool = False
    """Another worker has run at the same time."""


@dataclass
class Seats:
    """The machine's room, and the seats that are taken.

    Cells that overlap run in threads, so `lock` must be held to read or change this.
    """

    cores: int = 0
    host_mib: int = 0
    """Zero is unknown, here and in `device_mib`."""
    device_mib: dict[Key, int] = field(default_factory=dict)
    given_back: set[Key] = field(default_factory=set)
    """The devices that are no longer leased."""
    starting: int = 0
    """How many cells are collecting. That uses devices and cores too."""
    taken: list[Seat] = field(default_factory=list)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def on(self, device: Key) -> list[Seat]:
        return [seat for seat in self.taken if device in seat.devices]

    @property
    def cores_are_busy(self) -> bool:
        return 0 < self.cores <= sum(seat.processes for seat in self.taken)

    @property
    def must_not_be_disturbed(self) -> bool:
        """Whether a worker runs alone, so that no cell may start to collect."""
        return any(seat.alone for seat in self.taken)

    def admits(self, seat: Seat) -> bool:
        """Whether the machine as a whole has room. An empty one takes a worker of any size."""
        if seat.alone and self.starting:
            return False
        if not self.taken:
            return True
        if seat.apart or any(other.apart for other in self.taken):
            return False
        booked = sum(other.host_mib for other in self.taken)
        return not self.host_mib or booked + seat.host_mib <= self.host_mib

    def fits(self, seat: Seat, device: Key, spare_mib: int) -> bool:
        """Whether one device has room, with memory to spare unless the seat is its only one."""
        if device in self.given_back:
            return False
        everyone = [*self.on(device), seat]
        if len(everyone) > 1 and any(each.alone or len(everyone) > each.most for each in everyone):
            return False
        return self._has_memory(seat, seat.device_mib + spare_mib, device)

    def _has_memory(self, seat: Seat, mib: int, device: Key) -> bool:
        others = [max(s.device_mib, s.seen_mib) for s in self.on(device) if s is not seat]
        total = self.device_mib.get(device)
        return not (others and total) or sum(others) + mib <= total

    def grow(self, seat: Seat, mib: int) -> bool:
        """Book at least this much for a seat that is taken, if its devices have room."""
        if mib > seat.device_mib and all(self._has_memory(seat, mib, d) for d in seat.devices):
            seat.device_mib = mib
        return mib <= seat.device_mib

    def take(self, seat: Seat) -> None:
        for other in self.taken:
            other.accompanied = seat.accompanied = True
            if not set(other.devices).isdisjoint(seat.devices):
                other.shared = seat.shared = True
        self.taken.append(seat)
