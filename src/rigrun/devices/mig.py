"""The slices of NVIDIA cards in MIG mode. `nvidia-smi -L` names them, and `-q` has their memory."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rigrun.devices.tools import number

_LISTED = re.compile(r"\s*(GPU|MIG) +(\S+).*\(UUID: (\S+)\)")


class Process(NamedTuple):
    """A process that holds memory on a slice."""

    pid: int
    name: str
    mib: int


class Slice(NamedTuple):
    """One compute instance. Those of one GPU instance share its memory, and each reports all."""

    card: str
    uuid: str
    profile: str
    total_mib: int | None
    used_mib: int | None
    processes: list[Process]


def slices(listing: str, report: str) -> Iterator[Slice]:
    """From what `-L` and `-q` print. Both give a card's slices in the order of their index."""
    sections = {_field(part, "GPU UUID"): part for part in re.split(r"(?m)^GPU ", report)}
    card, blocks = "", list[str]()
    for match in filter(None, map(_LISTED.match, listing.splitlines())):
        kind, profile, uuid = match.groups()
        if kind == "GPU":
            card, blocks = uuid, _blocks(sections.get(uuid, ""), "MIG Device")
            continue
        block = blocks.pop(0) if blocks else ""
        # Newer drivers call it "Shared FB Memory Usage".
        memory = "".join(_blocks(block, "(?:Shared )?FB Memory Usage"))
        total, used = (number(_field(memory, name)) for name in ("Total", "Used"))
        yield Slice(card, uuid, profile, total, used, _processes(sections.get(card, ""), block))


def _processes(section: str, block: str) -> list[Process]:
    listed = "".join(_blocks(section, "Processes"))
    return [
        Process(
            number(_field(entry, "Process ID")) or 0,
            _field(entry, "Name"),
            number(_field(entry, "Used GPU Memory")) or 0,
        )
        for entry in re.split(r"(?=GPU instance ID)", listed)[1:]
        if _instance(entry) == _instance(block)
    ]


def _instance(part: str) -> tuple[str, str]:
    return _field(part, "GPU instance ID"), _field(part, "Compute instance ID")


def _blocks(part: str, title: str) -> list[str]:
    """What is indented under each line that holds only `title`."""
    return [body for _, body in re.findall(rf"(?m)^( +){title} *\n((?:\1 .*\n?)*)", part)]


def _field(part: str, name: str) -> str:
    match = re.search(rf"(?im)^ *{name} *: (.*)", part)
    return match[1].strip() if match else ""
