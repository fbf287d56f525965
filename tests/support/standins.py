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
import os, types

_initialized, _owner, _count = False, None, None

def _note(what):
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
