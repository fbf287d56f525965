"""Give a container the leased devices and no others, and spell them as it will count them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from rigrun.base.errors import MachineError
from rigrun.config.pipelines import Container
from rigrun.containers.engine import Engine
from rigrun.devices.inventory import discover, pin
from rigrun.devices.model import Device

_BY_PATH = Path("/dev/dri/by-path")
_HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"


@dataclass(frozen=True)
class Passthrough:
    options: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    devices: tuple[Device, ...] = ()


def arrange(devices: Sequence[Device], engine: Engine, spec: Container) -> Passthrough:
    if not devices:
        # NVIDIA's images ask for every GPU, and get them where its runtime is the default.
        return Passthrough(env={"NVIDIA_VISIBLE_DEVICES": "void"})
    if devices[0].kind == "cuda":
        return _nvidia(devices, engine, spec)
    return _device_files(devices, spec)


def _nvidia(devices: Sequence[Device], engine: Engine, spec: Container) -> Passthrough:
    inside = tuple(replace(device, mask=device.uuid) for device in devices)
    uuids = ",".join(device.uuid for device in devices)
    env = pin("cuda", inside)
    if spec.runtime == "nvidia":
        return Passthrough((), env | {"NVIDIA_VISIBLE_DEVICES": uuids}, inside)
    if engine.name == "podman":
        return Passthrough([f"--device=nvidia.com/gpu={d.uuid}" for d in devices], env, inside)
    # docker reads the value as a line of CSV, so the quotes are part of it.
    return Passthrough(
        [f'--gpus="device={uuids}"'], env | {"NVIDIA_VISIBLE_DEVICES": uuids}, inside
    )


def _device_files(devices: Sequence[Device], spec: Container) -> Passthrough:
    """AMD and Intel. A card is passed whole, and a mask keeps a job to its tiles."""
    kind, cards = devices[0].kind, {device.uuid: device for device in devices}
    nodes = [Path("/dev/kfd")] if kind == "rocm" else []
    for card in cards.values():
        if not card.bus:
            raise MachineError(f"{card.label} has no PCI address, so its device file is unknown")
        links = [_BY_PATH / f"pci-{card.bus.lower()}-{node}" for node in ("render", "card")]
        nodes += [link.resolve() for link in links if link is links[0] or link.exists()]
    options = [f"--device={node}" for node in nodes]
    groups = {node.stat().st_gid for node in nodes if node.exists()}
    options += [f"--group-add={group}" for group in sorted(groups)]
    if kind == "xpu" and _BY_PATH.is_dir():
        options.append(f"--volume={_BY_PATH}:{_BY_PATH}:ro")  # oneCCL finds its peers there

    # A privileged container sees every card, whichever are named.
    seen = [d for d in discover(kind, inherit_mask=False) if spec.privileged or d.uuid in cards]
    inside = tuple(replace(device, mask=_ordinal(device, seen)) for device in devices)
    hierarchy = {_HIERARCHY: os.environ[_HIERARCHY]} if _HIERARCHY in os.environ else {}
    return Passthrough(options, pin(kind, inside) | hierarchy, inside)


def _ordinal(device: Device, seen: Sequence[Device]) -> str:
    for index, other in enumerate(seen):
        if other.keys == device.keys:
            return str(index)
        if set(device.keys) < set(other.keys):
            return f"{index}.{device.tiles[0]}"
    raise MachineError(f"{device.label} ({device.uuid}) is no longer listed")
