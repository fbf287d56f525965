"""NVIDIA GPUs, through nvidia-smi."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rigrun.config.containers import ContainerSpec
from rigrun.devices import mig
from rigrun.devices.device import Device, Load
from rigrun.devices.masking import by_mask, entries, joined, narrow
from rigrun.devices.protocol import Engine, Faults, Passthrough, Sighting, TorchSupport
from rigrun.devices.tools import Tool, number, optional

TOOL = "nvidia-smi"
TOOL_ADVICE = "it comes with NVIDIA's driver; WSL has it in /usr/lib/wsl/lib, Jetson in /usr/sbin"
TELLS_MEMORY = True
MASKS: tuple[str, ...] = ("CUDA_VISIBLE_DEVICES",)
# The driver's file on most machines, on two kinds of Jetson, and under WSL.
DEVICE_FILES: tuple[str, ...] = (
    *("/dev/nvidiactl", "/dev/nvhost-gpu", "/dev/nvgpu"),
    "/usr/lib/wsl/lib/libcuda.so.1",
)
SHAREABLE_FILES: tuple[str, ...] = ("/dev/nvidia",)
OUT_OF_MEMORY = r"CUDA_ERROR_OUT_OF_MEMORY|CU\w+_ALLOC_FAILED"
FAULTS: Faults | None = Faults(
    r"(?i)\bCUDA.{0,80}?(?:illegal.?(?:memory|address|instruction)|misaligned|launch.?fail"
    r"|device-side assert|error.?assert|address.?space|hardware.?stack|invalid.?(?:pc|program c))",
    {"CUDA_LAUNCH_BLOCKING": "1"},
    sanitizer=True,
)
TORCH = TorchSupport(module="cuda", version_key="cuda", backend="nccl")
HEALTH_ARGS: tuple[str, ...] = ("libcuda",)
# Lets torch count devices without starting CUDA, which would rule out forking.
DEFAULT_ENV = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
HIDE_FROM_PROCESS = {"CUDA_VISIBLE_DEVICES": ""}
# NVIDIA's images ask for every GPU, and get them where its runtime is the default.
HIDE_FROM_CONTAINER = {"NVIDIA_VISIBLE_DEVICES": "void"}

_SMI = Tool(TOOL, MASKS)
_CSV = "--format=csv,noheader,nounits"
_FIELDS = "index,uuid,name,memory.total,memory.used,driver_version"
_MODES = "--query-gpu=index,compute_mode"
_FAULT = re.compile(r"\[(GPU requires reset|GPU is lost)\]", re.IGNORECASE)
# Drivers go on with "GPU1: ADDRESS:", "GPUADDRESS:" or "GPU ADDRESS:", and then the reason.
_LOST = re.compile(r"(?im)Unable to determine the device handle for GPU ?(?:(\d+)(?:: |$))?.*")
_WARNING = re.compile(r"(?m)^WARNING: .*")
_ON_SYSTEM_MEMORY = re.compile(r"\b(GB10|N1X|Jetson|Tegra|Thor|Orin|Xavier|nvgpu)\b", re.I)


class _Answer(NamedTuple):
    """What nvidia-smi printed, taken apart."""

    lines: list[str]
    """Those about the cards that answer."""
    lost: list[re.Match[str]]
    warning: str


def sighting() -> Sighting | None:
    return Sighting.among(DEVICE_FILES)


def discover(env: Mapping[str, str]) -> list[Device]:
    cards, lost = _cards()
    pieces = optional(_slices) or []
    parts = {
        card.mask: [_slice(card, piece) for piece in pieces if piece.card == card.uuid] or [card]
        for card in cards
    }
    usable = [device for card in cards for device in parts[card.mask]]
    # The index of a card that is cut into slices means its first slice.
    names = {card.mask: parts[card.mask][0] for card in cards}
    names |= {device.uuid: device for device in (*cards, *usable)} | by_mask(usable)
    # The tool cannot tell a lost card's UUID, which a mask may still hold.
    uuids = (entry for entry in entries(env.get(MASKS[0], "")) if entry.startswith("GPU-"))
    unlisted = [uuid for uuid in uuids if not any(name.startswith(uuid) for name in names)]
    return narrow(usable, env, MASKS[0], names | dict(zip(unlisted, lost, strict=False)))


def _ask(*args: str) -> _Answer:
    """The tool fails if any card is in trouble, but still answers for the others."""
    answer = _SMI.run(*args)
    said = f"{answer.stdout}\n{answer.stderr}"
    lost, warnings = list(_LOST.finditer(said)), _WARNING.findall(said)
    rest = _WARNING.sub("", _LOST.sub("", answer.stdout))
    lines = [line for line in rest.splitlines() if line.strip()]
    if not (lines and (lost or warnings or _FAULT.search(said))):
        _SMI.output(answer)  # It raises if the tool has failed, or printed nothing.
    return _Answer(lines, lost, " ".join(warnings))


def _cards() -> tuple[list[Device], list[Device]]:
    """All the cards by their index, and those of them that are lost."""
    rows, complaints, warning = _ask(f"--query-gpu={_FIELDS}", _CSV)
    modes = {row[0]: row[1] for row in optional(lambda: _rows(_MODES)) or []}
    note = f"{TOOL} said: {warning}" if warning else ""
    cards = [replace(_card(row, modes), note=note) for row in rows]
    if not (cards or complaints):
        raise _SMI.unreadable(warning)
    taken = {card.mask for card in cards} | {complaint[1] for complaint in complaints}
    gaps = (index for index in map(str, itertools.count()) if index not in taken)
    faults = {complaint[1] or next(gaps): complaint[0].strip() for complaint in complaints}
    lost = [Device("cuda", i, f"nvidia-{i}", "NVIDIA GPU", fault=why) for i, why in faults.items()]
    return sorted([*cards, *lost], key=lambda card: int(card.mask)), lost


def _card(row: str, modes: Mapping[str, str]) -> Device:
    cells = [cell.strip() for cell in row.split(", ")]
    if len(cells) < 6 or not cells[0].isdigit():
        raise _SMI.unreadable(row)
    index, uuid, *name, total, used, driver = cells
    model, mode = ", ".join(name), modes.get(index, "")
    total_mib, used_mib = number(total), number(used)
    if used_mib is None and _ON_SYSTEM_MEMORY.search(model):
        total_mib, used_mib = _system_mib()
    fault = "its compute mode is Prohibited" if mode == "Prohibited" else ""
    return Device(
        kind="cuda",
        mask=index,
        uuid=f"nvidia-{index}" if uuid.startswith("[") else uuid,
        model=model,
        total_mib=total_mib,
        used_mib=used_mib,
        driver="" if driver.startswith("[") else driver,
        fault=broken[1] if (broken := _FAULT.search(row)) else fault,
        exclusive=mode.startswith("Exclusive"),
    )


def _system_mib() -> tuple[int, int]:
    """All the memory, and what is in use. Cached files count as free."""
    kib = dict(re.findall(r"(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
    total, available = (int(kib[name]) >> 10 for name in ("MemTotal", "MemAvailable"))
    return total, total - available


def _slices() -> list[mig.Slice]:
    listing = "\n".join(_ask("-L").lines)
    if "MIG" not in listing:  # `-q` is slow.
        return []
    return list(mig.slices(listing, optional(lambda: "\n".join(_ask("-q").lines)) or ""))


def _slice(card: Device, piece: mig.Slice) -> Device:
    return replace(
        card,
        mask=piece.uuid,
        uuid=piece.uuid,
        model=f"{card.model} MIG {piece.profile}",
        total_mib=piece.total_mib,
        used_mib=piece.used_mib,
        isolated=True,
    )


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
    if any(device.isolated for device in devices):
        for piece in _slices():
            loads[piece.uuid] = Load(piece.used_mib, None, {p.pid: p.mib for p in piece.processes})
    for device in devices:
        load = loads.get(device.uuid, Load())
        if load.used_mib is None and _ON_SYSTEM_MEMORY.search(device.model):
            loads[device.uuid] = replace(load, used_mib=_system_mib()[1])
    return {device: loads[device.uuid] for device in devices if device.uuid in loads}


def _rows(query: str) -> list[list[str]]:
    """The rows that have a cell for each field of the query."""
    rows = (line.split(", ") for line in _ask(query, _CSV).lines)
    return [row for row in rows if len(row) == len(query.split(","))]


def users(device: Device) -> list[str]:
    if device.isolated:
        own = (piece for piece in _slices() if piece.uuid == device.uuid)
        return [f"pid {pid} ({name})" for piece in own for pid, name, _ in piece.processes]
    rows = _rows("--query-compute-apps=gpu_uuid,pid,process_name")
    return [f"pid {pid} ({name})" for uuid, pid, name in rows if uuid == device.uuid]


def pass_through(devices: Sequence[Device], engine: Engine, spec: ContainerSpec) -> Passthrough:
    # A Jetson has one GPU, and no UUID that a mask would take.
    inside = tuple(
        replace(device, mask=device.uuid) if device.uuid.startswith(("GPU-", "MIG-")) else device
        for device in devices
    )
    names = joined(inside)
    env = pin(inside) | {"NVIDIA_VISIBLE_DEVICES": names}
    if spec.runtime == "nvidia":
        return Passthrough((), env, inside)
    if engine.kind == "podman":
        options = [f"--device=nvidia.com/gpu={device.mask}" for device in inside]
        return Passthrough(options, pin(inside), inside)
    # docker reads the value as a line of CSV, so the quotes are part of it.
    return Passthrough([f'--gpus="device={names}"'], env, inside)
