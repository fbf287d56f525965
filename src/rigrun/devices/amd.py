"""AMD GPUs, through amd-smi."""

import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rigrun.base import text
from rigrun.config.containers import ContainerSpec
from rigrun.config.decode import dig
from rigrun.devices import drm
from rigrun.devices.device import Device, Load
from rigrun.devices.masking import by_mask, joined, narrow, renumber, seen_inside
from rigrun.devices.protocol import Engine, Faults, Passthrough, Sighting, TorchSupport
from rigrun.devices.tools import Tool, number, optional

TOOL = "amd-smi"
TOOL_ADVICE = "ROCm's package amd-smi-lib puts it in /opt/rocm/bin"
TELLS_MEMORY = True
MASKS: tuple[str, ...] = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
DEVICE_FILES: tuple[str, ...] = ("/dev/kfd",)
SHAREABLE_FILES: tuple[str, ...] = ()
OUT_OF_MEMORY = r"hipErrorOutOfMemory|HSA_\w*OUT_OF_\w*MEMORY|HIP\w+_ALLOC_FAILED"
FAULTS: Faults | None = Faults(
    r"(?:HIP error|\[HIP\]):.*(?:illegal|assert|launch failure)|hipErrorIllegalAddress"
    r"|Memory access fault by GPU|HSA_STATUS_ERROR_(?:MEMORY_APERTURE_VIOLATION|EXCEPTION)",
    {"HIP_LAUNCH_BLOCKING": "1", "AMD_SERIALIZE_KERNEL": "3"},
)
TORCH = TorchSupport(
    module="cuda", version_key="hip", backend="nccl", install_options=("--torch-backend", "auto")
)
HEALTH_ARGS = TORCH.health_args
DEFAULT_ENV: dict[str, str] = {}
HIDE_FROM_PROCESS = {"HIP_VISIBLE_DEVICES": ""}
HIDE_FROM_CONTAINER: dict[str, str] = {}

Row = dict[str, Any]

_SMI = Tool(TOOL, MASKS)
_MOST_FOR_BUILT_IN_GRAPHICS = 4 << 30
"""Bytes of video memory. /dev/kfd exists on any laptop with Radeon graphics."""


def sighting() -> Sighting | None:
    kfd, older_tool = drm.DEV / "kfd", shutil.which("rocm-smi")
    if not kfd.exists():
        return Sighting(older_tool, certain=False) if older_tool else None
    for node, folder in drm.cards(["amdgpu"]).items():
        if (number(drm.read(folder / "mem_info_vram_total")) or 0) > _MOST_FOR_BUILT_IN_GRAPHICS:
            return Sighting(str(node), certain=True)
    return Sighting(str(kfd), certain=bool(older_tool))


def discover(env: Mapping[str, str]) -> list[Device]:
    # -e adds the HIP index and the device files.
    rows, warning = optional(lambda: _table("list", "-e")) or _table("list")
    static, static_warning = optional(lambda: _table("static")) or ({}, "")
    metric, _ = optional(lambda: _table("metric", "--mem-usage")) or ({}, "")
    said = text.head(warning or static_warning, 600)
    note = f"{TOOL} said: {said}" if said else ""
    order = sorted(rows, key=lambda gpu: _hip_order(rows[gpu]))
    devices = renumber(
        [_device(rows, g, static.get(g, {}), metric.get(g, {}), note) for g in order]
    )
    named = [str(rows[gpu].get("hip_uuid")) for gpu in order]
    counts = Counter(named)
    uuids = {name: d for name, d in zip(named, devices, strict=True) if counts[name] == 1}

    # ROCr hides devices first. The HIP mask, or else the CUDA one, indexes what remains.
    devices = renumber(narrow(devices, env, MASKS[0], uuids | by_mask(devices)))
    left = {device.key for device in devices}
    uuids = {name: device for name, device in uuids.items() if device.key in left}
    variable = MASKS[1] if MASKS[1] in env else MASKS[2]
    return narrow(devices, env, variable, uuids | by_mask(devices))


