"""What rigrun needs to know of a vendor. Each vendor's module provides it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from rigrun.config.containers import ContainerSpec, EngineName
from rigrun.devices.device import Device, Load


@dataclass(frozen=True)
class TorchSupport:
    """How torch reaches a vendor's devices."""

    module: str
    """The `X` of `torch.X.is_available()` and of `device="X"`."""
    version_key: str
    """The `X` of `torch.version.X`, which is set in a build for these devices."""
    backend: str
    """torch.distributed's back end for ranks that have a device each."""
    install_options: tuple[str, ...] = ()
    """Make `uv pip install` choose such a build."""
    plugin: str = ""
    """The module that teaches any build these devices, if no build knows them by itself."""

    @property
    def health_args(self) -> tuple[str, ...]:
        """Make the agent check a device with a sum in torch."""
        return ("torch", self.module, self.version_key, self.plugin)


@dataclass(frozen=True)
class Faults:
    """How a kernel's fault shows, and how to trace it."""

    wording: str
    """A regular expression for the errors that it causes."""
    blocking: Mapping[str, str]
    """Variables that make each launch wait for its kernel."""
    sanitizer: bool = False
    """Whether compute-sanitizer can watch these kernels."""


class Sighting(NamedTuple):
    """A sign of a vendor's device that needs no tool."""

    file: str
    certain: bool
    """False if it may be only a computer's built-in graphics."""

    @classmethod
    def among(cls, files: Iterable[str]) -> "Sighting | None":
        """The first that exists, of files that only a machine with such a device has."""
        return next((cls(file, certain=True) for file in files if Path(file).exists()), None)


class Engine(Protocol):
    """What a vendor may ask of a container engine. Asking takes time."""

    @property
    def kind(self) -> EngineName: ...


@dataclass(frozen=True)
class Passthrough:
    """What gives a container some devices and no others."""

    options: Sequence[str] = ()
    """For the engine's `run`."""
    env: Mapping[str, str] = field(default_factory=dict)
    devices: tuple[Device, ...] = ()
    """The same devices, spelled as a process in the container counts them."""
    files: Sequence[Path] = ()
    """Device files that the container must be given, and be allowed to open."""


class Vendor(Protocol):
    """A module with all the facts about one kind of accelerator.

    To add one, write the module, and name it in `vendors` and in `config.devices.BUILT_IN`.
    `described.Described` provides the same from a project's configuration.
    """

    TOOL: str
    """The program that lists the devices."""
    TOOL_ADVICE: str
    """Where that program comes from."""
    TELLS_MEMORY: bool
    """Whether that program can tell how much of a device's memory is in use."""
    DEVICE_FILES: tuple[str, ...]
    """One of these exists wherever a process might reach such a device."""
    SHAREABLE_FILES: tuple[str, ...]
    """How the paths start of the device files that a process may have open and still be forked."""
    OUT_OF_MEMORY: str
    """A regular expression for its libraries' errors when device memory has run out."""
    FAULTS: Faults | None
    MASKS: tuple[str, ...]
    """The variables that limit what a process sees."""
    TORCH: TorchSupport
    HEALTH_ARGS: tuple[str, ...]
    """The arguments of `agent.health`, if that can check such a device."""
    DEFAULT_ENV: dict[str, str]
    """For every test process, unless the user has set them."""
    HIDE_FROM_PROCESS: dict[str, str]
    """Variables that keep a run on the CPU off these devices."""
    HIDE_FROM_CONTAINER: dict[str, str]
    """Variables that keep these devices out of a container that has leased none."""

    def sighting(self) -> Sighting | None:
        """What shows that this machine has such a device, even if the tool does not."""

    def discover(self, env: Mapping[str, str]) -> list[Device]:
        """The devices that the masks in `env` leave, in their order."""

    def pin(self, devices: Sequence[Device]) -> dict[str, str]:
        """The variables that show a process only these devices."""

    def measure(self, devices: Sequence[Device]) -> dict[Device, Load]:
        """The present load of those devices that the tool can tell of."""

    def users(self, device: Device) -> list[str]:
        """The processes that use a device, as far as the tool tells. It may fail."""

    def pass_through(
        self, devices: Sequence[Device], engine: Engine, spec: ContainerSpec
    ) -> Passthrough:
        """How to give a container only these devices, of which there is at least one."""
