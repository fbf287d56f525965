"""Stand-ins for nvidia-smi, amd-smi and xpu-smi, which print what the real tools print."""

import json
import shlex


def tool(project, name, answers):
    """A program that prints the answer whose pattern matches its arguments, and else fails."""
    cases = "".join(
        f"{pattern.replace(' ', '?')}) printf '%s\\n' {shlex.quote(_text(answer))};;\n"
        for pattern, answer in answers.items()
    )
    script(project, name, f'case "$*" in\n{cases}*) exit 2;;\nesac')


def script(project, name, body):
    path = project.bin / f".{name}"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    path.replace(project.bin / name)


def _text(answer):
    return answer if isinstance(answer, str) else json.dumps(answer)


def uuid(index):
    return f"GPU-{index}a{index}b0000-1111-2222-3333-444444444444"


def nvidia(project, count, used=None, slices=(), apps=""):
    """`used` maps an index to its memory.used cell. `slices` are MIG UUIDs of the last card."""
    used = used or {}
    rows = [f"{i}, {uuid(i)}, NVIDIA H100, 81559, {used.get(i, 4)}, 580.1" for i in range(count)]
    listed = [f"GPU {i}: NVIDIA H100 (UUID: {uuid(i)})" for i in range(count)]
    listed += [f"  MIG 3g.40gb     Device  {i}: (UUID: {name})" for i, name in enumerate(slices)]
    answers = {"--query-gpu=*": "\n".join(rows), "-L": "\n".join(listed), "--query-compute*": apps}
    tool(project, "nvidia-smi", answers)


def amd(project, *, wrapped):
    """Three cards, whose HIP order is gpu 2, 0, 1. Old versions have no `gpu_data` and no `-e`."""

    def table(row):
        rows = [{"gpu": gpu, **row(gpu)} for gpu in range(3)]
        return {"gpu_data": rows} if wrapped else rows

    def listed(gpu):
        return {"bdf": f"0000:0{gpu}:00.0", "uuid": f"amd{gpu}", "node_id": 2 + (gpu + 1) % 3}

    def memory(gpu):
        used = {"value": 283, "unit": "MB"} if gpu else "N/A"
        return {"mem_usage": {"total_vram": {"value": 196592, "unit": "MB"}, "used_vram": used}}

    answers = {
        "list --json": table(listed),
        "static --json": table(lambda _: {"asic": {"market_name": "Instinct MI300X"}}),
        "metric --mem-usage --json": table(memory),
    }
    if wrapped:
        answers["list -e --json"] = table(
            lambda gpu: listed(gpu) | {"hip_id": (gpu + 1) % 3, "hip_uuid": f"GPU-feed{gpu}"}
        )
    tool(project, "amd-smi", answers)


def intel(project, cards, tiles):
    rows = [
        {
            "device_id": i,
            "device_name": "Intel Max 1550",
            "pci_bdf_address": f"0000:{i}9:00.0",
            "uuid": f"intel{i}",
        }
        for i in range(cards)
    ]
    answers = {
        "discovery -j": {"device_list": rows or None},
        "discovery -d *": {
            "number_of_tiles": str(tiles),
            "memory_physical_size_byte": str(128 << 30),
        },
        "stats -d *": {
            "device_level": [{"metrics_type": "XPUM_STATS_MEMORY_USED", "value": 100.0}]
        },
    }
    tool(project, "xpu-smi", answers)
