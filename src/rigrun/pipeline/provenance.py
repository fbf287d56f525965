"""The record of what a pipeline ran on: versions, driver and devices."""

import platform
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rigrun.base import commands, files, text
from rigrun.base.errors import MachineError
from rigrun.config.decode import FORMAT
from rigrun.devices.device import Device
from rigrun.model.events import Header
from rigrun.pipeline.plan import Plan
from rigrun.process.site import CHORES, Site
from rigrun.results import masked_json


class Software(msgspec.Struct, frozen=True):
    """What was installed when a cell ran."""

    interpreter: str
    python: str
    torch: str
    abi: int | None
    packages: dict[str, str]


class Provenance(msgspec.Struct, kw_only=True):
    """logs/environment.json."""

    format: int = FORMAT
    pipeline: str
    commit: str
    rigrun: str
    host: str
    system: str
    image: str
    image_id: str = ""
    devices: Sequence[Device]
    cells: dict[str, Software] = {}

    @classmethod
    def of(cls, plan: Plan, devices: Sequence[Device]) -> "Provenance":
        return cls(
            pipeline=plan.pipeline.name,
            commit=plan.trigger.commit,
            rigrun=files.version(),
            host=socket.gethostname(),
            system=platform.platform(),
            image=plan.pipeline.container.image,
            devices=devices,
        )

    def add(self, cell: Header, site: Site) -> None:
        """Ask after each cell, since a variant's set-up changes what is installed."""
        packages = {}
        with suppress(MachineError, ValueError):
            # -I would hide PYTHONPATH, and as a script it would have our folder on its path.
            run = f"import runpy; runpy.run_path({str(CHORES)!r}, run_name='__main__')"
            argv = site.command(cell.interpreter, "-c", run, "packages")
            said = commands.ask(argv, timeout=60, env=site.client_env()).stdout
            packages = msgspec.json.decode(text.last_lines(said, 1), type=dict[str, str])
        self.cells[cell.cell] = Software(
            cell.interpreter, cell.python, cell.torch, cell.abi, packages
        )

    def write(self, path: Path) -> None:
        masked_json.write(self, path)
