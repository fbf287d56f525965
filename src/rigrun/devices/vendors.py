"""The registry of vendors, and their facts by kind of device. The CPU has no vendor."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from rigrun.config.devices import DeviceKind, described
from rigrun.devices import amd, intel, nvidia
from rigrun.devices.described import Described
from rigrun.devices.device import Device, Load
from rigrun.devices.protocol import Vendor

_BUILT_IN: dict[DeviceKind, Vendor] = {"cuda": nvidia, "rocm": amd, "xpu": intel}


class _Registry(Mapping[DeviceKind, Vendor]):
    """The built-in vendors, and then those of the configuration that was loaded last."""

    def __getitem__(self, kind: DeviceKind) -> Vendor:
        return _BUILT_IN.get(kind) or Described(kind, described()[kind])

    def __iter__(self) -> Iterator[DeviceKind]:
        return iter((*_BUILT_IN, *described()))

    def __len__(self) -> int:
        return len(_BUILT_IN) + len(described())


VENDORS: Mapping[DeviceKind, Vendor] = _Registry()
"""In the order in which a run that names no device looks for them."""

# Each of these frameworks takes most of a device at its first use, unless it is told not to.
# A user who has set any of the other variables has decided the matter.
_ALLOCATE_ON_DEMAND = {
    ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"): (
        *("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"),
        "XLA_PYTHON_CLIENT_ALLOCATOR",
    ),
    ("TF_FORCE_GPU_ALLOW_GROWTH", "true"): (),
}


def all_masks() -> frozenset[str]:
    return frozenset(mask for vendor in VENDORS.values() for mask in vendor.MASKS)


def default_env() -> dict[str, str]:
    """For every test process, on any kind of device, unless the user has set them."""
    vendors = VENDORS.values()
    return {
        **{name: value for vendor in vendors for name, value in vendor.DEFAULT_ENV.items()},
        # These two are for the agent, which cannot import this registry.
        "RIGRUN_TORCH_MODULES": ",".join(sorted({vendor.TORCH.module for vendor in vendors})),
        "RIGRUN_SHAREABLE_FILES": ",".join(p for v in vendors for p in v.SHAREABLE_FILES),
    }


def sharing_env(kind: DeviceKind, decided: Collection[str]) -> dict[str, str]:
    """The variables that let JAX and TensorFlow share a device. `decided` are the user's."""
    wanted = (pair for pair, others in _ALLOCATE_ON_DEMAND.items() if {*others}.isdisjoint(decided))
    return {} if kind == "cpu" else dict(wanted)


def measure(devices: Sequence[Device]) -> dict[Device, Load]:
    kinds = {device.kind for device in devices}
    loads = (VENDORS[kind].measure([d for d in devices if d.kind == kind]) for kind in kinds)
    return {device: load for found in loads for device, load in found.items()}


def masks(kind: DeviceKind) -> tuple[str, ...]:
    """The variables that limit which devices of this kind a process sees."""
    return () if kind == "cpu" else VENDORS[kind].MASKS


def pin(kind: DeviceKind, devices: Sequence[Device]) -> dict[str, str]:
    """The variables that show a process these devices and no others."""
    if kind == "cpu":
        present = filter(_is_installed, plausible().values())
        return dict(pair for vendor in present for pair in vendor.HIDE_FROM_PROCESS.items())
    return VENDORS[kind].pin(devices)


def _is_installed(vendor: Vendor) -> bool:
    """Where it is not, there is nothing to hide, and suites trip over an empty mask."""
    return has_tool(vendor) or any(Path(file).exists() for file in vendor.DEVICE_FILES)


def has_tool(vendor: Vendor) -> bool:
    """A file that is named by its path counts even if it cannot be run, which is then a fault."""
    return Path(vendor.TOOL).exists() if "/" in vendor.TOOL else bool(shutil.which(vendor.TOOL))


def plausible() -> dict[DeviceKind, Vendor]:
    """The vendors, without those that the configuration rules out on this machine."""
    return {k: v for k, v in VENDORS.items() if not (isinstance(v, Described) and v.is_absent)}


def backend(kind: DeviceKind) -> str:
    """torch.distributed's back end for ranks that do not share a device."""
    return "gloo" if kind == "cpu" else VENDORS[kind].TORCH.backend


def health_args(kind: DeviceKind) -> tuple[str, ...]:
    """What follows `AGENT health`, or nothing if the agent has no check for this kind."""
    return () if kind == "cpu" else VENDORS[kind].HEALTH_ARGS


def health_command(device: Device, agent: Path) -> tuple[str, ...]:
    """What checks a device, if anything does. `python` stands for the interpreter under test."""
    vendor, args = VENDORS[device.kind], health_args(device.kind)
    own = vendor.health(device) if isinstance(vendor, Described) else ()
    return own or (("python", str(agent), "health", *args) if args else ())


def built_for(version_keys: Collection[str]) -> DeviceKind:
    """The kind of device that a torch is for, given the names that are set in `torch.version`."""
    found = {kind: v.TORCH for kind, v in VENDORS.items() if v.TORCH.version_key in version_keys}
    # A build that borrows another vendor's module, as ROCm does, may set that vendor's name too.
    borrowers = [kind for kind, torch in found.items() if torch.module != torch.version_key]
    return next(iter(borrowers or found), "cpu")


def torch_serves(kind: DeviceKind, version_keys: Collection[str]) -> bool:
    """Whether a torch can serve a kind of device, given the names that are set in `torch.version`.

    Any build serves the CPU, and a vendor from the configuration, whose support is a plug-in.
    """
    return kind in ("cpu", built_for(version_keys), *described())
