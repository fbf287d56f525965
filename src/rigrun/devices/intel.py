"""Intel GPUs, through xpu-smi."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from rigrun.base.errors import MachineError
from rigrun.config.containers import ContainerSpec, EngineName
from rigrun.devices import drm
from rigrun.devices.device import Device, Load
from rigrun.devices.masking import by_mask, joined, narrow, renumber, unmasked
from rigrun.devices.protocol import Passthrough, TorchSupport
from rigrun.devices.tools import ask_json, number, unreadable

TOOL = "xpu-smi"
MASKS: tuple[str, ...] = ("ZE_AFFINITY_MASK",)
DRIVER_FILE = ""  # No file tells: integrated graphics have the same device files.
DEVICE_FILES: tuple[str, ...] = ("/dev/dri",)
SHAREABLE_FILES: tuple[str, ...] = ()
OUT_OF_MEMORY = r"_OUT_OF_(DEVICE|HOST)_MEMORY"
TORCH = TorchSupport(
    module="xpu", version_key="xpu", backend="xccl", install_options=("--torch-backend", "xpu")
)
HEALTH_ARGS = TORCH.health_args
DEFAULT_ENV: dict[str, str] = {}
HIDE_FROM_PROCESS: dict[str, str] = {}
HIDE_FROM_CONTAINER: dict[str, str] = {}

_HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"


def discover(env: Mapping[str, str]) -> list[Device]:
    cards = renumber([_card(row) for row in _listed()])
    if env.get(_HIERARCHY, "FLAT").upper() == "COMPOSITE":
        tiles = {f"{c.mask}.{i}": tile for c in cards for i, tile in enumerate(_tiles(c))}
        return narrow(cards, env, MASKS[0], by_mask(cards) | tiles)
    # xpu-smi counts cards, but in the flat hierarchy the mask counts tiles.
    flat = renumber([tile for card in cards for tile in _tiles(card)])
    return narrow(flat, env, MASKS[0], by_mask(flat))


def _listed() -> list[dict[str, Any]]:
    data = ask_json(TOOL, "discovery", "-j")
    try:
        return sorted(data["device_list"] or [], key=lambda row: int(row["device_id"]))
    except (KeyError, TypeError, ValueError):
        raise unreadable(TOOL, data) from None


def _card(row: Mapping[str, Any]) -> Device:
    index = str(row["device_id"])
    details = ask_json(TOOL, "discovery", "-d", index, "-j")
    if not isinstance(details, dict) or "error" in details:
        raise unreadable(TOOL, details)
    size = number(details.get("memory_physical_size_byte"))
    tiles = number(details.get("number_of_tiles")) or 1
    return Device(
        kind="xpu",
        mask=index,
        uuid=row.get("uuid") or f"intel-{index}",
        model=row.get("device_name", "Intel GPU"),
        total_mib=size and size >> 20,
        used_mib=_used_mib(index),
        driver=details.get("driver_version", ""),
        bus=row.get("pci_bdf_address", ""),
        tiles=tuple(range(tiles)) if tiles > 1 else (),
    )


def _used_mib(index: str) -> int | None:
    try:
        stats = ask_json(TOOL, "stats", "-d", index, "-j")
        levels = [stats.get("device_level") or []]
        levels.append(
            [entry for tile in stats.get("tile_level") or [] for entry in tile["data_list"]]
        )
        for level in levels:
            if used := [e["value"] for e in level if e["metrics_type"] == "XPUM_STATS_MEMORY_USED"]:
                return number(sum(map(float, used)))
    except (MachineError, AttributeError, KeyError, TypeError, ValueError):
        pass  # Statistics need privileges that listing does not. Unknown never counts as idle.
    return None


def _tiles(card: Device) -> list[Device]:
    """A card's tiles, each with an even share of the card's memory and of its use."""
    count = len(card.tiles)
    if not count:
        return [card]
    total, used = (mib and mib // count for mib in (card.total_mib, card.used_mib))
    return [replace(card, tiles=(tile,), total_mib=total, used_mib=used) for tile in card.tiles]


def pin(devices: Sequence[Device]) -> dict[str, str]:
    return {MASKS[0]: joined(devices)}


def measure(devices: Sequence[Device]) -> dict[Device, Load]:
    cards = map(_card, _listed())
    used = {each.keys: each.used_mib for card in cards for each in (card, *_tiles(card))}
    return {device: Load(used.get(device.keys)) for device in devices}


def users(device: Device) -> list[str]:
    try:
        indexes = [str(row["device_id"]) for row in _listed() if row.get("uuid") == device.uuid]
        answers = [ask_json(TOOL, "ps", "-d", index, "-j") for index in indexes]
        rows = [row for answer in answers for row in answer["device_util_by_proc_list"]]
        return [f"pid {row['process_id']} ({row['process_name']})" for row in rows]
    except (MachineError, KeyError, TypeError):
        return []


def pass_through(devices: Sequence[Device], engine: EngineName, spec: ContainerSpec) -> Passthrough:
    options = drm.options(devices)
    if drm.BY_PATH.is_dir():
        options.append(f"--volume={drm.BY_PATH}:{drm.BY_PATH}:ro")  # oneCCL finds its peers there
    inside = drm.seen_inside(devices, discover(unmasked(MASKS)), privileged=spec.privileged)
    env = pin(inside)
    if _HIERARCHY in os.environ:  # It decides whether the mask counts cards or tiles.
        env[_HIERARCHY] = os.environ[_HIERARCHY]
    return Passthrough(options, env, inside)
