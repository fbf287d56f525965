"""`rigrun init` and `rigrun doctor`."""

from pathlib import Path
from typing import Annotated, Literal

from rigrun.config.devices import DeviceKind
from rigrun.config.load import load
from rigrun.config.values import Record, about
from rigrun.tasks.define import task


class InitFlags(Record, frozen=True):
    """The command line of `rigrun init`."""

    ci: Annotated[
        Literal["github", "gitlab"] | None, about("Also write a CI job: github or gitlab.")
    ] = None


@task(InitFlags)
def init(flags: InitFlags) -> None:
    """Write rigrun.toml, noxfile.py and tasks.py. Overwrites nothing."""
    from rigrun import scaffold

    scaffold.init(Path.cwd(), flags.ci)


class DoctorFlags(Record, frozen=True):
    """The command line of `rigrun doctor`."""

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
