"""`rigrun init` and `rigrun doctor`."""

from pathlib import Path
from typing import Annotated

from rigrun.config.devices import DeviceKind
from rigrun.config.flags import about
from rigrun.config.load import load
from rigrun.config.values import Record
from rigrun.tasks.define import task


@task(Record)
def init(_flags: Record) -> None:
    """Write rigrun.toml, noxfile.py and tasks.py for this repository. Overwrites nothing."""
    from rigrun import scaffold

    scaffold.init(Path.cwd())


class DoctorFlags(Record, frozen=True):
    device: Annotated[
        DeviceKind | None, about("The kind of device that must be here. Default: any.")
    ] = None
    interpreter: Annotated[str | None, about("The Python to check. Default: the active one.")] = (
        None
    )


@task(DoctorFlags)
def doctor(flags: DoctorFlags) -> int:
    """Check this machine, and say what to do about each lack. Exits 3 if runs would fail."""
    from rigrun.doctor import examine

    return examine(load(), flags.device, flags.interpreter)
