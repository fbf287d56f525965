"""Host memory as the tests find it: within the machine's, and within every cgroup around them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PAGE = os.sysconf("SC_PAGE_SIZE")
_CGROUPS = Path("/sys/fs/cgroup")
# For cgroups of version 2 and of version 1: the limit, the use, and the cached files within it.
_ACCOUNTS = (
    ("memory.max", "memory.current", r"(?:in)?active_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", r"total_(?:in)?active_file"),
)


def available_mib() -> int:
    """How much more could be used. Cached files count as free, since the kernel drops them."""
    free = [_total(Path("/proc/meminfo"), "MemAvailable:") << 10]
    for folder in _cgroups():
        for limit, usage, cached in _ACCOUNTS:
            with suppress(OSError, ValueError):  # Without a limit, the file says "max".
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                free.append(room + _total(folder / "memory.stat", cached))
    return max(0, min(free)) >> 20


def kills() -> int:
    """How many processes the kernel has killed for lack of memory, in the nearest cgroup."""
    names = ("memory.events", "memory.oom_control")
    counters = (folder / name for folder in _cgroups() for name in names)
    with suppress(OSError):
        return _total(next(filter(Path.exists, counters), Path("/proc/vmstat")), "oom_kill")
    return 0


def _cgroups() -> Iterator[Path]:
    """This process's memory cgroup and those above it. A container sees only the last."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_CGROUPS / controllers / folder for folder in (own, *own.parents))


def _total(path: Path, name: str) -> int:
    return sum(map(int, re.findall(rf"^{name} +(\d+)", path.read_text(), re.MULTILINE)))


def private_mib(pid: int) -> int:
    """What a process holds that no file backs. Pages that forks share count for each."""
    with suppress(OSError, ValueError):
        return resident_bytes(Path(f"/proc/{pid}/statm").read_bytes())[0] >> 20
    return 0


def resident_bytes(statm: bytes) -> tuple[int, int]:
    """The resident bytes that no file backs, and those that one does."""
    _, resident, mapped = map(int, statm.split()[:3])
    return (resident - mapped) * _PAGE, mapped * _PAGE


def main(_args: list[str]) -> int:
    print(f"\n{available_mib()}")  # sitecustomize may have left a line unfinished.
    return 0
