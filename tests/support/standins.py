"""Stand-ins for nvidia-smi, amd-smi and xpu-smi, which print what the real tools print."""

import json
import shlex
import sys


def tool(project, name, answers, status=0):
    """A program that prints the answer whose pattern matches its arguments, and else fails."""
    script(project, name, _cases(answers, status))


def _cases(answers, status=0):
    cases = "".join(
        f"{pattern.replace(' ', '?')}) printf '%s\\n' {shlex.quote(_text(answer))};;\n"
        for pattern, answer in answers.items()
    )
    return f'case "$*" in\n{cases}*) exit 2;;\nesac\nexit {status}'


def script(project, name, body):
    path = project.bin / f".{name}"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    path.replace(project.bin / name)


def _text(answer):
    return answer if isinstance(answer, str) else json.dumps(answer)


def uuid(index):
    return f"GPU-{index}a{index}b0000-1111-2222-3333-444444444444"


def nvidia(project, count, used=None, slices=(), apps="", modes=None, lost=None, status=0):
    """Three arguments map a card's index to something: `used` to its memory.used cell, `modes` to
    its compute mode, and `lost` to the line that stands in its place. `slices` are MIG UUIDs of
    the last card, of which the second has a process.
    """
    used, modes, lost = used or {}, modes or {}, lost or {}

    def lines(line):
        return "\n".join(lost.get(i) or line(i) for i in range(count))

    answers = {
        "--query-gpu=index,compute_mode*": lines(lambda i: f"{i}, {modes.get(i, 'Default')}"),
        "--query-gpu=*": lines(
            lambda i: f"{i}, {uuid(i)}, NVIDIA H100, 81559, {used.get(i, 4)}, 580.1"
        ),
        "-L": lines(lambda i: f"GPU {i}: NVIDIA H100 (UUID: {uuid(i)})")
        + "".join(f"\n  MIG 3g.40gb     Device  {i}: (UUID: {n})" for i, n in enumerate(slices)),
        "-q": _REPORT.format(
            uuid=uuid(count - 1),
            slices="".join(_SLICE.format(i=i, used=26 + 30000 * i) for i in range(len(slices))),
        ),
        "--query-compute*": apps,
    }
    tool(project, "nvidia-smi", answers, status)


_REPORT = """GPU 00000000:00:09.0
{slices}    GPU UUID                      : {uuid}
    FB Memory Usage
        Total                     : 81559 MiB
        Used                      : 59 MiB
    Processes
        GPU instance ID           : 1
        Compute instance ID       : 0
        Process ID                : 4242
            Name                  : trainer
            Used GPU Memory       : 30000 MiB
"""
_SLICE = """    MIG Device
        Index                     : {i}
        GPU Instance ID           : {i}
        Compute Instance ID       : 0
        FB Memory Usage
            Total                 : 40448 MiB
            Used                  : {used} MiB
        BAR1 Memory
            Total                 : 24739 MiB
            Used                  : 0 MiB
"""


def measured_nvidia(project, count=1):
    """Also tells its load. A test holds memory by writing MiB to a file, `held/PID`.

    Card 0 has all of that memory. Each question adds the holders' pids to the file `asked`.
    """
    nvidia(project, count)
    (project.path / "held").mkdir()
    project.write("asked")
    (project.bin / "nvidia-smi").replace(project.bin / "listing-smi")
    script(
        project,
        "nvidia-smi",
        f"""cd {shlex.quote(str(project.path))}/held
case "$1" in
*utilization.gpu) used=0
  for mib in $(cat * 2>/dev/null); do used=$((used + mib)); done
  echo "{uuid(0)}, $used, 0";;
*used_memory) ls >> ../asked
  for pid in *; do echo "{uuid(0)}, $pid, $(cat $pid)"; done;;
*) exec listing-smi "$@";;
esac""",
    )


_TORCH_CUDA = """
import os, sys, types

_initialized, _owner, _count = False, None, None

def _note(what):
    if "torch_check" in sys.argv: return  # rigrun's own trial of the device is not the suite's.
    with open(os.environ["TORCH_LOG"], "a") as log: print(what, os.getpid(), file=log)

_note("import")

def _visible(): return list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))
def _is_in_bad_fork(): return _owner not in (None, os.getpid())
def is_initialized(): return _initialized and not _is_in_bad_fork()
def device_count(): return _count or len(_visible())
def is_available(): return device_count() > 0
def synchronize(): _lazy_init()
def get_device_name(device=None): return get_device_properties(device).name
def get_device_capability(device=None): return get_device_properties(device).major, 0

def _lazy_init():
    global _initialized, _owner, _count, _devices
    if _is_in_bad_fork(): raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
    if not _initialized:
        _initialized, _owner, _count, _devices = True, os.getpid(), device_count(), _visible()
        _note("start")

class Properties(types.SimpleNamespace):
    def __reduce__(self): raise TypeError("cannot pickle")

def get_device_properties(device=None):
    _lazy_init()
    if (device or 0) >= device_count(): raise AssertionError("Invalid device id")
    return Properties(name="H100", major=9, uuid="card " + _devices[device or 0])
"""


