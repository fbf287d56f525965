"""Intel GPUs, through xpu-smi."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from rigrun.base.errors import MachineError
from rigrun.config.containers import ContainerSpec
from rigrun.devices import drm
from rigrun.devices.device import Device, Load
from rigrun.devices.masking import by_mask, entries, joined, narrow, renumber, seen_inside
from rigrun.devices.protocol import Engine, Faults, Passthrough, Sighting, TorchSupport
from rigrun.devices.tools import Tool, number

TOOL = "xpu-smi"
TOOL_ADVICE = "Intel ships it apart from the driver, as the package xpu-smi"
TELLS_MEMORY = True
MASKS: tuple[str, ...] = ("ZE_AFFINITY_MASK",)
DEVICE_FILES: tuple[str, ...] = ("/dev/dri",)
SHAREABLE_FILES: tuple[str, ...] = ()
OUT_OF_MEMORY = r"_OUT_OF_(DEVICE|HOST)_MEMORY"
FAULTS: Faults | None = Faults(
    r"_RESULT_ERROR_DEVICE_LOST|Segmentation fault from GPU|Unexpected page fault from GPU",
    {"UR_L0_SERIALIZE": "2"},
)
TORCH = TorchSupport(
    module="xpu", version_key="xpu", backend="xccl", install_options=("--torch-backend", "xpu")
)
HEALTH_ARGS = TORCH.health_args
DEFAULT_ENV: dict[str, str] = {}
HIDE_FROM_PROCESS: dict[str, str] = {}
HIDE_FROM_CONTAINER: dict[str, str] = {}

_SMI = Tool(TOOL, MASKS)
# These two decide what a number in the mask means.
_HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"
_PCI_ORDER = "ZE_ENABLE_PCI_ID_DEVICE_ORDER"
_INTEGRATED = "0000:00:02."
"""Where Intel's processors have their graphics. xpu-smi does not say which GPU that is."""


class _Card(NamedTuple):
    """A card as one device, and as a device for each of its tiles."""

    whole: Device
    tiles: list[Device]
    """Just `whole`, if it has only one."""


def sighting() -> Sighting | None:
    found = (
        Sighting(str(node), certain=not folder.name.startswith(_INTEGRATED))
        for node, folder in drm.cards(["i915", "xe"]).items()
    )
    return max(found, key=lambda each: each.certain, default=None)


def discover(env: Mapping[str, str]) -> list[Device]:
    devices, names = _as_the_runtime_counts(env)
    # Unlike CUDA, Intel's runtime ignores an empty mask, and reads on after an empty entry.
    if env.get(MASKS[0], "") not in ("", "default"):
        mask = ",".join(entry for entry in entries(env[MASKS[0]]) if entry not in ("", "-1"))
        devices = narrow(devices, {MASKS[0]: mask}, MASKS[0], names)
    # torch uses an integrated GPU only where it sees no other.
    return [device for device in devices if not _is_integrated(device, devices)]


def _as_the_runtime_counts(env: Mapping[str, str]) -> tuple[list[Device], dict[str, Device]]:
    """Every device, and how a mask may spell each.

    xpu-smi counts cards by PCI address. The runtime puts an integrated one last, leaves out
    broken ones, and counts tiles unless its hierarchy is composite.
    """
    cards = [_card(row) for row in _listed()]
    wholes = [card.whole for card in cards]
    if not number(env.get(_PCI_ORDER)):
        cards.sort(key=lambda card: _is_integrated(card.whole, wholes))
    cards.sort(key=lambda card: bool(card.whole.fault))
    if env.get(_HIERARCHY) != "COMPOSITE":
        flat = renumber([tile for card in cards for tile in card.tiles])
        return flat, by_mask(flat)
    wholes = renumber([card.whole for card in cards])
    tiles = {f"{c}.{t}": tile for c, card in enumerate(cards) for t, tile in enumerate(card.tiles)}
    return wholes, by_mask(wholes) | tiles


