"""A vendor that a `[devices.NAME]` table describes."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from rigrun.base import text
from rigrun.base.errors import MachineError
from rigrun.config.containers import ContainerSpec
from rigrun.config.devices import DeviceTable
from rigrun.devices.device import Device, Load
from rigrun.devices.masking import by_mask, entries, joined, narrow, seen_inside
from rigrun.devices.protocol import Engine, Faults, Passthrough, Sighting, TorchSupport
from rigrun.devices.tools import Tool

_ID = re.compile(r"[A-Za-z0-9]([\w.:-]{0,98}[A-Za-z0-9])?", re.ASCII)
# What a program prints in place of ids, or what means something else in a mask.
_NO_ID = re.compile(r"all|none|null|void|NoDevFiles|error|failed|unknown", re.IGNORECASE)
_RENUMBERED = "RIGRUN_RENUMBERED"
"""In a container that counts its devices from 0: `KEY=KEY_ON_THE_HOST` for each, with commas."""


class Described:
    """Provides what a vendor's module does, from the table alone."""

    TELLS_MEMORY = False
    SHAREABLE_FILES: tuple[str, ...] = ()
    OUT_OF_MEMORY = r"(?!)"  # Only the wordings that all vendors share are known.
    FAULTS: Faults | None = None

    def __init__(self, name: str, table: DeviceTable) -> None:
        self._name, self._table = name, table
        self.TOOL = self._program(table.list[0])
        self.TOOL_ADVICE = f"it is the program in devices.{name}.list"
        self.MASKS: tuple[str, ...] = (table.mask,)
        self.DEVICE_FILES: tuple[str, ...] = (
            (str(Path(table.root, table.detect)),) if table.detect else ()
        )
        self.TORCH = TorchSupport(
            table.torch_module or name, "", table.backend, plugin=table.torch_plugin
        )
        self.HEALTH_ARGS = self.TORCH.health_args if table.torch_plugin else ()
        self.DEFAULT_ENV: dict[str, str] = {}
        self.HIDE_FROM_PROCESS = {table.mask: ""}
        self.HIDE_FROM_CONTAINER: dict[str, str] = {}

    def _program(self, word: str) -> str:
        return os.path.normpath(Path(self._table.root, word)) if "/" in word else word

    @property
    def is_absent(self) -> bool:
        """Whether the table says how to tell a machine without such devices, and this is one."""
        return bool(self.DEVICE_FILES) and not self.sighting()

    def sighting(self) -> Sighting | None:
        return Sighting.among(self.DEVICE_FILES)

    def discover(self, env: Mapping[str, str]) -> list[Device]:
        try:
            ids = self._ids()
        except MachineError as error:
            key = f"devices.{self._name}"
            hint = f"; on a machine with no such device, use --device cpu or set {key}.detect"
            raise MachineError(f"{key}.list: {error}{'' if self._table.detect else hint}") from None
        pairs = entries(os.environ.get(_RENUMBERED, ""))
        on_host = dict(pair.partition("=")[::2] for pair in pairs)
        devices = [
            Device(
                kind=self._name,
                mask=id_,
                uuid=f"{self._name}-{id_}",
                model=self._name,
                key=on_host.get(self._key(id_), self._key(id_)),
                exclusive=self._table.exclusive,
            )
            for id_ in ids
        ]
        return narrow(devices, env, self._table.mask, by_mask(devices))

    def _key(self, id_: str) -> str:
        """Leases go by the mask's variable, since two projects may name one kind differently."""
        return f"{self._table.mask}-{id_}"

    def _ids(self) -> list[str]:
        """Numbers come in ascending order, which Ascend's runtime demands of a mask."""
        output = Tool(self.TOOL, self.MASKS, Path(self._table.root)).ask(*self._table.list[1:])
        ids = [line.strip() for line in output.splitlines() if line.strip()]
        numbered = any(map(str.isdigit, ids))
        for id_ in ids:
            is_header = numbered and not re.search(r"\d", id_)
            if is_header or _NO_ID.fullmatch(id_) or not _ID.fullmatch(id_):
                raise MachineError(
                    f"{self.TOOL} printed {text.head(id_, 100)!r}, which is not an id; it must"
                    f" print one id a line, as {self._table.mask} spells it, and nothing else"
                )
        if twice := [id_ for id_, count in Counter(ids).items() if count > 1]:
            raise MachineError(f"{self.TOOL} printed {twice[0]!r} twice; each id must come once")
        return sorted(ids, key=int) if all(map(str.isdigit, ids)) else ids

    def health(self, device: Device) -> tuple[str, ...]:
        """The table's own check of one device, if it has one."""
        if not self._table.health:
            return ()
        program, *args = _fill(self._table.health, [device])
        return self._program(program), *args

    def pin(self, devices: Sequence[Device]) -> dict[str, str]:
        return {self._table.mask: joined(devices)}

    def measure(self, devices: Sequence[Device]) -> dict[Device, Load]:
        return {}

    def users(self, device: Device) -> list[str]:
        return []

    def pass_through(
        self, devices: Sequence[Device], engine: Engine, spec: ContainerSpec
    ) -> Passthrough:
        container, inside, env = self._table.container, tuple(devices), {}
        if container.renumber:
            inside = seen_inside(devices, self.discover({}), privileged=spec.privileged)
            env[_RENUMBERED] = ",".join(f"{self._key(each.mask)}={each.key}" for each in inside)
        files = [Path(file) for file in _fill(container.devices, devices)]
        return Passthrough(_fill(container.options, devices), self.pin(inside) | env, inside, files)


def _fill(words: Sequence[str], devices: Sequence[Device]) -> list[str]:
    """A word with `{id}` comes once for each device. `{ids}` is all of them, with commas."""
    return [
        word.replace("{id}", device.mask).replace("{ids}", joined(devices))
        for word in words
        for device in (devices if "{id}" in word else devices[:1])
    ]