def torch(project):
    """A torch that, like the real one, cannot use a device that was started before a fork.

    The file `torch.log` gets a line for each import, and for each start of a device.
    """
    site = project.bin.parent / "site-packages"
    (site / "torch/lib").mkdir(parents=True)
    (site / "torch/lib/libc10.so").touch()
    (site / "torch/version.py").write_text("__version__, cuda = '2.11.0', '13.0'")
    (site / "torch/__init__.py").write_text("from . import cuda\ndef ones(): cuda._lazy_init()")
    (site / "torch/cuda.py").write_text(_TORCH_CUDA)
    project.env |= {"PYTHONPATH": str(site), "TORCH_LOG": str(project.path / "torch.log")}
    return site


def torch_imports(project):
    return sum(line.startswith("import") for line in project.lines("torch.log"))


def amd(project, *, wrapped, listed=None, banner=""):
    """Three cards, whose HIP order is gpu 2, 0, 1. Old versions have no `gpu_data` and no `-e`.

    `listed` gives a card's keys that are to differ. `banner` comes before each answer.
    """

    def table(row):
        rows = [{"gpu": gpu, **row(gpu)} for gpu in range(3)]
        return banner + json.dumps({"gpu_data": rows} if wrapped else rows, indent=4)

    def brief(gpu):
        row = {"bdf": f"0000:0{gpu}:00.0", "uuid": f"amd{gpu}", "node_id": 2 + (gpu + 1) % 3}
        return row | {"partition_id": 0} | (listed(gpu) if listed else {})

    def enumerated(gpu):
        nodes = {"render": f"renderD{128 + gpu}", "card": f"card{gpu}"}
        return nodes | {"hip_id": (gpu + 1) % 3, "hip_uuid": f"GPU-feed{gpu}"} | brief(gpu)

    def memory(gpu):
        used = {"value": 283, "unit": "MB"} if gpu else "N/A"
        return {"mem_usage": {"total_vram": {"value": 196592, "unit": "MB"}, "used_vram": used}}

    answers = {
        "list --json": table(brief),
        "static --json": table(lambda _: {"asic": {"market_name": "Instinct MI300X"}}),
        "metric --mem-usage --json": table(memory),
    }
    if wrapped:
        answers["list -e --json"] = table(enumerated)
    tool(project, "amd-smi", answers)


def intel(project, cards, tiles, *, integrated=False, version=1, used=None, broken=None):
    """Like the real one, it lists by PCI address, obeys the mask, and counts the rest from 0.

    `used` is each tile's MiB. The card with the index `broken` is in survivability mode.
    """
    found = [("Intel Max 1550", f"0000:{i}9:00.0", f"intel{i}") for i in range(cards)]
    if integrated:
        found.insert(0, ("Intel Iris Xe", "0000:00:02.0", "integrated"))
    rows = [
        {"device_id": i, "device_name": name, "pci_bdf_address": bus, "uuid": uuid}
        | ({"device_state": "survivability mode"} if i == broken else {})
        for i, (name, bus, uuid) in enumerate(found)
    ]
    used = used or [50.0] * tiles
    if version == 1:
        metric = {"metrics_type": "XPUM_STATS_MEMORY_USED"}
        each = [{"tile_id": i, "data_list": [metric | {"value": n}]} for i, n in enumerate(used)]
        stats = {"tile_level": each} if tiles > 1 else {"device_level": each[0]["data_list"]}
    else:
        stats = {"memory": {"used_mib": {f"tile_{i}": {"current": n} for i, n in enumerate(used)}}}
    cell = str if version == 1 else int
    details = {"number_of_tiles": cell(tiles), "memory_physical_size_byte": cell(128 << 30)}
    answers = {"discovery -j": {"device_list": rows or None}}
    if integrated:
        answers["discovery -d 0 -j"] = details | {"number_of_tiles": cell(1)}
    answers |= {"discovery -d *": details, "stats -d *": stats}
    masked = f"exec {shlex.quote(sys.executable)} -c {shlex.quote(_MASKED_XPU_SMI)}"
    script(
        project,
        "xpu-smi",
        f'[ "$ZE_AFFINITY_MASK" -a "$*" = "discovery -j" ] && {masked}'
        f" {shlex.quote(json.dumps(rows))}\n{_cases(answers)}",
    )


_MASKED_XPU_SMI = """
import json, os, sys
named = [entry.partition(".")[0] for entry in os.environ["ZE_AFFINITY_MASK"].split(",")]
rows = [row for row in json.loads(sys.argv[1]) if str(row["device_id"]) in named]
print(json.dumps({"device_list": [r | {"device_id": i} for i, r in enumerate(rows)] or None}))
"""