def _is_integrated(device: Device, beside: Sequence[Device]) -> bool:
    """Whether it is an integrated GPU on a machine that also has a discrete one.

    A virtual machine may put any card at the integrated GPU's address. So a card there counts as
    discrete if the same model is at another address too.
    """
    elsewhere = {other.model for other in beside if not other.bus.startswith(_INTEGRATED)}
    return device.bus.startswith(_INTEGRATED) and bool(elsewhere) and device.model not in elsewhere


def _listed() -> list[dict[str, Any]]:
    data, _ = _SMI.ask_json("discovery", "-j")
    try:
        return sorted(data["device_list"] or [], key=lambda row: int(row["device_id"]))
    except (KeyError, TypeError, ValueError):
        raise _SMI.unreadable(data) from None


def _card(row: Mapping[str, Any]) -> _Card:
    index = str(row["device_id"])
    card = Device(
        kind="xpu",
        mask=index,
        uuid=row.get("uuid") or f"intel-{index}",
        model=row.get("device_name") or "Intel GPU",
        bus=row.get("pci_bdf_address", ""),
    )
    if str(state := row.get("device_state")).startswith("survivability"):
        card = replace(card, fault=f"it is in {state}")
        return _Card(card, [card])
    details, _ = _SMI.ask_json("discovery", "-d", index, "-j")
    if not isinstance(details, dict) or "error" in details:
        raise _SMI.unreadable(details)
    size = number(details.get("memory_physical_size_byte"))
    count, used = number(details.get("number_of_tiles")) or 1, _used_mib(index)
    card = replace(
        card,
        total_mib=size and size >> 20,
        used_mib=number(sum(used)) if used else None,
        driver=details.get("driver_version", ""),
        tiles=tuple(range(count)) if count > 1 else (),
    )
    total, even_share = (mib and mib // count for mib in (card.total_mib, card.used_mib))
    each = map(number, used) if len(used) == count else [even_share] * count
    pairs = zip(card.tiles, each, strict=False)
    tiles = [replace(card, tiles=(tile,), total_mib=total, used_mib=mib) for tile, mib in pairs]
    return _Card(card, tiles or [card])


def _used_mib(index: str) -> list[float]:
    """A figure for each tile, or one for the card, or none: statistics need privileges."""
    with suppress(MachineError, AttributeError, KeyError, TypeError, ValueError):
        stats, _ = _SMI.ask_json("stats", "-d", index, "-j")
        if "memory" in stats:  # since version 2
            return [float(tile["current"]) for tile in stats["memory"]["used_mib"].values()]
        tiles = [entry for tile in stats.get("tile_level") or [] for entry in tile["data_list"]]
        for level in (tiles, stats.get("device_level") or []):
            if used := [e["value"] for e in level if e["metrics_type"] == "XPUM_STATS_MEMORY_USED"]:
                return list(map(float, used))
    return []


def pin(devices: Sequence[Device]) -> dict[str, str]:
    return {MASKS[0]: joined(devices)}


def measure(devices: Sequence[Device]) -> dict[Device, Load]:
    cards = map(_card, _listed())
    used = {each.keys: each.used_mib for card in cards for each in (card.whole, *card.tiles)}
    return {device: Load(used.get(device.keys)) for device in devices}


def users(device: Device) -> list[str]:
    indexes = [str(row["device_id"]) for row in _listed() if row.get("uuid") == device.uuid]
    answers = [_SMI.ask_json("ps", "-d", index, "-j")[0] for index in indexes]
    with suppress(KeyError, TypeError):
        rows = [row for answer in answers for row in answer["device_util_by_proc_list"]]
        return [f"pid {row['process_id']} ({row['process_name']})" for row in rows]
    return []


def pass_through(devices: Sequence[Device], engine: Engine, spec: ContainerSpec) -> Passthrough:
    """A card is passed whole, and the mask keeps a job to its tiles."""
    files = [file for device in devices for file in drm.files(device)]
    links = drm.by_path()  # oneCCL finds its peers there.
    options = [f"--volume={links}:{links}:ro"] if links.is_dir() else []
    on_host, _ = _as_the_runtime_counts(os.environ)
    inside = seen_inside(devices, on_host, privileged=spec.privileged)
    counting = {name: os.environ[name] for name in (_HIERARCHY, _PCI_ORDER) if name in os.environ}
    return Passthrough(options, pin(inside) | counting, inside, files)
