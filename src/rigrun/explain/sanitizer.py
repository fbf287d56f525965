"""NVIDIA's compute-sanitizer: how to find and start it, and how to read what it prints."""

import re
from dataclasses import dataclass

from rigrun.base import commands
from rigrun.plan.cell import Cell

NAME = "compute-sanitizer"
ENV = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
"""Within one of the blocks that torch caches, an access beyond a tensor's end looks valid."""

_OPTIONS = (
    *("--target-processes=all", "--show-backtrace=device", "--strip-paths=no"),
    # Listing tests starts no device, and libraries probe for features with calls that fail.
    *("--require-cuda-init=no", "--report-api-errors=no", "--print-limit=3"),
)
_FIND = 'PATH="$1"; command -v "$2"'
_REPORT = re.compile(r"^=+ (\S.*)\n=+ +at (.+)((?:\n=+ {2,}\S.*)*)", re.MULTILINE)
_PLACES = (
    re.compile(r"(?P<kernel>.+)\+0x[0-9a-f]+(?: in (?P<place>.+:\d+))?"),
    # Older versions put the offset first.
    re.compile(r"0x[0-9a-f]+ in (?:(?P<place>[^(]+?:\d+):)?(?P<kernel>.+)"),
)
_FRAME = re.compile(r"Device Frame: ?(.+)")


@dataclass(frozen=True)
class Finding:
    """One error of a kernel's."""

    error: str
    kernel: str
    place: str
    """`FILE:LINE`, or "" if the kernel was compiled without line numbers."""


def command(cell: Cell) -> tuple[str, ...]:
    """What to put before a command. Empty if the tool is not installed where the tests run."""
    env, site = cell.env, cell.site
    homes = (env.get("CUDA_HOME"), env.get("CUDA_PATH"), "/usr/local/cuda")
    path = ":".join([env.get("PATH", "$PATH"), *(f"{home}/bin" for home in homes if home)])
    argv = site.command("sh", "-c", _FIND, "sh", path, NAME)
    found = commands.ask(argv, timeout=60, check=False, env=site.client_env()).stdout.strip()
    return (found, *_OPTIONS) if found else ()


def first_finding(output: str) -> Finding | None:
    for error, where, rest in _REPORT.findall(output):
        frames = [where, *_FRAME.findall(rest)]
        matches = [m for frame in frames for form in _PLACES if (m := form.fullmatch(frame))]
        if matches:  # The fault lies in the first frame, and the last is the kernel.
            return Finding(error, matches[-1]["kernel"], matches[0]["place"] or "")
    return None
