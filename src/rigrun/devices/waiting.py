"""Wait for leases, without letting later runs take the devices one by one for ever."""

import random
from collections.abc import Collection, Sequence

from rigrun.base import console, deadlines, text
from rigrun.base.deadlines import Deadline
from rigrun.base.errors import MachineError
from rigrun.devices import leases
from rigrun.devices.device import Device
from rigrun.devices.leases import Claim, Lease


class Wait:
    """One wait for devices.

    Free devices stay open to other runs until one of those has overtaken this run. Then it claims
    its turn, and nobody else takes any of the devices until it has enough.
    """

    def __init__(self, seconds: float, claim: Claim) -> None:
        self._seconds, self._claim = seconds, claim
        self._deadline = Deadline.after(seconds)
        self._holders: dict[Device, str] | None = None
        self._overtaken = False

    def restart(self) -> None:
        self._deadline = Deadline.after(self._seconds)

    @staticmethod
    def pause() -> float:
        """The seconds until the next try. They vary, so that two waiters stop colliding."""
        return random.uniform(0.1, 0.3)

    def go_on(self, devices: Sequence[Device], least: int, ours: Collection[Device] = ()) -> None:
        """Call this after each failure to get `least` of them. Raises when the time is up."""
        found = ((device, leases.holder(device)) for device in devices if device not in ours)
        holders = {device: holder for device, holder in found if holder}
        before = self._holders
        busy = "; ".join(f"{device.label} is held by {who}" for device, who in holders.items())
        wanted = f"{text.plural(least, 'free device')}: {busy or 'another run has the next turn'}"
        if self._deadline.passed:
            raise MachineError(f"waited {text.duration(self._seconds)} for {wanted}")
        if holders != before:
            console.say(f"waiting up to {text.duration(self._seconds)} for {wanted}")
        self._holders = holders
        if before is not None and holders.items() - before.items():  # A device has a new holder.
            self._overtaken = True
        if self._overtaken:
            self._claim.make(devices)


def acquire(
    devices: Sequence[Device], *, least: int, most: int, wait: float, purpose: str
) -> Lease:
    """Lease up to `most` free devices, as soon as `least` are free. Holds none while it waits."""
    claim = Claim()
    waiting = Wait(wait, claim)
    while len(taken := leases.take(devices, least, most, purpose, claim)) < least:
        try:
            waiting.go_on(devices, least)
            deadlines.sleep(waiting.pause())
        except BaseException:
            claim.drop()
            raise
    descriptors = (descriptor for lease in taken for descriptor in lease.descriptors)
    return Lease(tuple(lease.devices[0] for lease in taken), tuple(descriptors))
