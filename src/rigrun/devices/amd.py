"""AMD GPUs, through amd-smi."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rigrun.base.errors import MachineError
from rigrun.config.containers import ContainerSpec, EngineName
from rigrun.devices import drm
from rigrun.devices.device import Device, Load
from rigrun.devices.masking import by_mask, joined, narrow, renumber, unmasked
from rigrun.devices.protocol import Passthrough, TorchSupport
from rigrun.devices.tools import ask_json, number, optional, unreadable

TOOL = "amd-smi"
MASKS: tuple[str, ...] = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
DRIVER_FILE = ""  # No file tells: /dev/kfd exists on any laptop with Radeon graphics.
DEVICE_FILES: tuple[str, ...] = ("/dev/kfd",)
SHAREABLE_FILES: tuple[str, ...] = ()
OUT_OF_MEMORY = r"hipErrorOutOfMemory|HSA_\w*OUT_OF_\w*MEMORY|HIP\w+_ALLOC_FAILED"
TORCH = TorchSupport(
    module="cuda", version_key="hip", backend="nccl", install_options=("--torch-backend", "auto")
)
HEALTH_ARGS = TORCH.health_args
DEFAULT_ENV: dict[str, str] = {}
HIDE_FROM_PROCESS = {"HIP_VISIBLE_DEVICES": ""}
HIDE_FROM_CONTAINER: dict[str, str] = {}

Row = dict[str, Any]


def discover(env: Mapping[str, str]) -> list[Device]:
    rows = optional(lambda: _table("list", "-e")) or _table("list")  # -e adds the HIP index
    static = optional(lambda: _table("static")) or {}
    metric = optional(lambda: _table("metric", "--mem-usage")) or {}
    order = sorted(rows, key=lambda gpu: _hip_order(rows[gpu]))
    devices = renumber([_device(rows[g], static.get(g, {}), metric.get(g, {})) for g in order])
    uuids = {str(rows[g].get("hip_uuid")): d for g, d in zip(order, devices, strict=True)}

    # ROCr hides devices first. The HIP mask, or else the CUDA one, indexes what remains.
    devices = renumber(narrow(devices, env, MASKS[0], uuids | by_mask(devices)))
    left = {device.uuid for device in devices}
    uuids = {name: device for name, device in uuids.items() if device.uuid in left}
    variable = MASKS[1] if MASKS[1] in env else MASKS[2]
    return narrow(devices, env, variable, uuids | by_mask(devices))


def _table(*args: str) -> dict[int, Row]:
    """A command's rows by `gpu`. They are a bare array before version 26."""
    data = ask_json(TOOL, *args, "--json")
    rows = data.get("gpu_data") if isinstance(data, dict) else data
    if not isinstance(rows, list) or not all(
        isinstance(row, dict) and "gpu" in row for row in rows
    ):
        raise unreadable(TOOL, data)
    return {row["gpu"]: row for row in rows}


def _hip_order(row: Row) -> int:
    """amd-smi counts by PCI address, and HIP by the driver's node."""
    known = (number(row.get(key)) for key in ("hip_id", "node_id", "gpu"))
    return next((value for value in known if value is not None), 0)


def _device(listed: Row, static: Row, metric: Row) -> Device:
    uuid = listed.get("uuid", "N/A")
    return Device(
        kind="rocm",
        mask="",
        uuid=f"amd-{listed.get('bdf', listed['gpu'])}" if uuid == "N/A" else uuid,
        model=_dig(static, "asic", "market_name") or "AMD GPU",
        total_mib=number(_dig(metric, "mem_usage", "total_vram", "value")),  # MB means MiB
        used_mib=number(_dig(metric, "mem_usage", "used_vram", "value")),
        driver=_dig(static, "driver", "version") or "",
        bus=listed.get("bdf", ""),
    )


def _dig(data: Any, *keys: str) -> Any:
    """A nested value. Any level may be the string "N/A"."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def pin(devices: Sequence[Device]) -> dict[str, str]:
    # ROCR_VISIBLE_DEVICES stays as inherited: the HIP and CUDA masks index what it leaves.
    return dict.fromkeys(MASKS[1:], joined(devices))


def measure(devices: Sequence[Device]) -> dict[Device, Load]:
    used = {found.uuid: found.used_mib for found in discover({})}
    return {device: Load(used.get(device.uuid)) for device in devices}


def users(device: Device) -> list[str]:
    try:
        gpus = [gpu for gpu, row in _table("list").items() if row.get("bdf") == device.bus]
        rows = _table("process")
    except MachineError:
        return []
    lists = (rows.get(gpu, {}).get("process_list", []) for gpu in gpus)
    found = (_dig(entry, "process_info") for entries in lists for entry in entries)
    return [
        f"pid {_dig(info, 'pid')} ({_dig(info, 'name')})" for info in found if _dig(info, "pid")
    ]


def pass_through(devices: Sequence[Device], engine: EngineName, spec: ContainerSpec) -> Passthrough:
    options = drm.options(devices, Path("/dev/kfd"))
    inside = drm.seen_inside(devices, discover(unmasked(MASKS)), privileged=spec.privileged)
    return Passthrough(options, pin(inside), inside)