def _table(*args: str) -> tuple[dict[int, Row], str]:
    """A command's rows by `gpu`, and its warning. They are a bare array before version 26."""
    data, warning = _SMI.ask_json(*args, "--json")
    rows = data.get("gpu_data") if isinstance(data, dict) else data
    if not isinstance(rows, list) or not all(
        isinstance(row, dict) and "gpu" in row for row in rows
    ):
        raise _SMI.unreadable(data)
    return {row["gpu"]: row for row in rows}, warning


def _hip_order(row: Row) -> int:
    """amd-smi counts by PCI address, and HIP by the driver's node."""
    known = (number(row.get(key)) for key in ("hip_id", "node_id", "gpu"))
    return next((value for value in known if value is not None), 0)


def _device(rows: Mapping[int, Row], gpu: int, static: Row, metric: Row, note: str) -> Device:
    row, key = rows[gpu], _key(rows, gpu)
    model = _word(static, "asic", "market_name") or _word(static, "board", "product_name")
    return Device(
        kind="rocm",
        mask="",
        uuid=_word(row, "uuid") or key,
        model=model or "AMD GPU",
        total_mib=number(dig(metric, "mem_usage", "total_vram", "value")),  # MB means MiB
        used_mib=number(dig(metric, "mem_usage", "used_vram", "value")),
        driver=_word(static, "driver", "version"),
        bus=_word(row, "bdf"),
        note=note,
        key=key,
        partition=_partition(rows, gpu),
        nodes=_nodes(row),
    )


def _key(rows: Mapping[int, Row], gpu: int) -> str:
    """Two cards, or the partitions of one, can have the same UUID."""
    return f"amd-{_word(rows[gpu], 'bdf').lower() or gpu}-{_partition(rows, gpu)}"


def _partition(rows: Mapping[int, Row], gpu: int) -> int:
    """Partitions may share a PCI address, and some versions do not tell their numbers."""
    bus = _word(rows[gpu], "bdf")
    siblings = [other for other, row in rows.items() if bus and _word(row, "bdf") == bus]
    return number(rows[gpu].get("partition_id")) or (siblings.index(gpu) if siblings else 0)


def _nodes(row: Row) -> tuple[str, ...]:
    """Versions without `list -e` name only the kernel's node, which knows its render node."""
    if render := _word(row, "render"):
        return tuple(filter(None, (render, _word(row, "card"))))
    properties = drm.SYS / f"class/kfd/kfd/topology/nodes/{number(row.get('node_id'))}/properties"
    minors = re.findall(r"^drm_render_minor ([1-9]\d*)", drm.read(properties), re.MULTILINE)
    return tuple(f"renderD{minor}" for minor in minors)


def _word(data: Row, *keys: str) -> str:
    value = dig(data, *keys)
    return "" if value in (None, "N/A") else str(value)


def pin(devices: Sequence[Device]) -> dict[str, str]:
    # ROCR_VISIBLE_DEVICES stays as inherited: the HIP and CUDA masks index what it leaves.
    return dict.fromkeys(MASKS[1:], joined(devices))


def measure(devices: Sequence[Device]) -> dict[Device, Load]:
    used = {found.key: found.used_mib for found in discover({})}
    return {device: Load(used.get(device.key)) for device in devices}


def users(device: Device) -> list[str]:
    (listed, _), (rows, _) = _table("list"), _table("process")
    gpus = (gpu for gpu in listed if _key(listed, gpu) == device.key)
    lists = (rows.get(gpu, {}).get("process_list", []) for gpu in gpus)
    found = (dig(entry, "process_info") for entries in lists for entry in entries)
    return [f"pid {dig(info, 'pid')} ({dig(info, 'name')})" for info in found if dig(info, "pid")]


def pass_through(devices: Sequence[Device], engine: Engine, spec: ContainerSpec) -> Passthrough:
    files = [drm.DEV / "kfd", *(file for device in devices for file in drm.files(device))]
    inside = seen_inside(devices, discover({}), privileged=spec.privileged)
    return Passthrough((), pin(inside), inside, files)
