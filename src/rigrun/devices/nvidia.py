"""NVIDIA GPUs, through nvidia-smi."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rigrun.base.errors import MachineError
from rigrun.config.containers import ContainerSpec, EngineName
from rigrun.devices.device import Device, Load
from rigrun.devices.masking import by_mask, joined, narrow
from rigrun.devices.protocol import Passthrough, TorchSupport
from rigrun.devices.tools import ask_tool, number, optional, unreadable

TOOL = "nvidia-smi"
MASKS: tuple[str, ...] = ("CUDA_VISIBLE_DEVICES",)
DRIVER_FILE = "/dev/nvidiactl"
DEVICE_FILES: tuple[str, ...] = (DRIVER_FILE, "/dev/dxg")  # The second is WSL's.
SHAREABLE_FILES: tuple[str, ...] = ("/dev/nvidia",)
OUT_OF_MEMORY = r"CUDA_ERROR_OUT_OF_MEMORY|CU\w+_ALLOC_FAILED"
TORCH = TorchSupport(module="cuda", version_key="cuda", backend="nccl")
HEALTH_ARGS: tuple[str, ...] = ("libcuda",)
# Lets torch count devices without starting CUDA, which would rule out forking.
DEFAULT_ENV = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
HIDE_FROM_PROCESS = {"CUDA_VISIBLE_DEVICES": ""}
# NVIDIA's images ask for every GPU, and get them where its runtime is the default.
HIDE_FROM_CONTAINER = {"NVIDIA_VISIBLE_DEVICES": "void"}

_CSV = "--format=csv,noheader,nounits"
_FIELDS = "index,uuid,name,memory.total,memory.used,driver_version"
_FAULT = re.compile(r"\[(GPU requires reset|GPU is lost)\]", re.IGNORECASE)
_LISTED = re.compile(r"\s*(GPU|MIG) +(\S+).*\(UUID: (\S+)\)")


def discover(env: Mapping[str, str]) -> list[Device]:
    rows = ask_tool(TOOL, f"--query-gpu={_FIELDS}", _CSV).strip().splitlines()
    cards = [_card(row) for row in rows]
    slices = optional(lambda: _slices({card.uuid: card for card in cards})) or {}
    usable = [device for card in cards for device in slices.get(card.uuid, [card])]
    # The index of a card that is cut into slices means its first slice.
    names = {card.mask: slices.get(card.uuid, [card])[0] for card in cards}
    names |= {device.uuid: device for device in (*cards, *usable)} | by_mask(usable)
    return narrow(usable, env, MASKS[0], names)


def _card(row: str) -> Device:
    cells = [cell.strip() for cell in row.split(", ")]
    if len(cells) < 6 or not cells[0].isdigit():
        raise unreadable(TOOL, row)
    index, uuid, *name, total, used, driver = cells
    fault = _FAULT.search(row)
    return Device(
        kind="cuda",
        mask=index,
        uuid=f"nvidia-{index}" if uuid.startswith("[") else uuid,
        model=", ".join(name),
        total_mib=number(total),
        used_mib=number(used),
        driver=driver,
        fault=fault[1] if fault else "",
    )


def _slices(cards: Mapping[str, Device]) -> dict[str, list[Device]]:
    """The MIG slices of each card that has any. Only `-L` shows them, and not their memory."""
    slices: dict[str, list[Device]] = {}
    card = None
    for match in filter(None, map(_LISTED.match, ask_tool(TOOL, "-L").splitlines())):
        kind, profile, uuid = match.groups()
        if kind == "GPU":
            card = cards.get(uuid)
        elif card:
            piece = replace(card, mask=uuid, uuid=uuid, model=f"{card.model} MIG {profile}")
            slices.setdefault(card.uuid, []).append(replace(piece, total_mib=None, used_mib=None))
    return slices


def pin(devices: Sequence[Device]) -> dict[str, str]:
    # In any other order, CUDA's index 0 need not be the card that was leased as index 0.
    return {MASKS[0]: joined(devices), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def measure(devices: Sequence[Device]) -> dict[Device, Load]:
    cards = _rows("--query-gpu=uuid,memory.used,utilization.gpu")
    apps = optional(lambda: _rows("--query-compute-apps=gpu_uuid,pid,used_memory")) or []
    loads = {
        uuid: Load(
            number(used),
            number(busy),
            {number(pid) or 0: number(mib) or 0 for on, pid, mib in apps if on == uuid},
        )
        for uuid, used, busy in cards
    }
    return {device: loads[device.uuid] for device in devices if device.uuid in loads}


def _rows(query: str) -> list[list[str]]:
    """The answer to a query for three fields."""
    rows = (line.split(", ") for line in ask_tool(TOOL, query, _CSV).splitlines())
    return [row for row in rows if len(row) == 3]


def users(device: Device) -> list[str]:
    try:
        output = ask_tool(TOOL, "--query-compute-apps=gpu_uuid,pid,process_name", _CSV)
    except MachineError:
        return []
    rows = (row.split(", ", 2) for row in output.splitlines())
    return [f"pid {row[1]} ({row[2]})" for row in rows if len(row) == 3 and row[0] == device.uuid]


def pass_through(devices: Sequence[Device], engine: EngineName, spec: ContainerSpec) -> Passthrough:
    inside = tuple(replace(device, mask=device.uuid) for device in devices)
    uuids = joined(inside)
    env = pin(inside) | {"NVIDIA_VISIBLE_DEVICES": uuids}
    if spec.runtime == "nvidia":
        return Passthrough((), env, inside)
    if engine == "podman":
        options = [f"--device=nvidia.com/gpu={device.uuid}" for device in devices]
        return Passthrough(options, pin(inside), inside)
    # docker reads the value as a line of CSV, so the quotes are part of it.
    return Passthrough([f'--gpus="device={uuids}"'], env, inside)
