"""The kinds of device, and the keys of a `[devices.NAME]` table. docs/devices.md describes each."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace

from rigrun.config.decode import INTERNAL, one_of
from rigrun.config.values import Argv, Record, Words

BUILT_IN = ("cpu", "cuda", "rocm", "xpu")
DEVICE_CHOICES = f"{', '.join(BUILT_IN)}, or a name from [devices]"

_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*"


class DeviceContainer(Record, frozen=True):
    """A `[devices.NAME.container]` table: how a container gets such devices."""

    devices: Words = ()
    options: Words = ()
    renumber: bool = False

    def __post_init__(self) -> None:
        for word in (*self.devices, *self.options):
            if wrong := re.search(r"\{(?!ids?\})\w+\}", word):
                raise ValueError(f"unknown placeholder {wrong[0]}; use {{id}} or {{ids}}")
        if wrong_files := [file for file in self.devices if not file.startswith("/")]:
            raise ValueError(f"devices are absolute paths, and {wrong_files[0]!r} is none")


class DeviceTable(Record, frozen=True):
    """A `[devices.NAME]` table: a vendor that rigrun has no module for."""

    list: Argv
    mask: str
    root: Annotated[str, INTERNAL] = "."
    """The folder of the file that defines it."""
    detect: str = ""
    backend: str = "gloo"
    exclusive: bool = False
    health: Argv | None = None
    torch_plugin: str = ""
    torch_module: str = ""
    container: DeviceContainer = DeviceContainer()

    def __post_init__(self) -> None:
        for key, argv in (("list", self.list), ("health", self.health)):
            if argv and (not argv[0] or "\0" in "".join(argv)):
                raise ValueError(f"{key} must be a program and its arguments")
        for key, pattern, what in (
            ("mask", _IDENTIFIER, "an environment variable"),
            ("backend", r"[\w:,-]+", "a back end of torch.distributed"),
            ("torch_plugin", rf"({_IDENTIFIER}(\.{_IDENTIFIER})*)?", "a module to import"),
            ("torch_module", f"({_IDENTIFIER})?", "the X of torch.X"),
        ):
            if not re.fullmatch(pattern, value := getattr(self, key)):
                raise ValueError(f"{key} must name {what}, and {value!r} does not")


_described: dict[str, DeviceTable] = {}


def learn(tables: Mapping[str, DeviceTable], root: Path = Path()) -> None:
    """Make a project's own kinds of device known to this process, in place of any earlier ones."""
    _described.clear()
    for name, table in tables.items():
        _described[name] = replace(table, root=str(root.absolute()))


def described() -> Mapping[str, DeviceTable]:
    return _described


def device_kinds() -> tuple[str, ...]:
    return (*BUILT_IN, *_described)


DeviceKind = Annotated[str, one_of(device_kinds)]
