"""Give a container the leased devices and no others, and spell them as it will count them."""

from collections.abc import Sequence

from rigrun.config.containers import ContainerSpec
from rigrun.containers.engine import Engine
from rigrun.devices.device import Device
from rigrun.devices.protocol import Passthrough
from rigrun.devices.vendors import VENDORS


def arrange(devices: Sequence[Device], engine: Engine, spec: ContainerSpec) -> Passthrough:
    if devices:
        return VENDORS[devices[0].kind].pass_through(devices, engine.name, spec)
    hiding = (pair for vendor in VENDORS.values() for pair in vendor.HIDE_FROM_CONTAINER.items())
    return Passthrough(env=dict(hiding))
